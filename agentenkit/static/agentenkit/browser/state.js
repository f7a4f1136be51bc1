// The page writes shared state: from a script, or from a form in the state's template.

const isStateForm = (form) => form?.dataset.akForm === "state";

export class StateWriter {
  // What was set before the thread's first message, and goes with it.
  #initial = {};
  #queue = Promise.resolve();
  // By form: what is on its way to be saved.
  #saving = new Map();
  // The forms that changed meanwhile. A form posts one request at a time, so they are saved again afterwards.
  #dirty = new Set();
  // By form: the fields that a message carries too, since it may overtake their save.
  #carried = new Map();

  constructor(chat) {
    this.chat = chat;
    chat.addEventListener("submit", ({ target }) => target.dataset.akForm === "send" && this.#carry(target), true);
    // Saved on leaving a field, so that the next message is about what the person sees.
    chat.addEventListener("change", ({ target }) => isStateForm(target.form) && this.#changed(target));
    chat.on("request", ({ action, form }) => this.#onRequest(action, form));
    chat.on("response", (detail, event) => this.#onResponse(detail, event));
    chat.on("handled", ({ type }) => ["SNAPSHOT", "SHARED_STATE"].includes(type) && this.#setStale(false));
    chat.on("open", () => ((this.#initial = {}), this.#setStale(false)));
  }

  async set(value) {
    if (!this.chat.isNew || this.chat.find("outbox").children.length) return this.#write("state", value);
    return structuredClone(Object.assign(this.#initial, value));
  }

  async patch(operations) {
    try {
      return await this.#write("patch", operations);
    } catch (error) {
      this.#setStale(true);
      throw error;
    }
  }

  // In order, since a patch builds on the one before.
  #write(name, json) {
    const fields = { thread: this.chat.threadId, [name]: JSON.stringify(json) };
    const written = this.#queue.then(async () => {
      const outcome = await this.chat.post(this.chat.find("browser").dataset.state, fields);
      if (outcome.kind !== "state") throw new Error(this.chat.errorMessage(outcome));
      this.#setStale(false);
      this.chat.connection.refreshNow();
      return JSON.parse(outcome.text);
    });
    this.#queue = written.catch(() => {});
    return written;
  }

  #setStale(stale) {
    if (stale === this.chat.hasAttribute("data-stale")) return;
    this.chat.toggleAttribute("data-stale", stale);
    this.chat.emit("stale", { stale });
  }

  #changed(control) {
    const save = this.#saving.get(control.form);
    if (!save) return control.form.requestSubmit();
    this.#dirty.add(control.form);
    // A change back to the old value must count as an edit too, or painting would undo it.
    save.done(control);
  }

  #onRequest(action, form) {
    if (isStateForm(form)) {
      this.#dirty.delete(form);
      this.#saving.set(form, captureForm(form));
    } else if (action === "send") {
      for (const carried of this.#carried.keys()) {
        this.#dirty.delete(carried);
        if (this.#saving.has(carried)) this.#saving.get(carried).overtaken = true;
      }
    }
  }

  #saveDirty() {
    for (const form of this.#dirty) {
      if (!form.isConnected) this.#dirty.delete(form);
      else if (!this.#saving.has(form)) form.requestSubmit();
    }
  }

  #carry(form) {
    form.querySelectorAll("[data-ak-carried]").forEach((field) => field.remove());
    const unsaved = [...this.#saving.keys(), ...this.#dirty].filter((each) => each.isConnected);
    this.#carried = new Map(unsaved.map((each) => [each, captureForm(each)]));
    const fields = [...this.#carried.values()].flatMap((save) => save.fields);
    if (Object.keys(this.#initial).length) fields.push(["state", JSON.stringify(this.#initial)]);
    for (const [name, value] of fields) {
      const field = Object.assign(document.createElement("input"), { type: "hidden", name, value });
      field.dataset.akCarried = "";
      form.append(field);
    }
  }

  #onResponse({ action, form, ok }, event) {
    if (action === "send" && ok) {
      this.#initial = {};
      this.#carried.forEach((save) => save.done());
    } else if (action === "send") {
      for (const carried of this.#carried.keys()) this.#dirty.add(carried);
    } else if (this.#saving.has(form)) {
      const save = this.#saving.get(form);
      this.#saving.delete(form);
      if (ok && !save.overtaken) save.done();
      else if (!ok && save.overtaken) event.preventDefault();
    }
    // Once htmx is done with this response. After a failed send it waits, since a request would clear the error.
    if (isStateForm(form)) setTimeout(() => this.#saveDirty());
  }
}

/** Painting leaves an edited field alone. Once `done` has made its value its default, it follows the server again. */
function captureForm(form) {
  const setters = new Map([...form.querySelectorAll("input, textarea, option")].map((each) => [each, defaultSetter(each)]));
  const fields = [...new FormData(form)].filter(([name]) => name.startsWith("state."));
  const done = (part = form) => setters.forEach((set, control) => part.contains(control) && set());
  return { fields, done };
}

function defaultSetter(control) {
  const { value, checked, selected } = control;
  if (control.matches("option")) return () => (control.defaultSelected = selected);
  if (control.matches("[type=checkbox], [type=radio]")) return () => (control.defaultChecked = checked);
  return () => (control.defaultValue = value);
}
