// The page writes shared state: from a script, or from a form in the state's template.

const RETRY_MS = 3000;

const isStateForm = (form) => form?.dataset.akForm === "state";

export class StateWriter {
  // What was set before the thread's first message, and goes with it.
  #initial = {};
  #queue = Promise.resolve();
  // By form: what is on its way to be saved.
  #saving = new Map();
  // The forms with edits that the server does not have: they changed during a save, or their save failed.
  #dirty = new Set();
  // Those of them that the server found fault with. Only a change, or a message, sends them again.
  #refused = new WeakSet();
  #timer;
  // By form: the fields that a message carries too, since it may overtake their save.
  #carried = new Map();

  constructor(chat) {
    this.chat = chat;
    chat.addEventListener("submit", ({ target }) => target.dataset.akForm === "send" && this.#carry(target), true);
    // Saved on leaving a field, so that the next message is about what the person sees.
    chat.addEventListener("change", ({ target }) => isStateForm(target.form) && this.#changed(target));
    chat.on("request", ({ action, form }) => this.#onRequest(action, form));
    chat.on("response", (detail, event) => this.#onResponse(detail, event));
    chat.on("restored", ({ form }) => isStateForm(form) && (this.#dirty.add(form), this.#saveLater()));
    chat.on("connection", () => this.#saveLater());
    chat.on("handled", ({ type }) => type === "STATUS" && this.#saveLater());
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
      this.#refused.delete(form);
      this.#saving.set(form, this.#capture(form));
    } else if (action === "send") {
      for (const carried of this.#carried.keys()) {
        this.#dirty.delete(carried);
        if (this.#saving.has(carried)) this.#saving.get(carried).overtaken = true;
      }
    }
  }

  #capture(form) {
    return { ...captureForm(form), forget: this.chat.formDrafts.capture(form) };
  }

  // In a task of its own, so that htmx is done with any response.
  #saveLater(milliseconds) {
    clearTimeout(this.#timer);
    if (this.#dirty.size) this.#timer = setTimeout(() => this.#saveDirty(), milliseconds);
  }

  #saveDirty() {
    const canSave = !this.chat.isWorking && ["live", "polling"].includes(this.chat.connection.state);
    for (const form of this.#dirty) {
      if (!form.isConnected) this.#dirty.delete(form);
      else if (canSave && !this.#saving.has(form) && !this.#refused.has(form)) form.requestSubmit();
    }
  }

  #carry(form) {
    form.querySelectorAll("[data-ak-carried]").forEach((field) => field.remove());
    const unsaved = [...this.#saving.keys(), ...this.#dirty].filter((each) => each.isConnected);
    this.#carried = new Map(unsaved.map((each) => [each, this.#capture(each)]));
    const fields = [...this.#carried.values()].flatMap((save) => save.fields);
    if (Object.keys(this.#initial).length) fields.push(["state", JSON.stringify(this.#initial)]);
    for (const [name, value] of fields) {
      const field = Object.assign(document.createElement("input"), { type: "hidden", name, value });
      field.dataset.akCarried = "";
      form.append(field);
    }
  }

  #onResponse({ action, form, ok, status }, event) {
    if (action === "send" && ok) {
      this.#initial = {};
      this.#carried.forEach((save) => (save.done(), save.forget()));
    } else if (action === "send") {
      // They wait for the next message or status, since a request now would clear the error.
      for (const carried of this.#carried.keys()) this.#dirty.add(carried);
    } else if (this.#saving.has(form)) {
      const save = this.#saving.get(form);
      this.#saving.delete(form);
      if (ok && !save.overtaken) save.done();
      else if (!ok && save.overtaken) event.preventDefault();
      else if (!ok) this.#failed(form, status >= 400 && status < 500 && status !== 409);
      if (status === 409 && !save.overtaken) {
        event.preventDefault();
        this.chat.showFailure({ kind: "refusal", reason: "active_run", text: this.chat.string("savedLater") });
      }
      this.#saveLater(ok || save.overtaken ? 0 : RETRY_MS);
    }
  }

  #failed(form, isRefused) {
    // If it has changed since, the new values may be accepted.
    if (isRefused && !this.#dirty.has(form)) this.#refused.add(form);
    this.#dirty.add(form);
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
