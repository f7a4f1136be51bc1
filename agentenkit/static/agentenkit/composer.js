// The message box. A message shows at once, and comes back into the box if it was refused or lost.

const { cancelSubmit } = await import(document.querySelector("[data-ak-module=live]").href);

const THUMBNAIL_PX = 64;
const BLANK = { text: "", files: [] };
// `crypto.randomUUID` is missing on plain HTTP.
const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
const joined = (first, second) => ({
  text: [first.text, second.text].filter(Boolean).join("\n\n"),
  files: [...first.files, ...second.files],
});

export class Composer {
  #files = [];
  // What was typed and attached in the threads that were left.
  #drafts = new Map();
  // The messages that are on their way, by form.
  #sending = new WeakMap();
  // One that may have arrived although its response did not. Sent again unchanged, it keeps its id.
  #unconfirmed;
  #beforeEdit = "";
  // The addresses of the files that are taken off the message being edited.
  #removed = [];

  constructor(chat) {
    this.chat = chat;
    const on = (name, listener, capture) => chat.addEventListener(name, listener, capture);
    on("keydown", (event) => this.#onKey(event));
    on("submit", (event) => this.#submit(event), true);
    on("change", ({ target }) => target === this.#fields?.files && this.#attach(target.files));
    on("paste", (event) => event.target === this.#box && this.#takeFiles(event, event.clipboardData));
    on("drop", (event) => this.#takeFiles(event, event.dataTransfer));
    on("dragover", (event) => this.#onDrag(event));
    for (const name of ["dragleave", "drop"]) on(name, () => chat.removeAttribute("data-dragging"));
    chat.on("request", ({ action, form }) => action === "send" && this.#onRequest(form));
    chat.on("response", ({ action }, event) => action === "send" && this.#onResponse(event));
    chat.on("painted", () => this.#clearConfirmed());
    chat.on("leave", () => this.#drafts.set(this.#draftKey, this.#draft));
    chat.on("open", () => this.#opened());
    chat.onClick("[data-ak-edit]", (link) => this.#edit(link.dataset.akEdit));
    chat.onClick("[data-ak-suggestion]", (button) => this.send(button.textContent));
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
    return { text: this.#box?.value ?? "", files: this.#files };
  }

  get #draftKey() {
    return this.chat.isNew ? "new" : this.chat.threadId;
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
    this.focus();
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
    const again = this.#unconfirmed?.text === this.#box.value && this.#unconfirmed.files.length === this.#files.length;
    this.#fields.clientMessageId.value = again ? this.#unconfirmed.id : newId();
  }

  #onRequest(form) {
    const { clientMessageId, editMessageId, prompt } = form.elements;
    const message = { id: clientMessageId.value, edit: editMessageId.value, text: prompt.value, files: this.#files };
    Object.assign(message, { draftKey: this.#draftKey, removed: this.#removed });
    this.#sending.set(form, message);
    this.#unconfirmed = null;
    message.bubble = this.#cloneTemplate("sending");
    message.bubble.dataset.clientId = message.id;
    message.bubble.querySelector("[data-ak-text]").textContent = message.text;
    message.bubble.querySelector(".ak-files")?.append(...[...this.#kept, ...message.files].map((file) => this.#chip(file)));
    this.chat.find("outbox").append(message.bubble);
    this.#entry(message.edit)?.setAttribute("data-replaced", "");
    this.#fill({ text: message.edit ? this.#beforeEdit : "", files: [], edit: "" });
  }

  #onResponse(event) {
    const { form, ok, refused } = event.detail;
    const message = this.#sending.get(form);
    if (ok) {
      form.elements.new?.remove();
    } else if (this.#isStored(message)) {
      event.preventDefault();
    } else if (form.isConnected || (this.#box && message.draftKey === this.#draftKey)) {
      message.bubble.remove();
      this.#entry(message.edit)?.removeAttribute("data-replaced");
      this.#fill({ ...joined(message, this.#draft), edit: message.edit, removed: message.removed });
      // Another new chat is another thread, in which the same id would not arrive.
      this.#unconfirmed = refused || (!form.isConnected && this.chat.isNew) ? null : message;
    } else {
      this.#drafts.set(message.draftKey, joined(message, this.#drafts.get(message.draftKey) ?? BLANK));
    }
  }

  #isStored({ id }) {
    // A queued message is in the status.
    return ["log", "status"].some((name) => this.chat.find(name).querySelector(`[data-client-id="${id}"]`));
  }

  #clearConfirmed() {
    for (const bubble of [...this.chat.find("outbox").children]) {
      if (this.#isStored({ id: bubble.dataset.clientId })) bubble.remove();
    }
    if (this.#unconfirmed && this.#isStored(this.#unconfirmed)) {
      if (this.#box?.value === this.#unconfirmed.text) this.#fill({ text: "", files: [], edit: "" });
      this.chat.showError("");
      this.#unconfirmed = null;
    }
  }

  #opened() {
    this.#unconfirmed = null;
    this.#files = [];
    if (this.#box) this.#fill({ ...(this.#drafts.get(this.#draftKey) ?? BLANK), edit: "" });
    this.#drafts.delete(this.#draftKey);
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

  #fill({ text, files, edit, removed = [] }) {
    this.#removed = removed;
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
