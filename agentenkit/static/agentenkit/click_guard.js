// Keeps a click from landing on the wrong button. Cards keep their position, and a button that appears or moves
// ignores clicks for a second. base.css does the latter on a page without JavaScript.

const { closest } = await import(document.querySelector("[data-ak-module=dom]").href);

// Longer than a double click, and than it takes to notice a change and not press.
const HOLD_MS = 1000;
const HOLD_KEYFRAMES = { pointerEvents: ["none", "none"], filter: ["opacity(0.45)", "opacity(0.45)"] };
const BUTTONS = `.ak-decisions button, [data-status="waiting"] .ak-rendered button, .ak-send, .ak-stop, .ak-status button,
  .ak-selection button, .ak-answer:nth-last-child(-n + 2) .ak-regenerate button,
  .ak-queue:has(> * + *) button`;
// When the queue changes, the next message takes the place of the one that was removed, stopped or answered. A queue's
// only button is not held when it just moves, since it does so with each line of an answer.
const QUEUE_BUTTONS = ".ak-stop, .ak-queue button";

export class ClickGuard {
  // Where each visible button, and each card's row of buttons, was last seen.
  #rects = new Map();
  // The height of each card that can be answered, and the animation that keeps it for one that no longer can.
  #heights = new Map();
  #heightLocks = new Map();
  #holds = new WeakMap();
  #queued = [];

  /** Make it after anything else that scrolls on a resize, so that it measures last. */
  constructor(root) {
    this.root = root;
    this.#measure();
    this.#holdIfQueueAdvanced();
    // After a click on this page's own link, the second half of a double click may follow.
    if (root.hasAttribute("data-hold")) this.#rects.clear();
    this.observer = new ResizeObserver(() => this.check());
    for (const part of [root, ...root.querySelectorAll("[data-ak]")]) this.observer.observe(part);
    root.addEventListener("click", (event) => this.#click(event), true);
    root.addEventListener("pointerleave", () => this.#heightLocks.size && this.changed());
    root.addEventListener("toggle", () => this.check(), true);
  }

  get hasCards() {
    return this.#heights.size > 0;
  }

  /** Scrolling does not count as moving. */
  scrolled = () => {
    for (const element of this.#rects.keys()) this.#rects.set(element, element.getBoundingClientRect());
  };

  /** Call after changing the DOM. It forces no layout. */
  changed() {
    this.#holdIfQueueAdvanced();
    for (const [card, height] of this.#heights) {
      if (card.querySelector(".ak-decisions, .ak-selection") || this.#heightLocks.has(card)) continue;
      // As an animation, since a morph would remove a style attribute.
      this.#heightLocks.set(card, card.animate({ minHeight: [`${height}px`, `${height}px`] }, { fill: "forwards" }));
    }
    for (const [card, animation] of this.#heightLocks) {
      if (card.isConnected && this.#keepsHeight(card)) continue;
      animation.cancel();
      this.#heightLocks.delete(card);
      this.#heights.delete(card);
    }
    // The observer then reports after the next layout, even if no size has changed.
    this.observer.unobserve(this.root);
    this.observer.observe(this.root);
  }

  /** Scrolls the card under the pointer back to where it was, and holds each button that is in a new place. */
  check({ anchor = true } = {}) {
    const before = this.#rects;
    const hovered = anchor && this.root.querySelector(".ak-decisions:hover");
    const shift = before.has(hovered) ? hovered.getBoundingClientRect().top - before.get(hovered).top : 0;
    if (shift) (this.root.find("scroller") ?? window).scrollBy({ top: shift, behavior: "instant" });
    this.#measure();
    for (const [element, { x, y }] of this.#rects) {
      const old = before.get(element);
      const isStill = old && Math.hypot(x - old.x, y - old.y) < 2;
      if (!isStill && element.matches("button")) this.#hold(element);
    }
  }

  #hold(button) {
    this.#holds.get(button)?.cancel();
    this.#holds.set(button, button.animate(HOLD_KEYFRAMES, HOLD_MS));
  }

  #holdIfQueueAdvanced() {
    const before = this.#queued;
    this.#queued = [...this.root.querySelectorAll(".ak-queue [data-queued]")].map((each) => each.id);
    if (before.some((id) => !this.#queued.includes(id))) this.#holdQueue();
  }

  #holdQueue() {
    this.root.querySelectorAll(QUEUE_BUTTONS).forEach((each) => this.#hold(each));
  }

  // A conversation closes its gaps once no other card could slide into them, and the inbox once the mouse has left it.
  #keepsHeight(card) {
    if (!card.matches(".ak-request")) return this.root.querySelector(".ak-decisions");
    if (matchMedia("(hover: hover)").matches && this.root.matches(":hover")) return true;
    // Nothing tells where a finger is about to land.
    return matchMedia("(any-pointer: coarse)").matches && this.root.querySelector(".ak-decisions, nav");
  }

  #measure() {
    this.#rects = new Map();
    this.#heights = new Map();
    for (const element of this.root.querySelectorAll(`${BUTTONS}, .ak-decisions`)) {
      if (element.checkVisibility({ visibilityProperty: true })) this.#rects.set(element, element.getBoundingClientRect());
      const card = element.matches(".ak-decisions") && element.closest(".ak-card, .ak-request");
      if (card) this.#heights.set(card, card.getBoundingClientRect().height);
    }
    // It loses its buttons when one card is left, which would then move down in a chat that is scrolled to its end.
    const status = this.root.querySelector(".ak-status:has(.ak-selection)");
    if (status) this.#heights.set(status, status.getBoundingClientRect().height);
  }

  // Also blocks a button that appeared since the last frame. A key press has `detail` 0, and is never blocked.
  #click(event) {
    const button = event.detail && closest(event.target, BUTTONS);
    if (button && (!this.#rects.has(button) || this.#holds.get(button)?.playState === "running")) {
      event.preventDefault();
      event.stopImmediatePropagation();
    } else if (event.detail && this.root.querySelector(".ak-queue") && closest(event.target, QUEUE_BUTTONS)) {
      this.#holdQueue();
    }
  }
}
