// Reading: following the text, earlier messages, the timer, copying, and what screen readers are told.

const NEAR_BOTTOM = 24;
const COPIED = 1500;
const ANNOUNCED = 5000;
const MINUTE = 60_000;

export class Reader {
  #following = true;
  #top = 0;
  #phase;
  // How far the server's clock is ahead of this one, and the reading that said so.
  #clock = {};
  #timer;
  #inSeconds;

  constructor(chat) {
    this.chat = chat;
    this.scroller = chat.find("scroller");
    this.#phase = chat.phase;
    this.#inSeconds = new Intl.NumberFormat(chat.lang, { style: "unit", unit: "second", maximumFractionDigits: 1 });
    const observer = new ResizeObserver(() => this.#settle());
    observer.observe(this.scroller);
    observer.observe(this.scroller.firstElementChild);
    this.scroller.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    // Whoever selects or unfolds something wants it to stay where it is.
    this.scroller.addEventListener("selectstart", () => (this.#following = false));
    this.scroller.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false;
      else if (getSelection().isCollapsed && this.#distance < NEAR_BOTTOM) this.#following = true;
    });
    for (const name of ["request", "open"]) chat.addEventListener(`agentenkit:${name}`, () => this.#follow());
    chat.addEventListener("agentenkit:painted", () => this.#painted());
    chat.addEventListener("agentenkit:handled", ({ detail }) => this.#heard(detail));
    chat.onClick("[data-ak=latest]", () => (this.#follow(), this.scroller.focus()));
    chat.onClick("[data-ak-older]", (link) => this.#older(link));
    chat.onClick("[data-ak-copy]", (button) => this.#copy(button));
    this.#tick();
  }

  get #distance() {
    return this.scroller.scrollHeight - this.scroller.clientHeight - this.scroller.scrollTop;
  }

  #scrolled() {
    const top = this.scroller.scrollTop;
    // The view also moves up when the content shrinks, but then it stays at the very bottom.
    if (top < this.#top && this.#distance > 1) this.#following = false;
    else if (top > this.#top && this.#distance < NEAR_BOTTOM) this.#following = true;
    this.#top = top;
    this.chat.find("latest").toggleAttribute("hidden", this.#following || this.#distance < NEAR_BOTTOM);
  }

  #follow() {
    this.#following = true;
    this.#settle();
  }

  #settle() {
    if (this.#following) this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#scrolled();
  }

  async #older(link) {
    const { chat, scroller } = this;
    try {
      const html = await chat.fetch(chat.url(chat.dataset.olderUrl, { thread: chat.threadId, before: link.dataset.akOlder }));
      if (!link.isConnected) return;
      const first = link.nextElementSibling;
      const { top } = first.getBoundingClientRect();
      this.#following = false;
      scroller.focus({ preventScroll: true });
      chat.paint(html);
      scroller.scrollTop += first.getBoundingClientRect().top - top;
    } catch (error) {
      chat.showError(error.message);
    }
  }

  #painted() {
    this.#tick();
    const { phase } = this.chat;
    if (phase !== this.#phase && ["waiting", "failed", "stopped", "no_worker"].includes(phase)) {
      const said = this.chat.find("status").querySelectorAll(".ak-phase, .ak-detail");
      this.#announce(Array.from(said, (part) => part.textContent).join(". "));
    }
    this.#phase = phase;
  }

  #tick() {
    clearTimeout(this.#timer);
    const timer = this.chat.find("status").querySelector("[data-started]");
    if (!timer) return;
    const { started, ended, now } = timer.dataset;
    if (now !== this.#clock.now) this.#clock = { now, ahead: now - Date.now() };
    const elapsed = Math.max((ended || Date.now() + this.#clock.ahead) - started, 0);
    const text = ended && elapsed < MINUTE ? this.#inSeconds.format(elapsed / 1000) : onClock(elapsed);
    if (timer.textContent !== text) timer.textContent = text;
    if (!ended && this.chat.isConnected) this.#timer = setTimeout(() => this.#tick(), 1000 - (elapsed % 1000));
  }

  #heard({ type, role, entryId }) {
    if (type !== "MESSAGE_APPENDED" || role === "user") return;
    const entry = entryId && this.chat.find("log").querySelector(`:scope > #ak-${entryId}:not(details)`);
    // Reading its text forces a layout, which would double that of the frame that paints it.
    if (entry) setTimeout(() => entry.isConnected && this.#announce(textOf(entry.querySelector("[data-ak-text]") ?? entry)));
  }

  #announce(text) {
    const line = Object.assign(document.createElement("p"), { textContent: text });
    this.chat.find("announcer").append(line);
    // Left there, it would be met a second time by someone who reads through the page.
    setTimeout(() => line.remove(), ANNOUNCED);
  }

  async #copy(button) {
    const source = button.closest("[data-ak-copyable]").querySelector(button.dataset.akCopy);
    try {
      await navigator.clipboard.writeText(source.matches("pre") ? source.textContent.replace(/\n$/, "") : textOf(source));
    } catch {
      return this.chat.showError(this.chat.string("notCopied"));
    }
    this.#announce(this.chat.string("copied"));
    button.setAttribute("data-copied", "");
    setTimeout(() => button.removeAttribute("data-copied"), COPIED);
  }
}

// As it reads, without the bars above its code blocks.
function textOf(element) {
  const bars = element.querySelectorAll(".ak-code-bar");
  bars.forEach((bar) => (bar.hidden = true));
  // Out of view, it may have no layout to read.
  const text = (element.innerText || element.textContent).trim();
  bars.forEach((bar) => (bar.hidden = false));
  return text;
}

function onClock(milliseconds) {
  const minutes = Math.floor(milliseconds / MINUTE);
  const pad = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${pad(minutes)}`}:${pad(milliseconds / 1000)}`;
}
