// The list of threads. htmx searches it and loads more; this reloads it when the socket may have missed a change.

const POLL_MS = 5000;
const ROW_KEYS = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity };

export class Threads {
  // The last response to the search box.
  #html;
  #pages = 1;
  #timer;

  constructor(chat) {
    this.chat = chat;
    this.list = chat.find("threads");
    if (this.list) this.#setUpList();
  }

  #setUpList() {
    const { chat } = this;
    this.search = chat.find("search").querySelector("[type=search]");
    this.search.form.addEventListener("submit", (event) => (event.preventDefault(), this.#reload()));
    this.search.addEventListener("input", () => this.#setPages(1));
    chat.on("missing", ({ threadId }) => this.#row(threadId)?.closest("li").remove());
    chat.onClick("[data-ak-open]", () => this.#showDrawer(false));
    chat.on("load", (detail, event) => this.#loaded(detail, event));
    chat.onClick("[data-ak=drawer]", () => this.#showDrawer(!chat.hasAttribute("data-drawer")));
    chat.addEventListener("click", ({ target }) => target === chat.querySelector(".ak-frame") && this.#showDrawer(false));
    chat.addEventListener("keydown", (event) => this.#onDrawerKey(event), true);
    this.list.addEventListener("focusin", () => this.#mark());
    this.list.addEventListener("keydown", (event) => this.#onRowKey(event));
    chat.on("painted", () => this.#mark());
    // Only the server knows which of the changed threads match the search.
    chat.on("event", ({ type }, event) => {
      if (type === "THREADS_CHANGED" && this.search.value) (event.preventDefault(), this.#reload());
    });
    // The socket reports only changes made while it is open, and a poll reports none to other threads.
    let missed = !chat.dataset.cursor;
    chat.on("connection", ({ state }) => {
      this.#html = null;
      if (state === "polling" || (missed && ["live", "idle"].includes(state))) this.#reload();
      missed ||= state !== "connecting";
    });
    chat.on("handled", ({ type }) => {
      if (chat.connection.state === "polling" && ["STATE_CHANGE", "THREAD_UPDATED"].includes(type)) this.#reload();
    });
    this.#mark();
  }

  #reload() {
    if (this.chat.isConnected) this.search.dispatchEvent(new Event("reload"));
  }

  // A reload asks for as many pages as are shown.
  #setPages(pages) {
    this.#pages = pages;
    this.search.setAttribute("hx-vals", JSON.stringify({ pages }));
  }

  #loaded({ name, element, ok, html, swapped }, event) {
    if (name === "more" && ok) {
      this.#setPages(this.#pages + 1);
      const last = element.closest("li").previousElementSibling;
      swapped.then(() => last?.nextElementSibling?.querySelector("a")?.focus());
    }
    if (name !== "search") return;
    const isPolling = this.chat.connection.state === "polling";
    clearTimeout(this.#timer);
    if (isPolling) this.#timer = setTimeout(() => this.#reload(), POLL_MS);
    // A repeat that finds no change leaves the rows alone. A poll that fails shows no error.
    if (ok ? html === this.#html : !this.search.value) event.preventDefault();
    else if (ok) this.#html = html;
  }

  #row(threadId) {
    return this.list.querySelector(`[data-ak-open="${CSS.escape(threadId)}"]`);
  }

  get #rows() {
    return [...this.list.querySelectorAll("[data-ak-open]")];
  }

  // Marks the open thread. Tab stops at one row only, and the arrow keys reach the others.
  #mark() {
    const [rows, open] = [this.#rows, this.#row(this.chat.threadId)];
    const stop = rows.find((row) => row === document.activeElement) ?? open ?? rows[0];
    for (const row of rows) {
      const [current, tabIndex] = [row === open ? "true" : null, row === stop ? 0 : -1];
      if (row.ariaCurrent !== current) row.ariaCurrent = current;
      if (row.tabIndex !== tabIndex) row.tabIndex = tabIndex;
    }
  }

  #onRowKey(event) {
    const rows = this.#rows;
    const index = rows.indexOf(event.target);
    if (index < 0 || !(event.key in ROW_KEYS) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    rows[Math.min(Math.max(index + ROW_KEYS[event.key], 0), rows.length - 1)].focus();
  }

  #onDrawerKey(event) {
    const { chat } = this;
    // Its button is hidden once the chat is wide enough to show the list beside it.
    if (!chat.hasAttribute("data-drawer") || !chat.find("drawer").checkVisibility()) return;
    if (event.key === "Escape") {
      event.preventDefault();
      this.#showDrawer(false);
    } else if (event.key === "Tab") {
      const stops = [...chat.find("side").querySelectorAll("a[href], button, input, select")].filter((each) => each.tabIndex >= 0 && each.checkVisibility());
      const [first, last] = event.shiftKey ? [stops.at(-1), stops[0]] : [stops[0], stops.at(-1)];
      if (event.target !== last && chat.find("side").contains(event.target)) return;
      event.preventDefault();
      first.focus();
    }
  }

  #showDrawer(shown) {
    const { chat } = this;
    if (shown === chat.hasAttribute("data-drawer")) return;
    chat.toggleAttribute("data-drawer", shown);
    chat.find("drawer").setAttribute("aria-expanded", shown);
    (shown ? chat.find("side").querySelector("a") : chat.find("drawer")).focus();
  }
}
