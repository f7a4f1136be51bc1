// Decides which thread is open. Links, Back and Forward, deletions and logins all come through here, and the URL follows.

const NEW = "new";
// The socket reports a login in another tab before the browser has the new cookies, so wait this long.
const NEW_SESSION_MS = 1000;
const RETRY_MS = 3000;

export class Navigation {
  // Aborts the switch that is under way, or that waits to be tried again.
  #switching;
  // The thread that this page asked to delete.
  #deleting;
  #wasNew;

  constructor(chat) {
    this.chat = chat;
    this.parameter = chat.dataset.parameter;
    this.path = location.pathname;
    this.#wasNew = chat.isNew;
    chat.onClick("[data-ak-open]", (link) => this.open(link.dataset.akOpen));
    chat.on("request", ({ action }) => action === "delete" && (this.#deleting = chat.threadId));
    chat.on("response", ({ action, ok }) => {
      if (action !== "delete") return;
      if (!ok) this.#deleting = null;
      else if (this.#deleting === chat.threadId) this.#leaveDeleted(chat.threadId);
    });
    chat.on("handled", ({ type }) => {
      if (type === "THREAD_DELETED") (chat.clear(), this.#leaveDeleted(chat.threadId));
      else if (type === "ACCESS_LOST") this.#accessLost();
    });
    // A new thread gets its place in the URL with its first message.
    chat.on("painted", () => this.#wasNew && !chat.isNew && ((this.#wasNew = false), this.#write("replaceState")));
    if (this.parameter) addEventListener("popstate", () => this.#followUrl());
  }

  /** The open thread's id, or "new" until it has a message. */
  get current() {
    return this.chat.isNew ? NEW : this.chat.threadId;
  }

  /** The server shows a new chat in place of a thread that it did not find, and names that thread in `data-gone`. */
  start() {
    const { gone } = this.chat.dataset;
    delete this.chat.dataset.gone;
    if (this.#movedWhileLoading()) return this.#followUrl();
    if (!gone) return;
    this.#write("replaceState");
    this.#reportGone(gone);
  }

  /** Opens a thread as a new step in the browser's history. Resolves to whether it did. */
  async open(threadId = NEW) {
    const signal = this.#begin();
    try {
      const html = await this.#fetch(threadId, signal);
      const left = this.current;
      // The step that is left must name its thread, since what a URL without one shows changes over time.
      if (threadId !== left) this.#write("replaceState");
      this.#show(html, threadId === left ? "replaceState" : "pushState");
      return true;
    } catch (error) {
      if (!signal.aborted) this.chat.showFailure(error.cause);
      if (error.cause?.status === 404) this.chat.emit("missing", { threadId });
      return false;
    }
  }

  get #hasUrl() {
    return Boolean(this.parameter) && this.chat.isConnected && location.pathname === this.path;
  }

  #write(method) {
    const url = new URL(location.href);
    if (!this.#hasUrl || url.searchParams.get(this.parameter) === this.current) return;
    url.searchParams.set(this.parameter, this.current);
    history[method](method === "replaceState" ? history.state : null, "", url);
  }

  // Back or Forward may have been pressed before this script listened.
  #movedWhileLoading() {
    const loaded = new URL(performance.getEntriesByType("navigation")[0]?.name ?? location.href, location.href);
    const asked = new URL(location.href).searchParams.get(this.parameter);
    const shown = [loaded.searchParams.get(this.parameter), this.current];
    return this.#hasUrl && loaded.pathname === this.path && Boolean(asked) && !shown.includes(asked);
  }

  #followUrl() {
    const asked = new URL(location.href).searchParams.get(this.parameter);
    // A step that names no thread was made by the host's page, and changed none.
    if (!this.#hasUrl || !asked) return;
    if (asked === this.current && this.chat.dataset.connection !== "closed") this.#begin();
    else this.#goTo(asked);
  }

  #leaveDeleted(threadId) {
    this.chat.emit("missing", { threadId });
    this.#goTo(NEW, threadId);
  }

  // The session may have ended or been replaced, or the thread may be gone. Opening it again tells which.
  #accessLost() {
    const signal = this.#begin();
    this.chat.clear();
    this.chat.find("threads")?.replaceChildren();
    setTimeout(() => signal.aborted || this.#goTo(this.current), NEW_SESSION_MS);
  }

  /** Opens a thread in the history's present step, or a new chat if it is gone. Tries until it can, or is overtaken. */
  async #goTo(threadId, gone) {
    const signal = this.#begin();
    try {
      this.#show(await this.#fetch(threadId, signal), "replaceState");
      if (gone) this.#reportGone(gone);
    } catch (error) {
      if (signal.aborted) return;
      if (error.cause?.status === 404 && threadId !== NEW) return this.#leaveDeleted(threadId);
      this.chat.showFailure(error.cause);
      const retry = () => signal.aborted || !this.chat.isConnected || this.#goTo(threadId, gone);
      // Someone who has logged in again in another tab comes back to this one.
      if (error.cause?.kind) addEventListener("focus", retry, { signal });
      else setTimeout(retry, RETRY_MS);
    }
  }

  #reportGone(threadId) {
    const asked = this.#deleting === threadId;
    this.chat.emit("gone", { threadId, asked });
    if (!asked) this.chat.showError(this.chat.string("gone"));
  }

  #begin() {
    this.#switching?.abort();
    return (this.#switching = new AbortController()).signal;
  }

  #fetch(thread, signal) {
    const { chat } = this;
    return chat.fetch(chat.url(chat.dataset.openUrl, { thread }), signal, chat.headers);
  }

  #show(html, method) {
    const { chat } = this;
    this.#wasNew = false;
    chat.clear();
    chat.paint(html);
    this.#wasNew = chat.isNew;
    this.#write(method);
    chat.connect();
    chat.emit("open", { threadId: chat.threadId });
  }
}
