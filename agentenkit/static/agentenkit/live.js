// An element that the server keeps up to date. It owns a connection, paints once a frame, and posts its forms.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ Connection }, fragments, requests] = await Promise.all(["connection", "fragments", "requests"].map(load));
const [{ ClickGuard }, { Drafts, FormDrafts }] = await Promise.all(["click_guard", "drafts"].map(load));
const [{ Errors, isRefusal }, { closest, unshadowed }, { Selection }] = await Promise.all(["errors", "dom", "selection"].map(load));

// A tab in the background gets no frames.
const BACKGROUND_PAINT_MS = 250;
// A larger message is applied at once, to keep that work out of the frame that must lay it out.
const LARGE_CHARS = 20_000;
const POLL_MS = 3000;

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
  #errors = new Errors(this);

  drafts = new Drafts(this);
  formDrafts = new FormDrafts(this);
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
    this.addEventListener("click", (event) => opensTab(event) && closest(event.target, "a[data-ak-load]") && event.stopPropagation(), true);
    this.addEventListener("submit", (event) => this.#submit(event), true);
    this.setUp();
    // After the subclass's listeners, since these depend on what those do.
    this.#errors.listen();
    this.formDrafts.listen();
    this.clickGuard = new ClickGuard(this);
    new Selection(this);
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
    const away = this.find("away");
    if (away) away.textContent = state === "offline" ? this.string("away") : "";
    this.emit("connection", { state });
  }

  /** The server refuses a request with these if the page's user is no longer the one who is logged in. */
  get headers() {
    const { csrf, user } = this.dataset;
    return { Agentenkit: this.lang, "X-CSRFToken": csrf, ...(user && { "Agentenkit-User": user }) };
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
      const element = closest(event.target, selector);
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

  /** Gets fragments, or throws an error whose `cause` is the outcome. */
  async fetch(url, signal, extraHeaders) {
    const get = () => {
      const { subject } = this.dataset;
      const headers = { Agentenkit: this.lang, ...extraHeaders, ...(subject && { "Agentenkit-Subject": subject }) };
      return requests.readResponse(fetch(url, { headers, signal }));
    };
    let outcome = await get();
    if (outcome.kind === "stale" && (await this.renewToken?.())) outcome = await get();
    signal?.throwIfAborted();
    if (outcome.kind !== "fragments") throw new Error(this.errorMessage(outcome), { cause: outcome });
    return outcome.text;
  }

  /** Posts fields from a script, and gives the outcome. */
  post(url, fields, options) {
    const body = new URLSearchParams(fields);
    return requests.readResponse(fetch(url, { method: "POST", headers: this.headers, body, ...options }));
  }

  /** The message to show for a failed request. */
  errorMessage(outcome) {
    return this.#errors.message(outcome);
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
    this.#errors.show(this.errorPlace(near), message);
  }

  /** As `showError`, for a request's outcome. The message goes when its cause does. */
  showFailure(outcome = {}, near) {
    this.#errors.showFailure(this.errorPlace(near), outcome, Boolean(near));
  }

  errorPlace(near) {
    const scope = near && this.contains(near) && closest(near, "[data-ak-scope]");
    return (scope && scope.querySelector("[data-ak-error]")) || this.find("error");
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
    if (this.#posting.has(form)) {
      cancelSubmit(event);
      this.submittedEarly?.(form);
    }
    unshadowed(form).querySelectorAll("[name=csrfmiddlewaretoken]").forEach((field) => (field.value = this.dataset.csrf));
  }

  // An error or a login page is never swapped in. A listener may also cancel the swap, or the error's message.
  #shouldSwap(element, outcome, finished) {
    const ok = outcome.kind === "fragments" && outcome.status < 400;
    const swapped = finished.then(() => ok && allowed && this.isConnected && this.#painted());
    const allowed = this.emit("load", { name: element.dataset.akLoad, element, ok, html: outcome.text, swapped });
    if (allowed && !ok) this.showFailure(outcome);
    return allowed && ok;
  }

  async #posted(form, pending) {
    const action = unshadowed(form).dataset.akForm;
    // Before listeners empty the form.
    const body = new FormData(form);
    this.#posting.add(form);
    this.showError("");
    this.showError("", form);
    this.emit("request", { action, form });
    let outcome = await pending;
    if (outcome.kind === "stale" && (await this.renewToken?.())) {
      body.set("subject", this.dataset.subject);
      outcome = await this.post(unshadowed(form).getAttribute("action"), [], { body });
    }
    this.#posting.delete(form);
    const ok = outcome.kind === "fragments" && outcome.status < 400;
    const refused = isRefusal(outcome) || outcome.kind === "logged_out";
    if (outcome.kind === "fragments") this.paint(outcome.text);
    if (this.emit("response", { action, form, ok, refused, status: outcome.status }) && outcome.kind !== "fragments") {
      this.showFailure(outcome, form);
    }
    if (outcome.status) this.connection.refreshNow();
  }
}

/** Keeps a submit from both the browser and htmx. */
export function cancelSubmit(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}
