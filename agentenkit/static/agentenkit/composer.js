// The message box. A message shows at once, and comes back into the box if it was refused or lost, or the page reloaded.

const { cancelSubmit } = await import(document.querySelector("[data-ak-module=live]").href);

const THUMBNAIL_PX = 64;
const BLANK = { text: "", files: [], edit: "", removed: [], beforeEdit: "" };
// `crypto.randomUUID` is missing on plain HTTP.
const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
const joined = (...texts) => texts.filter(Boolean).join("\n\n");

// A draft with a message put back before it. What was typed meanwhile is no part of an edit, and waits for its end.
function withMessage(draft, { text, files = [], edit, removed }) {
  const all = { ...draft, files: [...files, ...draft.files] };
  if (edit && !draft.edit) return { ...all, text, edit, removed, beforeEdit: draft.text };
  return !edit && draft.edit ? { ...all, beforeEdit: joined(text, draft.beforeEdit) } : { ...all, text: joined(text, draft.text) };
}

export class Composer {
  #files = [];
  // Where the box's draft is kept.
  #key;
  // By the key of a thread that is gone: where its drafts went.
  #moved = new Map();
  // The messages that are on their way, by form.
  #sending = new Map();
  // One that may have arrived although its response did not. Sent again unchanged, it keeps its id.
  #unconfirmed;
  #beforeEdit = "";
  // The addresses of the files that are taken off the message being edited.
  #removed = [];

  constructor(chat) {
    this.chat = chat;
    const on = (name, listener, capture) => chat.addEventListener(name, listener, capture);
    on("keydown", (event) => this.#onKey(event));
    on("input", ({ target }) => target === this.#box && this.#save());
    on("submit", (event) => this.#submit(event), true);
    on("change", ({ target }) => target === this.#fields?.files && this.#attach(target.files));
    on("paste", (event) => event.target === this.#box && this.#takeFiles(event, event.clipboardData));
    on("drop", (event) => this.#takeFiles(event, event.dataTransfer));
    on("dragover", (event) => this.#onDrag(event));
    for (const name of ["dragleave", "drop"]) on(name, () => chat.removeAttribute("data-dragging"));
    chat.on("request", ({ action, form }) => action === "send" && this.#onRequest(form));
    chat.on("response", ({ action }, event) => action === "send" && this.#onResponse(event));
    chat.on("painted", () => this.#painted());
    chat.on("leave", () => (this.#save(), (this.#key = null)));
    chat.on("open", () => this.#opened());
    chat.on("gone", (detail) => this.#threadGone(detail));
    chat.onClick("[data-ak-edit]", (link) => this.#edit(link.dataset.akEdit));
    chat.onClick("[data-ak-suggestion]", (button) => this.send(button.textContent));
    // The box may hold an edit that the URL asked for, or what was typed before the script ran.
    const early = { text: this.#box?.value, edit: this.#fields?.editMessageId.value, removed: [] };
    this.#restore();
    if (early.text && !this.#draft.edit && early.text !== this.#draft.text) this.#putBack(this.#key, early);
  }

  get #form() {
    return this.chat.find("composer")?.querySelector("[data-ak-form=send]");
  }

  get #fields() {
    return this.#form?.elements;
  }

  get #box() {
    return this.#fields?.prompt;
  }

  get #draft() {
    const [text, edit] = [this.#box?.value ?? "", this.#fields?.editMessageId.value ?? ""];
    return { text, edit, files: this.#files, removed: this.#removed, beforeEdit: this.#beforeEdit, unconfirmed: this.#unconfirmed };
  }

  // A new thread gets another id with each load, so its draft belongs to the chat.
  get #currentKey() {
    const query = new URLSearchParams(this.chat.dataset.query);
    return `message ${this.chat.isNew ? [query.get("agent"), query.get("about")] : this.chat.threadId}`;
  }

  get isEmpty() {
    return !this.#draft.text.trim() && !this.#files.length && !this.#kept.length;
  }

  // The files that the message being edited keeps.
  get #kept() {
    const links = this.#entry(this.#fields?.editMessageId.value)?.querySelectorAll(".ak-files a") ?? [];
    return [...links]
      .map((link) => ({ address: link.getAttribute("href"), name: link.querySelector("img")?.alt ?? link.textContent }))
      .filter(({ address }) => !this.#removed.includes(address));
  }

  focus() {
    // On a phone the keyboard would cover the conversation.
    if (!matchMedia("(pointer: coarse)").matches) this.#box?.focus({ preventScroll: true });
  }

  send(text) {
    if (!this.#box) return;
    const typed = this.#box.value;
    this.#box.value = text;
    this.#form.requestSubmit();
    this.#box.value = typed;
    this.#save();
    this.focus();
  }

  /** Send was pressed while the last message was on its way. Messages go one at a time, so that they keep their order. */
  sendAfterResponse(form) {
    const message = this.#sending.get(form);
    if (message && !this.isEmpty && this.#box.value !== message.text) message.next = { text: this.#box.value };
  }

  #onKey(event) {
    // Safari ends a composition just before the Enter that confirms it, which only its key code then tells.
    if (event.target !== this.#box || event.isComposing || event.keyCode === 229) return;
    if (event.key === "Enter" && !event.shiftKey && !matchMedia("(pointer: coarse)").matches) {
      event.preventDefault();
      if (!event.repeat) this.#form.requestSubmit();
    } else if (event.key === "Escape" && this.#fields.editMessageId.value) {
      event.preventDefault();
      this.#edit("");
    }
  }

  #submit(event) {
    const form = event.target;
    if (form.dataset.akForm === "regenerate") form.elements.model.value = this.#fields?.model?.value ?? "";
    if (form !== this.#form) return;
    if (this.isEmpty) return cancelSubmit(event);
    // Multipart costs the server more to read.
    form.enctype = this.#files.length ? "multipart/form-data" : "application/x-www-form-urlencoded";
    const again = this.#unconfirmed?.text === this.#box.value && this.#unconfirmed.fileCount === this.#files.length;
    this.#fields.clientMessageId.value = again ? this.#unconfirmed.id : newId();
  }

  #onRequest(form) {
    const { clientMessageId, editMessageId, prompt } = form.elements;
    const message = { id: clientMessageId.value, edit: editMessageId.value, text: prompt.value, files: this.#files };
    Object.assign(message, { key: this.#key, thread: this.chat.threadId, removed: this.#removed });
    this.chat.drafts.set(`sending ${message.id}`, { ...message });
    this.#sending.set(form, message);
    this.#unconfirmed = null;
    message.bubble = this.#cloneTemplate("sending");
    message.bubble.dataset.clientId = message.id;
    message.bubble.querySelector("[data-ak-text]").textContent = message.text;
    message.bubble.querySelector(".ak-files")?.append(...[...this.#kept, ...message.files].map((file) => this.#chip(file)));
    this.chat.find("outbox").append(message.bubble);
    this.#entry(message.edit)?.setAttribute("data-replaced", "");
    this.#fill({ text: message.edit ? this.#beforeEdit : "" });
  }

  #onResponse(event) {
    const { form, ok, refused } = event.detail;
    const message = this.#sending.get(form);
    this.#sending.delete(form);
    this.chat.drafts.set(`sending ${message.id}`, null);
    if (ok) {
      form.elements.new?.remove();
      if (message.next) setTimeout(() => form === this.#form && this.#box.value === message.next.text && form.requestSubmit());
    } else if (this.#isStored(message)) {
      event.preventDefault();
    } else {
      message.bubble.remove();
      this.#entry(message.edit)?.removeAttribute("data-replaced");
      this.#takeBack(message, { mayHaveArrived: !refused });
    }
  }

  #takeBack(message, { mayHaveArrived }) {
    const { id, text, thread, files } = message;
    const moved = this.#moved.get(message.key);
    if (moved) return this.#putBack(moved, { text, files });
    const key = thread === this.chat.threadId ? this.#currentKey : message.key;
    // Another new chat is another thread, in which the same id would not arrive.
    const isSameThread = thread === this.chat.threadId || key.endsWith(thread);
    this.#putBack(key, message, mayHaveArrived && isSameThread ? { id, text, fileCount: files.length } : null);
  }

  #putBack(key, message, unconfirmed = null) {
    const isShown = key === this.#key && this.#box;
    const draft = { ...withMessage(isShown ? this.#draft : { ...BLANK, ...this.chat.drafts.get(key) }, message), unconfirmed };
    if (isShown) this.#show(draft);
    else this.chat.drafts.set(key, draft);
  }

  // All that was typed in a thread that is gone moves to the new chat's box, unless the person deleted it here.
  #threadGone({ threadId, asked }) {
    const key = `message ${threadId}`;
    const { text, beforeEdit, files } = { ...BLANK, ...this.chat.drafts.get(key) };
    const texts = [text, beforeEdit, ...this.chat.formDrafts.takeTexts(threadId)];
    this.chat.drafts.set(key, null);
    this.#moved.set(key, this.#key);
    if (!asked) this.#putBack(this.#key, { text: joined(...texts), files });
    this.#takeBackInterrupted();
  }

  #save() {
    if (!this.#key || !this.#box) return;
    const draft = this.#draft;
    this.chat.drafts.set(this.#key, draft.text || draft.edit || draft.files.length ? draft : null);
  }

  #restore() {
    this.#key = this.#currentKey;
    this.#files = [];
    if (this.#box) this.#show({ ...BLANK, ...this.chat.drafts.get(this.#key) });
    this.#takeBackInterrupted();
    this.#clearConfirmed();
  }

  // The messages that were on their way when an earlier page was left.
  #takeBackInterrupted() {
    for (const key of this.chat.drafts.keys("sending ")) {
      const message = this.chat.drafts.get(key);
      const isHere = message.key === this.#key || message.thread === this.chat.threadId || this.#moved.has(message.key);
      if (!isHere || [...this.#sending.values()].some(({ id }) => id === message.id)) continue;
      this.chat.drafts.set(key, null);
      if (!this.#isStored(message)) this.#takeBack(message, { mayHaveArrived: true });
    }
  }

  #show(draft) {
    this.#unconfirmed = draft.unconfirmed;
    this.#beforeEdit = draft.beforeEdit;
    this.#fill(draft);
  }

  #painted() {
    // The thread has got its first message.
    if (this.#key && this.#key !== this.#currentKey) {
      this.chat.drafts.set(this.#key, null);
      this.#key = this.#currentKey;
      this.#save();
    }
    this.#clearConfirmed();
  }

  #isStored({ id }) {
    // A queued message is in the status.
    return ["log", "status"].some((name) => this.chat.find(name).querySelector(`[data-client-id="${id}"]`));
  }

  #clearConfirmed() {
    for (const bubble of [...this.chat.find("outbox").children]) {
      if (!this.#isStored({ id: bubble.dataset.clientId })) continue;
      this.chat.drafts.set(`sending ${bubble.dataset.clientId}`, null);
      bubble.remove();
    }
    if (!this.#key || !this.#unconfirmed || !this.#isStored(this.#unconfirmed)) return;
    const [sent, { text, edit }] = [this.#unconfirmed.text, this.#draft];
    this.#unconfirmed = null;
    this.chat.showError("");
    if (text === sent) this.#fill({ text: edit ? this.#beforeEdit : "" });
    else if (text.startsWith(`${sent}\n\n`)) this.#fill({ ...this.#draft, text: text.slice(sent.length + 2) });
  }

  #opened() {
    this.#restore();
    if (this.chat.contains(document.activeElement) || document.activeElement === document.body) this.focus();
  }

  #entry(id) {
    return id ? this.chat.querySelector(`#ak-${id}`) : null;
  }

  #edit(id) {
    if (!this.#box) return;
    if (!this.#fields.editMessageId.value) this.#beforeEdit = this.#box.value;
    const text = this.#entry(id)?.querySelector("[data-ak-text]").textContent ?? this.#beforeEdit;
    this.#fill({ text, files: this.#files, edit: id });
    this.#box.focus();
  }

  #fill({ text, files = [], edit = "", removed = [] }) {
    this.#removed = removed;
    if (!edit) this.#beforeEdit = "";
    this.#box.value = text;
    this.#fields.editMessageId.value = edit;
    this.chat.find("editing").hidden = !edit;
    this.#setFiles(files);
  }

  #onDrag(event) {
    if (!this.#fields?.files || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    this.chat.setAttribute("data-dragging", "");
  }

  #takeFiles(event, transfer) {
    // Office programs put a picture of copied text beside the text.
    const isText = event.type === "paste" && transfer.types.includes("text/rtf");
    if (!this.#fields?.files || !transfer?.files.length || isText) return;
    event.preventDefault();
    this.#attach(transfer.files);
  }

  #attach(files) {
    const { maxBytes, maxFiles, tooLarge, tooMany, checkUrl } = this.#fields.files.dataset;
    const [accepted, refusals] = [[], []];
    for (const file of files) {
      const isFull = this.#kept.length + this.#files.length + accepted.length >= maxFiles;
      const refusal = file.size > maxBytes ? (tooLarge ?? this.chat.string("tooLarge")) : isFull && tooMany;
      if (refusal) refusals.push(refusal.replace("{name}", () => file.name));
      else accepted.push(file);
    }
    this.chat.showError(refusals.join(" "));
    this.#setFiles([...this.#files, ...accepted]);
    if (checkUrl) this.#check(accepted, checkUrl, refusals);
  }

  // Only the server can tell what a file is. If it cannot be asked now, it checks the file when the message is sent.
  async #check(files, url, refusals) {
    for (const file of files) {
      // This spares a phone from uploading each photo twice.
      if ((await this.#thumbnail(file)) || !this.#files.includes(file)) continue;
      const body = new FormData(this.#form);
      body.set("files", file);
      const response = await fetch(url, { method: "POST", body, headers: this.chat.headers }).catch(() => null);
      const isRefused = response?.status === 400 && response.headers.get("Agentenkit") === "refusal";
      if (!isRefused || !this.#files.includes(file)) continue;
      refusals.push(await response.text());
      this.chat.showError(refusals.join(" "));
      this.#setFiles(this.#files.filter((other) => other !== file));
    }
  }

  #setFiles(files) {
    this.#files = files;
    const transfer = new DataTransfer();
    files.forEach((file) => transfer.items.add(file));
    if (this.#fields.files) this.#fields.files.files = transfer.files;
    const remove = (file) => () => {
      if (file.address) this.#removed = [...this.#removed, file.address];
      this.#setFiles(this.#files.filter((other) => other !== file));
      this.focus();
    };
    const input = (value) => Object.assign(document.createElement("input"), { type: "hidden", name: "removeFiles", value });
    const chips = [...this.#kept, ...files].map((file) => this.#chip(file, remove(file)));
    this.chat.find("chips")?.replaceChildren(...chips, ...this.#removed.map(input));
    this.#save();
  }

  #chip(file, remove) {
    const chip = this.#cloneTemplate("chip");
    chip.querySelector("span").textContent = file.name;
    if (remove) chip.querySelector("button").addEventListener("click", remove);
    else chip.querySelector("button").remove();
    if (file.type?.startsWith("image/")) this.#preview(file, chip);
    return chip;
  }

  #thumbnail(file) {
    return createImageBitmap(file, { resizeHeight: THUMBNAIL_PX, resizeQuality: "high" }).catch(() => null);
  }

  // On a canvas, since a strict Content-Security-Policy allows no blob: image.
  async #preview(file, chip) {
    const picture = await this.#thumbnail(file);
    if (!picture) return;
    const canvas = Object.assign(document.createElement("canvas"), { width: picture.width, height: picture.height });
    canvas.getContext("2d").drawImage(picture, 0, 0);
    chip.firstElementChild.replaceWith(canvas);
  }

  #cloneTemplate(name) {
    return document.importNode(this.chat.find(name).content.firstElementChild, true);
  }
}
