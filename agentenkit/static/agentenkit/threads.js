// The list of threads.

const TYPING = 200;
const POLL = 5000;

export class Threads {
  #loading;
  #paged = false;
  #timer;

  constructor(chat) {
    this.chat = chat;
    this.list = chat.find("threads");
    chat.onClick("[data-ak-open]", (link) => (this.#showDrawer(false), chat.open(link.dataset.akOpen)));
    if (this.list) this.#keepList();
  }

  #keepList() {
    const { chat } = this;
    this.search = chat.find("search").querySelector("[type=search]");
    const soon = () => this.#after(TYPING, () => this.#load());
    this.search.addEventListener("input", soon);
    this.search.form.addEventListener("submit", (event) => (event.preventDefault(), this.#load()));
    chat.onClick("[data-ak-more]", (row) => this.#load(row.dataset.akMore));
    chat.onClick("[data-ak=drawer]", () => this.#showDrawer(!chat.hasAttribute("data-drawer")));
    chat.addEventListener("click", ({ target }) => target.matches(".ak-frame") && this.#showDrawer(false));
    chat.find("side").addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !chat.hasAttribute("data-drawer")) return;
      event.preventDefault();
      this.#showDrawer(false);
    });
    chat.on("painted", () => this.#markOpen());
    // Which of the changed threads match a search is for the server to say.
    chat.on("event", ({ type }, event) => {
      if (type === "THREADS_CHANGED" && this.search.value) (event.preventDefault(), soon());
    });
    // The socket tells only what happens while it is open, and a poll tells nothing of other threads.
    let missed = !chat.dataset.cursor;
    chat.on("connection", ({ state }) => {
      if (state === "polling" || (missed && ["live", "idle"].includes(state))) this.#refresh();
      missed ||= state !== "connecting";
    });
    chat.on("handled", ({ type }) => {
      if (chat.connection.state === "polling" && ["STATE_CHANGE", "THREAD_UPDATED"].includes(type)) soon();
    });
    this.#markOpen();
  }

  #after(milliseconds, work) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(work, milliseconds);
  }

  // Someone who has asked for more pages keeps them.
  #refresh() {
    if (!this.#paged && this.chat.isConnected) this.#load();
  }

  async #load(after = "") {
    const { chat } = this;
    this.#loading?.abort();
    const { signal } = (this.#loading = new AbortController());
    try {
      const html = await chat.fetch(chat.url(chat.dataset.threadsUrl, { search: this.search.value, after }), signal);
      const last = after && this.list.querySelector("[data-ak-more]").previousElementSibling;
      chat.paint(html);
      this.#paged = Boolean(after);
      if (last) last.nextElementSibling?.querySelector("a")?.focus();
    } catch (error) {
      if (!signal.aborted && (after || this.search.value)) chat.showError(error.message);
    }
    if (chat.connection.state === "polling" && !signal.aborted) this.#after(POLL, () => this.#refresh());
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
