// The list of threads, and the open thread in the URL.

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
    if (chat.dataset.parameter) this.#keepUrl(chat.dataset.parameter);
    if (this.list) this.#keepList();
  }

  #keepUrl(parameter) {
    const { chat } = this;
    const current = () => (chat.isNew ? "new" : chat.threadId);
    const first = current();
    const path = location.pathname;
    const asked = () => new URL(location.href).searchParams.get(parameter);
    let shown = first;
    let last = asked();
    const write = (method) => {
      if (shown === current()) return;
      const url = new URL(location.href);
      url.searchParams.set(parameter, (last = shown = current()));
      history[method](method === "replaceState" ? history.state : null, "", url);
    };
    chat.addEventListener("agentenkit:open", ({ detail }) => (detail.remember ? write("pushState") : (shown = current())));
    // A new thread gets its place in the URL with its first message.
    chat.addEventListener("agentenkit:painted", () => shown === "new" && !this.switching && write("replaceState"));
    chat.addEventListener("agentenkit:leave", () => (this.switching = true));
    chat.addEventListener("agentenkit:open", () => (this.switching = false));
    addEventListener("popstate", () => {
      if (!chat.isConnected || location.pathname !== path || asked() === last) return;
      last = asked();
      chat.open(last ?? first, { remember: false });
    });
  }

  #keepList() {
    const { chat } = this;
    this.search = chat.find("search").elements.search;
    const soon = () => this.#after(TYPING);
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
    chat.addEventListener("agentenkit:painted", () => this.#markOpen());
    // Which of the changed threads match a search is for the server to say.
    chat.addEventListener("agentenkit:event", (event) => {
      if (event.detail.type === "THREADS_CHANGED" && this.search.value) (event.preventDefault(), soon());
    });
    // The socket tells only what happens while it is open, and a poll tells nothing of other threads.
    let missed = !chat.dataset.cursor;
    chat.addEventListener("agentenkit:connection", ({ detail: { state } }) => {
      if (state === "polling" || (missed && ["live", "idle"].includes(state))) this.#refresh();
      missed ||= state !== "connecting";
    });
    chat.addEventListener("agentenkit:handled", ({ detail }) => {
      if (chat.connection.state === "polling" && ["STATE_CHANGE", "THREAD_UPDATED"].includes(detail.type)) soon();
    });
    this.#markOpen();
  }

  #after(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => (milliseconds === POLL ? this.#refresh() : this.#load()), milliseconds);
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
    if (chat.connection.state === "polling" && !signal.aborted) this.#after(POLL);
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
