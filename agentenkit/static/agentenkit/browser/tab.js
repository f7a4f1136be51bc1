// One chat's requests about the page's tools, for as long as it shows one thread.

const registry = await import(document.querySelector("[data-ak-module=registry]").href);

const PERSON_TIMEOUT_SECONDS = 600;
const RETRY_MS = 1000;
// Browsers refuse a larger request from a page that is closing.
const KEEPALIVE_BYTES = 60_000;
const EMPTY_OFFER = JSON.stringify({ tools: [], context: [] });

function offerOf(chat) {
  const tools = registry.toolsFor(chat).map((tool) => ({
    name: tool.name,
    description: tool.description,
    parameters: tool.parameters,
    agent: tool.agent,
    confirm: Boolean(tool.confirm),
    timeout: tool.timeout ?? (tool.waitsForPerson || !tool.handler ? PERSON_TIMEOUT_SECONDS : undefined),
  }));
  const context = registry.contextFor(chat).map(({ description, value, agent }) => ({ description, value, agent }));
  return JSON.stringify({ tools, context });
}

export class Tab {
  id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  // The offer that the server was last given, and the one that is on its way with a message.
  #serverOffer = EMPTY_OFFER;
  #pendingOffer;
  // Whether the server may hold an offer or a claim of this tab's.
  #knownToServer = false;
  #closed = false;
  // Requests go one at a time, so that the server has a change before the result that follows it.
  #queue = Promise.resolve();
  #undelivered = new Map();

  constructor(chat) {
    this.chat = chat;
    this.thread = chat.threadId;
    this.urls = chat.find("browser").dataset;
  }

  /** The composer has this field only for an agent that takes offers. */
  get #field() {
    return this.chat.find("composer")?.querySelector("[name=page]");
  }

  /** Puts the offer into a message that is about to be sent. */
  fill() {
    if (!this.#field) return;
    registry.refresh();
    const offer = offerOf(this.chat);
    this.#field.value = offer === EMPTY_OFFER ? "" : this.#withTabId(offer);
    this.#field.offer = offer;
  }

  sending() {
    this.#pendingOffer = this.#field?.offer;
    this.#knownToServer ||= Boolean(this.#field?.value);
  }

  sent(ok) {
    if (ok && this.#pendingOffer) this.#serverOffer = this.#pendingOffer;
    this.#pendingOffer = null;
    this.offer();
  }

  /** Sends the offer if it has changed, or `again` since the server may hold another tab's or none. */
  offer({ again = false } = {}) {
    this.#enqueue(() => {
      // Only now, since the response to an earlier offer would set it again.
      if (again) this.#serverOffer = EMPTY_OFFER;
      return this.#offer();
    });
  }

  async #offer() {
    if (this.#closed || this.#pendingOffer || this.chat.isNew || !this.#field) return;
    const offer = offerOf(this.chat);
    if (offer === this.#serverOffer) return;
    this.#knownToServer = true;
    const outcome = await this.#post("offer", { page: this.#withTabId(offer) });
    if (outcome.kind) this.#serverOffer = offer;
    if (outcome.kind === "refusal") console.warn(`agentenkit: ${outcome.text}`);
  }

  /** Whether this tab is the one to run the call. */
  async claim(call, signal) {
    this.#knownToServer = true;
    const { kind } = await this.#retry(() => this.#post("claim", { call }), signal);
    return kind === "fragments";
  }

  /** `outcome` has a `result` as JSON, or an `error`. */
  async deliver(call, outcome, signal) {
    const fields = (outcome) => [["call", call], ...Object.entries(outcome).map(([key, text]) => [`${key}.${call}`, text])];
    this.#undelivered.set(call, fields(outcome));
    registry.refresh();
    const answer = await this.#retry(async () => (await this.#offer(), this.#post("deliver", fields(outcome))), signal);
    // Django or a proxy refused a body of that size.
    if (!answer.kind && [400, 413].includes(answer.status)) {
      await this.#retry(() => this.#post("deliver", fields({ error: "The tool ran, but its result is too large." })), signal);
    }
    this.#undelivered.delete(call);
    this.chat.connection.refreshNow();
  }

  close() {
    this.#closed = true;
    if (!this.#knownToServer && !this.#undelivered.size) return;
    const results = [...this.#undelivered.values()].flat();
    this.#post("withdraw", String(new URLSearchParams(results)).length < KEEPALIVE_BYTES ? results : [], { keepalive: true });
  }

  #withTabId(offer) {
    return JSON.stringify({ tab: this.id, ...JSON.parse(offer) });
  }

  #enqueue(task) {
    const done = this.#queue.then(task);
    this.#queue = done.catch(reportError);
    return done;
  }

  /** Tries again for as long as the server cannot be reached and the call still waits. */
  async #retry(task, signal) {
    while (!signal.aborted) {
      const outcome = await this.#enqueue(task);
      if (outcome.status && outcome.status < 500) return outcome;
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    return {};
  }

  #post(action, fields, options) {
    const body = new URLSearchParams(fields);
    body.set("thread", this.thread);
    body.set("tab", this.id);
    return this.chat.post(this.urls[action], body, options);
  }
}
