// <agent-chat>. docs/chat.md describes its properties, methods and events.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ LiveElement }, { Composer }, { Threads }] = await Promise.all(["live", "composer", "threads"].map(load));
const [{ Scroll }, { Announcer }, { showSource }] = await Promise.all(["scroll", "announcer", "citations"].map(load));
const [{ startTimer }, { Navigation }] = await Promise.all(["timer", "navigation"].map(load));
const [{ page }, { Calls }, { StateWriter }] = await Promise.all(["registry", "calls", "state"].map(load));
const [{ parse }, { readResponse }, { unshadowed }] = await Promise.all(["fragments", "requests", "dom"].map(load));

const POLL_WORKING_MS = 500;
const POLL_IDLE_MS = 2500;
const RENEW_TIMEOUT_MS = 30_000;

class AgentChat extends LiveElement {
  /** Where the host's scripts register tools, context and renderers: see docs/browser-tools.md. */
  static page = page;

  #composer;
  #scroll;
  #writer = new StateWriter(this);
  #navigation;
  #cleared = false;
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

  /** Whether a run is in progress that does not wait for a person or an event. */
  get isWorking() {
    return ["queued", "no_worker", "thinking", "tool", "stopping"].includes(this.phase);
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
  open(threadId) {
    return this.#navigation.open(threadId);
  }

  /** Leaves the thread. Morphing one thread into another would carry over what was typed and unfolded in it. */
  clear() {
    this.disconnect();
    this.report("closed");
    if (!this.#cleared) this.emit("leave", { threadId: this.threadId });
    this.#cleared = true;
    for (const name of ["log", "outbox", "heading", "status", "usage", "state", "composer", "announcer"]) {
      this.find(name)?.replaceChildren();
    }
    this.showError("");
    this.#lastSeq = 0;
  }

  setUp() {
    this.#composer = new Composer(this);
    this.#scroll = new Scroll(this);
    new Announcer(this);
    startTimer(this);
    this.#navigation = new Navigation(this);
    new Threads(this);
    new Calls(this);
    this.#painted();
    this.on("painted", () => this.#painted());
    this.on("open", () => (this.#cleared = false));
    this.onClick("[data-ak=skip]", () => (this.find("composer").querySelector("textarea") ?? this.find("scroller")).focus());
    this.#setUpPanels();
    this.on("response", (detail) => detail.ok && this.#formSucceeded(detail));
    this.#navigation.start();
  }

  connect() {
    if (this.dataset.cursor) super.connect();
    else this.report("idle");
  }

  liveUrl() {
    const parameters = { thread: this.threadId, cursor: this.dataset.cursor, language: this.lang, user: this.dataset.user ?? "" };
    return this.url(this.dataset.liveUrl, this.find("threads") ? { ...parameters, threads: 1 } : parameters);
  }

  submittedEarly(form) {
    this.#composer.sendAfterResponse(form);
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
    return this.isWorking && this.phase !== "no_worker" && !document.hidden ? POLL_WORKING_MS : POLL_IDLE_MS;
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
    }
    this.emit("handled", event);
  }

  #formSucceeded({ action, form }) {
    // A visitor's first message gave them a session.
    if (action === "send" && !this.dataset.cursor) {
      this.dataset.cursor = "0";
      this.connect();
    }
    // It may have been saved while the person goes on typing in it.
    if (action === "state") return;
    // The thumbs stay, and so does the focus.
    if (action === "feedback" && this.contains(form)) return;
    // The button that was pressed is gone, or about to go.
    const focused = document.activeElement;
    if (focused !== document.body && !unshadowed(form).contains(focused) && focused.form !== form) return;
    // In a box that holds a draft, a second Enter would send it.
    if (action === "send" || this.#composer.isEmpty) this.#composer.focus();
    else this.find("scroller").focus({ preventScroll: true });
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
    this.onClick("[data-ak-source]", showSource);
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
