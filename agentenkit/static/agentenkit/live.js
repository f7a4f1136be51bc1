// An element that the server keeps up to date. It owns a connection, paints once a frame, and posts its forms.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ Connection }, fragments, requests] = await Promise.all(["connection", "fragments", "requests"].map(load));
const { ClickGuard } = await load("click_guard");

// A tab in the background gets no frames.
const BACKGROUND_PAINT_MS = 250;
// A larger message is applied at once, to keep that work out of the frame that must lay it out.
const LARGE_CHARS = 20_000;
const POLL_MS = 3000;
const REFUSALS = ["refusal", "stale"];
const ERROR_STRINGS = { 0: "unreachable", 200: "expired", 403: "expired", 413: "tooLarge" };

const opensTab = (event) => event.ctrlKey || event.metaKey || event.shiftKey;

/**
 * A subclass defines `setUp()`. One that connects also defines `liveUrl()`, and may define `pollInterval()`,
 * `handle(event)`, `isRepeat(event)`, `updateScroll()` and `renewToken()`, as chat.js does.
 */
export class LiveElement extends HTMLElement {
  #queue = [];
  #scheduled;
  #ready;
  #posting = new WeakSet();
  #parts = {};

  connection = new Connection({
    liveUrl: () => (this.flush(), this.liveUrl()),
    fetch: (url, signal) => this.fetch(url, signal),
    pause: () => (this.flush(), this.pollInterval?.() ?? POLL_MS),
    receive: (html) => this.#receive(html),
    report: (state) => this.report(state),
  });

  async connectedCallback() {
    await (this.#ready ??= this.#setUp());
    if (!this.isConnected) return;
    addEventListener("scroll", this.clickGuard.scrolled, { capture: true, passive: true });
    this.connect();
  }

  disconnectedCallback() {
    removeEventListener("scroll", this.clickGuard?.scrolled, true);
    this.disconnect();
  }

  async #setUp() {
    await requests.loaded;
    requests.watch(this, { headers: () => this.headers, posted: this.#posted.bind(this), shouldSwap: this.#shouldSwap.bind(this) });
    // htmx 2 would take a click that is meant to open a new tab.
    this.addEventListener("click", (event) => opensTab(event) && event.target.closest("a[data-ak-load]") && event.stopPropagation(), true);
    this.addEventListener("submit", (event) => this.#submit(event), true);
    this.setUp();
    this.clickGuard = new ClickGuard(this);
    window.htmx?.process(this);
  }

  connect() {
    this.connection.open();
  }

  /** Closes the connection, and drops the updates that were not yet painted. */
  disconnect() {
    this.connection.close();
    this.#queue.length = 0;
  }

  report(state) {
    this.dataset.connection = state;
    const label = this.find("connection");
    if (label) label.textContent = this.string(state);
    this.emit("connection", { state });
  }

  get headers() {
    return { Agentenkit: this.lang, "X-CSRFToken": this.dataset.csrf };
  }

  /** The part with this `data-ak`. It is cached, since a search passes through the whole conversation. */
  find(name) {
    if (!this.contains(this.#parts[name] ?? null)) this.#parts[name] = this.querySelector(`[data-ak=${name}]`);
    return this.#parts[name];
  }

  string(name) {
    return this.find("strings").content.querySelector(`[data-name=${name}]`)?.textContent ?? "";
  }

  /** Dispatches `agentenkit:<name>`. False if a listener called `preventDefault`. */
  emit(name, detail = {}) {
    return this.dispatchEvent(new CustomEvent(`agentenkit:${name}`, { detail, bubbles: true, cancelable: true }));
  }

  /** Listens for `agentenkit:<name>`, as `listener(detail, event)`. */
  on(name, listener) {
    this.addEventListener(`agentenkit:${name}`, (event) => listener(event.detail, event));
  }

  /** Listens for plain clicks on what matches a selector, and leaves those that open a new tab to the browser. */
  onClick(selector, listener) {
    this.addEventListener("click", (event) => {
      const element = event.target.closest(selector);
      if (!element || opensTab(event)) return;
      event.preventDefault();
      listener(element);
    });
  }

  url(path, parameters = {}) {
    const url = new URL(path, location.href);
    url.search = new URLSearchParams([...new URLSearchParams(this.dataset.query), ...Object.entries(parameters)]);
    return url;
  }

  /** Gets fragments, or throws an error whose message is fit to show. */
  async fetch(url, signal) {
    const get = () => {
      const { subject } = this.dataset;
      const headers = { Agentenkit: this.lang, ...(subject && { "Agentenkit-Subject": subject }) };
      return requests.readResponse(fetch(url, { headers, signal }));
    };
    let outcome = await get();
    if (outcome.kind === "stale" && (await this.renewToken?.())) outcome = await get();
    signal?.throwIfAborted();
    if (outcome.kind !== "fragments") throw new Error(this.errorMessage(outcome));
    return outcome.text;
  }

  /** Posts fields from a script, and gives the outcome. */
  post(url, fields, options) {
    const body = new URLSearchParams(fields);
    return requests.readResponse(fetch(url, { method: "POST", headers: this.headers, body, ...options }));
  }

  /** The message to show for a failed request. */
  errorMessage({ kind, status, text }) {
    return REFUSALS.includes(kind) ? text : this.string(ERROR_STRINGS[status] ?? "failed");
  }

  /** Applies fragments now. */
  paint(html) {
    this.#queue.push(html);
    this.flush();
  }

  flush({ inFrame = false } = {}) {
    this.#scheduled?.();
    this.#scheduled = null;
    if (!this.#queue.length) return;
    while (this.#queue.length) {
      fragments.apply(this, fragments.parse(this.#queue.shift()), (event, apply) => {
        if (this.isRepeat?.(event)) return apply();
        if (!this.emit("event", event)) return;
        apply();
        this.handle?.(event);
      });
    }
    this.#painted(inFrame);
  }

  #painted(inFrame) {
    this.clickGuard?.changed();
    this.emit("painted");
    // A click may come before the next frame.
    if (!inFrame && this.clickGuard?.hasCards) (this.updateScroll?.(), this.clickGuard.check());
  }

  /** Shows a problem in the card or menu that `near` is in, or else in the element's own place. "" clears it. */
  showError(message, near) {
    const scope = near?.isConnected && near.closest("[data-ak-scope]");
    const place = (scope && scope.querySelector("[data-ak-error]")) || this.find("error");
    if (place) place.textContent = message;
  }

  #receive(html) {
    if (html.length > LARGE_CHARS) return this.paint(html);
    this.#queue.push(html);
    if (this.#scheduled) return;
    const frame = requestAnimationFrame(() => this.flush({ inFrame: true }));
    const timer = setTimeout(() => this.flush(), BACKGROUND_PAINT_MS);
    this.#scheduled = () => (cancelAnimationFrame(frame), clearTimeout(timer));
  }

  #submit(event) {
    const form = event.target;
    if (this.#posting.has(form)) cancelSubmit(event);
    form.querySelectorAll("[name=csrfmiddlewaretoken]").forEach((field) => (field.value = this.dataset.csrf));
  }

  // An error or a login page is never swapped in. A listener may also cancel the swap, or the error's message.
  #shouldSwap(element, outcome, finished) {
    const ok = outcome.kind === "fragments" && outcome.status < 400;
    const swapped = finished.then(() => ok && allowed && this.isConnected && this.#painted());
    const allowed = this.emit("load", { name: element.dataset.akLoad, element, ok, html: outcome.text, swapped });
    if (allowed && !ok) this.showError(this.errorMessage(outcome));
    return allowed && ok;
  }

  async #posted(form, pending) {
    const action = form.dataset.akForm;
    // Before listeners empty the form.
    const body = new FormData(form);
    this.#posting.add(form);
    this.showError("");
    this.showError("", form);
    this.emit("request", { action, form });
    let outcome = await pending;
    if (outcome.kind === "stale" && (await this.renewToken?.())) {
      body.set("subject", this.dataset.subject);
      outcome = await this.post(form.getAttribute("action"), [], { body });
    }
    this.#posting.delete(form);
    const ok = outcome.kind === "fragments" && outcome.status < 400;
    const refused = REFUSALS.includes(outcome.kind);
    if (outcome.kind === "fragments") this.paint(outcome.text);
    if (this.emit("response", { action, form, ok, refused }) && outcome.kind !== "fragments") {
      this.showError(this.errorMessage(outcome), form);
    }
    if (outcome.status) this.connection.refreshNow();
  }
}

/** Keeps a submit from both the browser and htmx. */
export function cancelSubmit(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}
