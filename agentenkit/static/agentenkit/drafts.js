// What was typed and not yet sent. It is kept in the tab's sessionStorage, under the user who typed it.

const { closest, groupOf, isEdited, isSecret, unshadowed } = await import(document.querySelector("[data-ak-module=dom]").href);

const PREFIX = "agentenkit-draft ";
const VISITOR = "visitor";
const FORMS = "[data-ak-form=respond], [data-ak-form=state]";

// By user and key. It also holds what the storage cannot: files, and everything where the storage is blocked or full.
const memory = new Map();

function withStorage(work) {
  try {
    work(sessionStorage);
  } catch {
    // The drafts then last as long as the page.
  }
}

withStorage((storage) => {
  for (const name of Object.keys(storage).filter((each) => each.startsWith(PREFIX))) {
    memory.set(name.slice(PREFIX.length), JSON.parse(storage.getItem(name)));
  }
});

function remove(name) {
  memory.delete(name);
  withStorage((storage) => storage.removeItem(PREFIX + name));
}

export class Drafts {
  #user;

  constructor(root) {
    this.root = root;
  }

  get(key) {
    return memory.get(this.#prefix + key);
  }

  /** Null removes the draft. A draft's `files` last only as long as the page. */
  set(key, draft) {
    const name = this.#prefix + key;
    // First, so that an older draft does not stay in a storage that is too full for this one.
    remove(name);
    if (!draft) return;
    memory.set(name, draft);
    // A template without `data-user` does not tell one user from the next.
    if (this.#user === undefined) return;
    withStorage((storage) => storage.setItem(PREFIX + name, JSON.stringify({ ...draft, files: draft.files && [] })));
  }

  /** The keys that begin with `start`. */
  keys(start) {
    const prefix = this.#prefix;
    return [...memory.keys()].filter((name) => name.startsWith(prefix + start)).map((name) => name.slice(prefix.length));
  }

  get #prefix() {
    const { user } = this.root.dataset;
    if (user !== this.#user) {
      this.#user = user;
      if (user) this.#loggedIn(user);
    }
    return `${user || VISITOR} `;
  }

  // A visitor's drafts follow their threads to the user they log in as. Other users' drafts are erased.
  #loggedIn(user) {
    for (const [name, draft] of [...memory].filter(([each]) => !each.startsWith(`${user} `))) {
      remove(name);
      const key = name.startsWith(`${VISITOR} `) && name.slice(VISITOR.length + 1);
      if (key && !this.get(key)) this.set(key, draft);
    }
  }
}

const isChoice = (control) => control.matches("[type=checkbox], [type=radio]");
const isKept = (control) =>
  control.matches("input, select, textarea") && control.name && !control.matches("[type=hidden], [type=file]") && !isSecret(control);

// Text, or the list of what is chosen.
function read(control) {
  if (control.matches("select")) return [...control.selectedOptions].map((option) => option.value);
  return isChoice(control) ? groupOf(control).filter((each) => each.checked).map((each) => each.value) : control.value;
}

function write(control, value) {
  if (control.matches("select")) for (const option of control.options) option.selected = value.includes(option.value);
  else if (isChoice(control)) control.checked = value.includes(control.value);
  else control.value = value;
}

// Text fields may share a name, as those of a list do.
const nameOf = (control) => (isChoice(control) ? control.name : `${control.name} ${groupOf(control).indexOf(control)}`);

/** Keeps the edited fields of cards and of the state's forms until the server has them. */
export class FormDrafts {
  #seen = new WeakSet();
  #posted = new WeakMap();

  constructor(root) {
    this.root = root;
    this.drafts = root.drafts;
  }

  listen() {
    const { root } = this;
    for (const name of ["input", "change"]) root.addEventListener(name, ({ target }) => this.#edited(target));
    root.on("request", ({ form }) => this.#posted.set(form, this.capture(form)));
    root.on("response", ({ form, ok }) => ok && this.#posted.get(form)());
    root.on("painted", () => this.#restore());
    this.#restore();
  }

  /** Returns a function to call once the server has the form as it is now. Later edits are still kept. */
  capture(form) {
    const key = this.#keyOf(form);
    const sent = this.drafts.get(key) ?? {};
    return () => this.#update(key, (fields) => fields.filter(([name, value]) => String(value) !== String(sent[name])));
  }

  /** Removes the drafts of a thread's forms, and returns their texts. */
  takeTexts(threadId) {
    return this.drafts.keys(`form ${threadId} `).flatMap((key) => {
      const texts = Object.values(this.drafts.get(key)).filter((value) => typeof value === "string");
      this.drafts.set(key, null);
      return texts;
    });
  }

  // `seen` changes with a call, so an edit of arguments that are out of date does not come back.
  #keyOf(form) {
    const { dataset, elements } = unshadowed(form);
    const card = ["call", "seen", "decision"].map((name) => elements.namedItem(name)?.value);
    // The first field tells apart the forms of one state.
    return ["form", this.root.dataset.thread, dataset.akForm, ...card, [...elements].find(isKept)?.name].join(" ");
  }

  #update(key, change) {
    const fields = change(Object.entries(this.drafts.get(key) ?? {}));
    this.drafts.set(key, fields.length ? Object.fromEntries(fields) : null);
  }

  #edited(control) {
    if (!(control.form instanceof HTMLFormElement) || !unshadowed(control.form).matches(FORMS) || !isKept(control)) return;
    this.#seen.add(control);
    const field = [nameOf(control), read(control)];
    const others = (fields) => fields.filter(([name]) => name !== field[0]);
    this.#update(this.#keyOf(control.form), (fields) => (isEdited(control) ? [...others(fields), field] : others(fields)));
  }

  #restore() {
    // This spares each paint a search of the whole conversation.
    if (!this.drafts.keys(`form ${this.root.dataset.thread ?? ""} `).length) return;
    for (const form of this.root.querySelectorAll(FORMS)) {
      const fields = this.drafts.get(this.#keyOf(form));
      if (!fields) continue;
      const controls = [...unshadowed(form).elements].filter((each) => isKept(each) && nameOf(each) in fields && !this.#seen.has(each));
      controls.forEach((control) => this.#seen.add(control));
      controls.forEach((control) => write(control, fields[nameOf(control)]));
      // A save may have arrived although the page was left before its response.
      if (unshadowed(form).dataset.akForm === "state") controls.forEach((control) => this.#edited(control));
      if (!controls.some(isEdited)) continue;
      closest(form, "details")?.setAttribute("open", "");
      this.root.emit("restored", { form });
    }
  }
}
