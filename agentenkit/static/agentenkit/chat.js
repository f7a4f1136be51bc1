// <agent-chat>. docs/chat.md describes its properties, methods and events.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ LiveElement }, { Composer }, { Threads }] = await Promise.all(["live", "composer", "threads"].map(load));
const [{ Scroll }, { Announcer }] = await Promise.all(["scroll", "announcer"].map(load));
const [{ startTimer }, { syncUrl }] = await Promise.all(["timer", "url"].map(load));
const [{ page }, { Calls }, { StateWriter }] = await Promise.all(["registry", "calls", "state"].map(load));
const [{ parse }, { readResponse }] = await Promise.all(["fragments", "requests"].map(load));

const POLL_WORKING_MS = 500;
const POLL_IDLE_MS = 2500;
// The socket reports a login in another tab before the browser has the new cookies, so wait this long.
const NEW_SESSION_MS = 1000;
const RENEW_TIMEOUT_MS = 30_000;

class AgentChat extends LiveElement {
  /** Where the host's scripts register tools, context and renderers: see docs/browser-tools.md. */
  static page = page;

  #composer;
  #scroll;
  #writer = new StateWriter(this);
  #opening;
  // The thread that this page asked to delete.
  #deleting;
  #lastSeq = 0;
  #state;

  get threadId() {
    return this.dataset.thread;
  }

  get agent() {
    return this.dataset.agent;
  }

  get phase() {
    return this.#status?.dataset.phase;
  }

  get state() {
    return JSON.parse(this.#stateText);
  }

  /** Whether the thread has yet to get its first message. */
  get isNew() {
    return !parseInt(this.dataset.cursor);
  }

  /** Replaces writable fields of the shared state. Resolves to that state. */
  setState(value) {
    return this.#writer.set(value);
  }

  /** Applies an RFC 6902 patch. If it fails, the element has `data-stale` until the server next sends the state. */
  patchState(operations) {
    return this.#writer.patch(operations);
  }

  /** Sends a message as if it had been typed. */
  send(text) {
    this.#composer.send(text);
  }

  /** Shows another thread, or with no id a new one. A run in the thread that is left goes on. */
  async open(threadId = "new", { remember = true } = {}) {
    this.#opening?.abort();
    const { signal } = (this.#opening = new AbortController());
    try {
      const html = await this.fetch(this.url(this.dataset.openUrl, { thread: threadId }), signal);
      this.disconnect();
      this.emit("leave", { threadId: this.threadId });
      this.#clear();
      this.paint(html);
      this.connect();
      this.emit("open", { threadId: this.threadId, remember });
      return true;
    } catch (error) {
      if (!signal.aborted) this.showError(error.message);
      return false;
    }
  }

  setUp() {
    this.#composer = new Composer(this);
    this.#scroll = new Scroll(this);
    new Announcer(this);
    startTimer(this);
    if (this.dataset.parameter) syncUrl(this, this.dataset.parameter);
    new Threads(this);
    new Calls(this);
    this.#painted();
    this.on("painted", () => this.#painted());
    this.on("request", ({ action }) => action === "delete" && (this.#deleting = this.threadId));
    this.#setUpPanels();
    this.on("response", (detail) => detail.ok && this.#formSucceeded(detail));
  }

  connect() {
    if (this.dataset.cursor) super.connect();
    else this.report("idle");
  }

  liveUrl() {
    const parameters = { thread: this.threadId, cursor: this.dataset.cursor, language: this.lang };
    return this.url(this.dataset.liveUrl, this.find("threads") ? { ...parameters, threads: 1 } : parameters);
  }

  // Resolves to whether it got a new token. That comes from the host's page, so that its view checks access again.
  async renewToken() {
    // The two differ where the chat was loaded into a page later.
    for (const url of new Set([this.dataset.pageUrl, location.pathname + location.search])) {
      const { text = "" } = await readResponse(fetch(url, { cache: "no-store", signal: AbortSignal.timeout(RENEW_TIMEOUT_MS) }));
      const chats = [...parse(text).querySelectorAll("agent-chat[data-subject]")];
      const fresh = chats.find((chat) => chat.dataset.query === this.dataset.query);
      if (!fresh) continue;
      this.dataset.subject = fresh.dataset.subject;
      this.find("composer")?.querySelector("[name=subject]")?.setAttribute("value", this.dataset.subject);
      return true;
    }
    return false;
  }

  /** Scrolls to where the next frame would. */
  updateScroll() {
    this.#scroll.updateScroll();
  }

  pollInterval() {
    const working = ["queued", "thinking", "tool", "stopping"].includes(this.phase);
    return working && !document.hidden ? POLL_WORKING_MS : POLL_IDLE_MS;
  }

  // A socket that opens while the page polls may begin a little earlier than the last poll ended.
  isRepeat({ seq, type }) {
    // After a snapshot the thread may be a new one with the same id, whose numbers begin again.
    if (type === "SNAPSHOT") this.#lastSeq = 0;
    if (seq <= this.#lastSeq) return true;
    this.#lastSeq = seq ?? this.#lastSeq;
    return false;
  }

  handle(event) {
    if (event.type === "CUSTOM") {
      this.dispatchEvent(new CustomEvent(event.name, { detail: { value: event.value }, bubbles: true }));
    } else if (event.type === "THREAD_DELETED" || event.type === "ACCESS_LOST") {
      this.#threadGone(event.type === "ACCESS_LOST");
    }
    this.emit("handled", event);
  }

  #formSucceeded({ action, form }) {
    // A visitor's first message gave them a session.
    if (action === "send" && !this.dataset.cursor) {
      this.dataset.cursor = "0";
      this.connect();
    }
    if (action === "delete" && this.#deleting === this.threadId) this.open();
    // The button that was pressed is gone, or about to go.
    const focused = document.activeElement;
    if (focused !== document.body && !form.contains(focused) && focused.form !== form) return;
    // In a box that holds a draft, a second Enter would send it.
    if (action === "send" || this.#composer.isEmpty) this.#composer.focus();
    else this.find("scroller").focus({ preventScroll: true });
  }

  async #threadGone(lost) {
    const asked = this.#deleting === this.threadId;
    this.disconnect();
    this.report("closed");
    this.#clear();
    if (lost) {
      const opening = this.#opening;
      this.find("threads")?.replaceChildren();
      await new Promise((resolve) => setTimeout(resolve, NEW_SESSION_MS));
      if (opening !== this.#opening) return;
    }
    if ((await this.open()) && !asked) this.showError(this.string("gone"));
  }

  // Morphing one thread into another would carry over what was typed and unfolded in it.
  #clear() {
    for (const name of ["log", "outbox", "heading", "status", "state", "composer", "error", "announcer"]) {
      this.find(name)?.replaceChildren();
    }
    this.#lastSeq = 0;
  }

  get #stateText() {
    return this.find("state")?.firstElementChild?.dataset.state ?? "{}";
  }

  get #status() {
    return this.find("status")?.querySelector("[data-phase]");
  }

  #painted() {
    // For chat.css.
    this.toggleAttribute("data-active", Boolean(this.#status?.hasAttribute("data-active")));
    this.toggleAttribute("data-waiting", this.phase === "waiting");
    this.toggleAttribute("data-readonly", Boolean(this.#status?.hasAttribute("data-readonly")));
    this.toggleAttribute("data-answered", Boolean(this.find("log").lastElementChild?.matches(".ak-answer")));

    if (this.#state === this.#stateText) return;
    this.#state = this.#stateText;
    this.emit("state", { state: this.state });
  }

  #setUpPanels() {
    const panel = this.find("panel");
    const close = (details) => {
      if (details.contains(document.activeElement)) details.querySelector("summary").focus();
      details.querySelectorAll("[data-ak-menu] details").forEach((inner) => (inner.open = false));
      details.open = false;
    };
    const menu = () => this.querySelector("[data-ak-menu][open]");
    panel?.addEventListener("toggle", () => panel.open && this.#composer.focus());
    this.onClick("[data-ak=close]", () => close(panel));
    this.addEventListener("click", ({ target }) => menu() && !menu().contains(target) && close(menu()));
    this.on("response", ({ ok, form }) => ok && menu()?.contains(form) && close(menu()));
    this.addEventListener("keydown", (event) => {
      const open = menu() ?? panel;
      if (event.key === "Escape" && !event.defaultPrevented && !event.isComposing && open) close(open);
    });
  }
}

customElements.get("agent-chat") ?? customElements.define("agent-chat", AgentChat);
