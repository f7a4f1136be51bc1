// Keeps a socket open, and polls while none opens.

const FIRST_RETRY = 1000;
const LAST_RETRY = 30_000;
// The server says something at least every 25 seconds.
const SILENCE = 60_000;
const HANDSHAKE = 5000;
// A socket that closes sooner counts as one that did not open.
const STEADY = 5000;

export class Connection {
  #socket;
  #failures = 0;
  #timers = {};
  #poll;

  /**
   * `address()` gives the URL with the latest cursor, `fetch(url, signal)` polls it, and `pause()` says how long to
   * wait between polls. `receive(html)` hears each message, and `report(state)` each change of state.
   */
  constructor(owner) {
    this.owner = owner;
  }

  open() {
    this.close();
    this.#failures = 0;
    this.#report("connecting");
    this.#connect();
    addEventListener("online", this.#hurry);
  }

  close() {
    removeEventListener("online", this.#hurry);
    this.#drop();
    this.#stopPolling();
    clearTimeout(this.#timers.retry);
    this.state = "closed";
  }

  /** Something has just changed, and the server is there, so do not wait for the next turn. */
  nudge() {
    if (this.state === "polling") this.#startPolling();
    else if (this.state === "offline") this.open();
  }

  #hurry = () => this.state === "live" || this.open();

  #report(state) {
    if (state !== this.state) this.owner.report((this.state = state));
  }

  #after(name, milliseconds, work) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(work, milliseconds);
  }

  #connect() {
    const url = this.owner.address();
    if (this.state === "closed") return;
    url.protocol = url.protocol.replace("http", "ws");
    let openedAt;
    let parts = "";
    const lost = () => {
      this.#drop();
      if (Date.now() - openedAt > STEADY) this.#failures = 0;
      const pause = FIRST_RETRY * 2 ** this.#failures++ * (1 + Math.random() / 5);
      this.#after("retry", Math.min(pause, LAST_RETRY), () => this.#connect());
      if (this.state === "live") this.#report("offline");
      if ((!openedAt || this.#failures > 1) && !this.#poll) this.#startPolling();
    };
    try {
      this.#socket = new WebSocket(url);
    } catch {
      return lost();
    }
    this.#after("silence", HANDSHAKE, lost);
    // Whatever the close code: a page that may no longer follow its thread is told so in a message, and disconnects.
    this.#socket.onclose = lost;
    this.#socket.onopen = () => {
      openedAt = Date.now();
      this.#after("silence", SILENCE, lost);
      this.#stopPolling();
      this.#report("live");
    };
    this.#socket.onmessage = ({ data }) => {
      this.#after("silence", SILENCE, lost);
      if (data[0] === "?") return this.#socket.send(data);
      if (data[0] === "+") return void (parts += data.slice(1));
      const html = parts + data;
      parts = "";
      this.owner.receive(html);
    };
  }

  #drop() {
    clearTimeout(this.#timers.silence);
    if (!this.#socket) return;
    this.#socket.onopen = this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    this.#socket = null;
  }

  async #startPolling() {
    this.#stopPolling();
    const { signal } = (this.#poll = new AbortController());
    try {
      const html = await this.owner.fetch(this.owner.address(), AbortSignal.any([signal, AbortSignal.timeout(SILENCE)]));
      if (signal.aborted) return;
      this.#report("polling");
      this.owner.receive(html);
      const pause = this.owner.pause();
      if (!signal.aborted) this.#after("poll", pause, () => this.#startPolling());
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
