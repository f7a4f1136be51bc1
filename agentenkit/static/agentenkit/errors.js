// Shows a problem, and removes it once it is over.

const REFUSALS = ["refusal", "stale"];
const STRINGS = { 0: "unreachable", 200: "expired", 403: "expired", 413: "tooLarge", 502: "unreachable", 503: "unreachable", 504: "unreachable" };
// Time to read that a request failed, where the connection as a whole never did.
const READ_MS = 5000;
const PAUSED_POLL_MS = 3000;

export const isRefusal = ({ kind }) => REFUSALS.includes(kind);

// The name of an outcome's message in strings.html, or else the reason for its refusal.
const causeOf = (outcome) => (outcome.kind === "logged_out" ? "expired" : isRefusal(outcome) ? outcome.reason : (STRINGS[outcome.status] ?? "failed"));

export class Errors {
  // By the element that shows it: each problem's cause, its time, and whether a form met it.
  #shown = new Map();

  constructor(root) {
    this.root = root;
  }

  listen() {
    const { root } = this;
    let wasOffline = false;
    root.on("connection", ({ state }) => {
      if (wasOffline && ["live", "polling"].includes(state)) this.#end("unreachable");
      if (state !== "connecting") wasOffline = state === "offline";
    });
    // A list may load by itself just after a form failed, before anyone has read that.
    root.on("load", ({ ok }) => ok && this.#end("unreachable", ({ ofForm }) => !ofForm));
    root.on("response", ({ ok }) => ok && this.#end("unreachable"));
    root.on("painted", () => this.#painted());
  }

  message(outcome) {
    return isRefusal(outcome) ? outcome.text : this.root.string(causeOf(outcome));
  }

  /** "" clears the place. */
  show(place, message) {
    place.textContent = message;
    this.#shown.delete(place);
  }

  showFailure(place, outcome, ofForm) {
    this.show(place, this.message(outcome));
    const problem = { cause: causeOf(outcome), time: Date.now(), ofForm };
    this.#shown.set(place, problem);
    const isShown = () => this.#shown.get(place) === problem && place.isConnected;
    if (problem.cause === "expired") place.append(" ", this.#keptNote(), this.#loginLink());
    else if (problem.cause === "paused") this.#waitForResume(isShown);
    else if (outcome.retryAfter) setTimeout(() => isShown() && this.show(place, ""), Math.max(outcome.retryAfter * 1000, READ_MS));
  }

  #end(cause, isOver = () => true) {
    for (const [place, problem] of this.#shown) {
      if (problem.cause === cause && isOver(problem)) this.show(place, "");
    }
  }

  // Anything that is painted came from the server, if only a heartbeat.
  #painted() {
    this.#end("unreachable", ({ time }) => Date.now() - time >= READ_MS);
    if (!this.root.hasAttribute("data-active")) ["active_run", "queue_full"].forEach((cause) => this.#end(cause));
    if (!this.root.hasAttribute("data-readonly")) this.#end("locked");
  }

  // A chat that has no thread yet is sent no status, so the page asks.
  #waitForResume(isShown) {
    setTimeout(async () => {
      if (!isShown()) return;
      const { root } = this;
      const url = root.url(root.find("strings").dataset.pausedUrl, { thread: root.isNew ? "new" : root.threadId });
      if ((await root.fetch(url).catch(() => null)) === "") this.#end("paused");
      else this.#waitForResume(isShown);
    }, PAUSED_POLL_MS);
  }

  #keptNote() {
    return this.root.dataset.user && this.root.drafts.keys("").length ? `${this.root.string("kept")} ` : "";
  }

  // A visitor has no login to renew, but a reload gives them a new session.
  #loginLink() {
    const here = location.pathname + location.search;
    const href = this.root.dataset.user ? `${this.root.find("strings").dataset.loginUrl}?${new URLSearchParams({ next: here })}` : here;
    return Object.assign(document.createElement("a"), { href, textContent: this.root.string(this.root.dataset.user ? "logIn" : "reload") });
  }
}
