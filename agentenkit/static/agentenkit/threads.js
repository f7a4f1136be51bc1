// The list of threads. htmx searches it and loads more; this reloads it when the socket may have missed a change.

const POLL_MS = 5000;

export class Threads {
  // The last response to the search box.
  #html;
  #paged = false;
  #timer;

  constructor(chat) {
    this.chat = chat;
    this.list = chat.find("threads");
    chat.onClick("[data-ak-open]", (link) => (this.#showDrawer(false), chat.open(link.dataset.akOpen)));
    if (this.list) this.#setUpList();
  }

  #setUpList() {
    const { chat } = this;
    this.search = chat.find("search").querySelector("[type=search]");
    this.search.form.addEventListener("submit", (event) => (event.preventDefault(), this.#reload()));
    chat.on("load", (detail, event) => this.#loaded(detail, event));
    chat.onClick("[data-ak=drawer]", () => this.#showDrawer(!chat.hasAttribute("data-drawer")));
    chat.addEventListener("click", ({ target }) => target.matches(".ak-frame") && this.#showDrawer(false));
    chat.find("side").addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !chat.hasAttribute("data-drawer")) return;
      event.preventDefault();
      this.#showDrawer(false);
    });
    chat.on("painted", () => this.#markOpen());
    // Only the server knows which of the changed threads match the search.
    chat.on("event", ({ type }, event) => {
      if (type === "THREADS_CHANGED" && this.search.value) (event.preventDefault(), this.#reload());
    });
    // The socket reports only changes made while it is open, and a poll reports none to other threads.
    let missed = !chat.dataset.cursor;
    chat.on("connection", ({ state }) => {
      this.#html = null;
      if (state === "polling" || (missed && ["live", "idle"].includes(state))) this.#refresh();
      missed ||= state !== "connecting";
    });
    chat.on("handled", ({ type }) => {
      if (chat.connection.state === "polling" && ["STATE_CHANGE", "THREAD_UPDATED"].includes(type)) this.#reload();
    });
    this.#markOpen();
  }

  #reload() {
    this.search.dispatchEvent(new Event("reload"));
  }

  // Not after "Show more", since a reload returns only the first page.
  #refresh() {
    if (!this.#paged && this.chat.isConnected) this.#reload();
  }

  #loaded({ name, element, ok, html, swapped }, event) {
    if (name === "more" && ok) {
      this.#paged = true;
      const last = element.closest("li").previousElementSibling;
      swapped.then(() => last?.nextElementSibling?.querySelector("a")?.focus());
    }
    if (name !== "search") return;
    const isPolling = this.chat.connection.state === "polling";
    clearTimeout(this.#timer);
    if (isPolling) this.#timer = setTimeout(() => this.#refresh(), POLL_MS);
    // A repeat that finds no change leaves the rows alone, with any further pages. A poll that fails shows no error.
    if (ok ? html === this.#html : !this.search.value) event.preventDefault();
    else if (ok) [this.#html, this.#paged] = [html, false];
  }

  #markOpen() {
    const open = this.list.querySelector(`[data-ak-open="${this.chat.threadId}"]`);
    const marked = this.list.querySelector("[aria-current]");
    if (open === marked) return;
    marked?.removeAttribute("aria-current");
    open?.setAttribute("aria-current", "true");
  }

  #showDrawer(shown) {
    const { chat } = this;
    if (shown === chat.hasAttribute("data-drawer")) return;
    chat.toggleAttribute("data-drawer", shown);
    chat.find("drawer").setAttribute("aria-expanded", shown);
    (shown ? chat.find("side").querySelector("a") : chat.find("drawer")).focus();
  }
}
