// Runs and renders a chat's tool calls. It reads them from their entries in the DOM, so a reload is no special case.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [registry, { Tab }] = await Promise.all(["registry", "tab"].map(load));

// How long the tab that offered a tool has before another may run its call.
const HEAD_START_MS = 2000;

/** A call that waits for this person's pages. */
class Job {
  #controller = new AbortController();
  #timers = [];
  // Only a handler that has not returned is aborted.
  #handling;
  #claiming;
  #answered = false;
  signal = this.#controller.signal;
  /** Whether this tab has the claim. */
  running = false;

  constructor(tab, call, changed) {
    Object.assign(this, { tab, call, changed });
    this.isOfferer = call.wait.offeredBy === tab.id;
    this.#timers.push(
      setTimeout(() => ((this.headStartOver = true), changed()), HEAD_START_MS),
      setTimeout(() => (this.end("TimeoutError"), changed()), call.wait.secondsLeft * 1000),
    );
  }

  end(why = "AbortError") {
    this.#timers.forEach(clearTimeout);
    this.#controller.abort(new DOMException("The call no longer waits for this page.", why));
    this.#handling?.abort(this.signal.reason);
  }

  /** Takes the call if it is this tab's turn. One with no handler needs no claim until the person answers. */
  advance(tool) {
    this.asksPerson = Boolean(tool && !tool.handler);
    if (this.#claiming || this.#answered || this.signal.aborted || this.call.wait.claimedBy) return;
    if (tool?.handler && (this.isOfferer || this.headStartOver)) this.#claiming = this.#run(tool);
    else if (!tool && this.isOfferer && this.headStartOver) this.#deliver({ error: "The page no longer offers this tool." });
  }

  get isOpen() {
    return !this.#answered && !this.signal.aborted && (this.running || (this.asksPerson && !this.call.wait.claimedBy));
  }

  respond = (result) => {
    try {
      this.#deliver({ result: JSON.stringify(result) ?? "null" });
    } catch (error) {
      this.#deliver({ error: `The tool ran, but its result is not JSON: ${error.message}` });
    }
  };

  async #run(offered) {
    if (!(await this.tab.claim(this.call.id, this.signal)) || this.signal.aborted) return;
    this.running = true;
    if (!this.isOfferer) this.tab.offer({ again: true });
    // An element may have been swapped while the claim was on its way. This also lets a renderer ask.
    registry.refresh();
    try {
      const tool = registry.toolFor(this.tab.chat, this.call);
      if (!tool?.handler) throw new Error(`The page no longer offers ${offered.name}.`);
      const { signal } = (this.#handling = new AbortController());
      this.respond(await tool.handler(structuredClone(this.call.arguments), { signal }));
    } catch (error) {
      this.#deliver({ error: String(error?.message || error) });
    }
    this.#handling = null;
  }

  async #deliver(outcome) {
    if (this.#answered || this.signal.aborted) return;
    this.#answered = true;
    await this.tab.deliver(this.call.id, outcome, this.signal);
  }
}

export class Calls {
  #tab;
  #jobs = new Map();
  // By element: its call's JSON as text and parsed, and what was last rendered from them.
  #seen = new WeakMap();
  #wasNew;
  #listening;

  constructor(chat) {
    this.chat = chat;
    chat.addEventListener("submit", ({ target }) => target.dataset.akForm === "send" && this.#tab?.fill(), true);
    chat.on("request", ({ action }) => action === "send" && this.#tab?.sending());
    chat.on("response", ({ action, ok }) => action === "send" && this.#tab?.sent(ok));
    chat.on("event", ({ type, vacant }) => type === "PAGE_CHANGED" && vacant && this.#tab?.offer({ again: true }));
    chat.on("connection", ({ state }) => (chat.isConnected && this.#open(), state === "live" && this.#tab?.offer()));
    chat.on("painted", () => this.#painted());
    chat.on("leave", () => this.#close());
    chat.on("open", () => this.#open());
    this.#open();
  }

  #open() {
    if (this.#tab?.thread === this.chat.threadId) return;
    this.#close();
    this.#tab = new Tab(this.chat);
    this.#wasNew = this.chat.isNew;
    const { signal } = (this.#listening = new AbortController());
    const hide = () => (this.#close(), addEventListener("pageshow", () => this.#open(), { once: true }));
    addEventListener("pagehide", hide, { signal });
    registry.changes.addEventListener("change", () => this.#pageChanged(), { signal });
    this.#pageChanged();
  }

  #close() {
    this.#listening?.abort();
    this.#tab?.close();
    this.#tab = null;
    this.#jobs.forEach((job) => job.end());
    this.#jobs.clear();
  }

  #pageChanged() {
    if (!this.chat.isConnected) return this.#close();
    this.#tab.offer();
    this.#read();
  }

  #painted() {
    if (this.#wasNew && !this.chat.isNew) this.#tab?.offer();
    this.#wasNew = this.chat.isNew;
    this.#read();
  }

  #read() {
    if (!this.#tab) return;
    const waiting = new Set();
    for (const element of this.chat.querySelectorAll(".ak-tool > .ak-card > [data-ak-call]")) {
      const slot = element.nextElementSibling;
      const seen = this.#seen.get(slot) ?? {};
      this.#seen.set(slot, seen);
      if (seen.text !== element.dataset.akCall) {
        seen.text = element.dataset.akCall;
        seen.call = JSON.parse(seen.text);
        seen.shown = JSON.stringify({ ...seen.call, wait: null });
      }
      if (seen.call.wait) waiting.add(seen.call.id);
      this.#render(slot, seen, seen.call.wait && this.#advance(seen.call));
    }
    for (const [id, job] of this.#jobs) {
      if (waiting.has(id)) continue;
      job.end();
      this.#jobs.delete(id);
    }
  }

  #advance(call) {
    if (!this.#jobs.has(call.id)) this.#jobs.set(call.id, new Job(this.#tab, call, () => this.#read()));
    const job = Object.assign(this.#jobs.get(call.id), { call });
    job.advance(registry.toolFor(this.chat, call));
    return job;
  }

  // Renders again when the call changes. A new renderer waits while the person is answering, to keep what they typed.
  #render(slot, seen, job) {
    const render = registry.rendererFor(this.chat, seen.call);
    const respond = job?.isOpen ? job.respond : undefined;
    const { last } = seen;
    if (last?.shown === seen.shown && last.respond === respond && (last.render === render || (respond && last.render))) return;
    seen.last = { shown: seen.shown, render, respond };
    if (!render) return slot.replaceChildren();
    try {
      const { wait, ...call } = JSON.parse(seen.text);
      slot.replaceChildren(...[render({ ...call, respond, chat: this.chat }) ?? []].flat());
      window.htmx?.process(slot);
    } catch (error) {
      slot.replaceChildren();
      console.error(`agentenkit: The renderer of "${seen.call.name}" failed.`, error);
    }
  }
}
