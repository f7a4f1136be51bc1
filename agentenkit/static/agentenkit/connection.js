// Keeps a socket open, and polls while none opens.

const MIN_RETRY_MS = 1000;
const MAX_RETRY_MS = 30_000;
// The server sends something at least every 25 seconds.
const IDLE_TIMEOUT_MS = 60_000;
const OPEN_TIMEOUT_MS = 5000;
// A socket that closes sooner counts as one that did not open.
const STABLE_MS = 5000;

export class Connection {
  #socket;
  #failures = 0;
  #timers = {};
  #poll;

  /**
   * `liveUrl()` gives the URL with the latest cursor, `fetch(url, signal)` polls it, and `pause()` says how long to
   * wait between polls. `receive(html)` gets each message, and `report(state)` each change of state.
   */
  constructor(owner) {
    this.owner = owner;
  }

  open() {
    this.close();
    this.#failures = 0;
    this.#report("connecting");
    this.#connect();
    addEventListener("online", this.#onOnline);
    addEventListener("offline", this.#onOffline);
  }

  close() {
    removeEventListener("online", this.#onOnline);
    removeEventListener("offline", this.#onOffline);
    this.#closeSocket();
    this.#stopPolling();
    clearTimeout(this.#timers.retry);
    this.state = "closed";
  }

  /** Call after a request got a response: polls or reconnects without waiting for the timer. */
  refreshNow() {
    if (this.state === "polling") this.#startPolling();
    else if (this.state === "offline") this.open();
  }

  #onOnline = () => this.state === "live" || this.open();
  // A socket outlives its network by up to a minute. The server may also be on this machine, so try it.
  #onOffline = () => this.open();

  #report(state) {
    if (state !== this.state) this.owner.report((this.state = state));
  }

  #setTimer(name, milliseconds, work) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(work, milliseconds);
  }

  #connect() {
    const url = this.owner.liveUrl();
    if (this.state === "closed") return;
    url.protocol = url.protocol.replace("http", "ws");
    let openedAt;
    let parts = "";
    const onLost = () => {
      this.#closeSocket();
      if (Date.now() - openedAt > STABLE_MS) this.#failures = 0;
      const pause = MIN_RETRY_MS * 2 ** this.#failures++ * (1 + Math.random() / 5);
      this.#setTimer("retry", Math.min(pause, MAX_RETRY_MS), () => this.#connect());
      if (this.state === "live") this.#report("offline");
      if ((!openedAt || this.#failures > 1) && !this.#poll) this.#startPolling();
    };
    try {
      this.#socket = new WebSocket(url);
    } catch {
      return onLost();
    }
    this.#setTimer("idle", OPEN_TIMEOUT_MS, onLost);
    // Whatever the close code: a page that may no longer follow its thread is told so in a message, and disconnects.
    this.#socket.onclose = onLost;
    this.#socket.onopen = () => {
      openedAt = Date.now();
      this.#setTimer("idle", IDLE_TIMEOUT_MS, onLost);
      this.#stopPolling();
      this.#report("live");
    };
    this.#socket.onmessage = ({ data }) => {
      this.#setTimer("idle", IDLE_TIMEOUT_MS, onLost);
      if (data[0] === "?") return this.#socket.send(data);
      if (data[0] === "+") return void (parts += data.slice(1));
      const html = parts + data;
      parts = "";
      this.owner.receive(html);
    };
  }

  #closeSocket() {
    clearTimeout(this.#timers.idle);
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  async #startPolling() {
    this.#stopPolling();
    const { signal } = (this.#poll = new AbortController());
    try {
      const html = await this.owner.fetch(this.owner.liveUrl(), AbortSignal.any([signal, AbortSignal.timeout(IDLE_TIMEOUT_MS)]));
      if (signal.aborted) return;
      this.#report("polling");
      this.owner.receive(html);
      const pause = this.owner.pause();
      if (!signal.aborted) this.#setTimer("poll", pause, () => this.#startPolling());
    } catch {
      // Polling begins again when the next socket fails, and so backs off with it.
      if (signal.aborted) return;
      this.#poll = null;
      this.#report("offline");
    }
  }

  #stopPolling() {
    clearTimeout(this.#timers.poll);
    this.#poll?.abort();
    this.#poll = null;
  }
}
