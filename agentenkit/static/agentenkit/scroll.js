// The scroll position. It follows new text while it is at the bottom, and is kept when earlier messages load.

const { closest } = await import(document.querySelector("[data-ak-module=dom]").href);

const NEAR_BOTTOM = 24;

export class Scroll {
  #following = true;
  #top = 0;

  constructor(chat) {
    this.chat = chat;
    this.scroller = chat.find("scroller");
    const observer = new ResizeObserver(() => this.updateScroll());
    observer.observe(this.scroller);
    observer.observe(this.scroller.firstElementChild);
    this.scroller.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    // Stop following when the user selects or expands something.
    this.scroller.addEventListener("selectstart", () => (this.#following = false));
    this.scroller.addEventListener("click", ({ target }) => {
      if (closest(target, "summary")) this.#following = false;
      else if (getSelection().isCollapsed && this.#distance < NEAR_BOTTOM) this.#following = true;
    });
    chat.on("open", () => this.#follow());
    // After an answer to one of several cards, stay with the others.
    chat.on("request", ({ action }) => {
      if (["state", "feedback"].includes(action)) return;
      if (action !== "respond" || chat.querySelectorAll(".ak-decisions").length < 2) this.#follow();
    });
    chat.onClick("[data-ak=latest]", () => (this.#follow(), this.scroller.focus()));
    chat.on("load", ({ name, element, ok, swapped }) => name === "older" && ok && this.#keepPosition(element, swapped));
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
    this.updateScroll();
    this.chat.clickGuard.check({ anchor: false });
  }

  updateScroll() {
    if (this.#following) this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#scrolled();
  }

  async #keepPosition(link, swapped) {
    const first = link.nextElementSibling;
    const { top } = first.getBoundingClientRect();
    this.#following = false;
    this.scroller.focus({ preventScroll: true });
    await swapped;
    this.scroller.scrollTop += first.getBoundingClientRect().top - top;
  }
}
