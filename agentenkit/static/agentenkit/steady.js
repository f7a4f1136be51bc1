// A click must reach what it was aimed at. So cards keep their place, and a button that has appeared or moved all the
// same takes no click until the person has had time to see it. base.css holds buttons on a page without JavaScript.

// Longer than a double click, and than it takes to notice a change and not press.
const HOLD = 1000;
const HELD = { pointerEvents: ["none", "none"], filter: ["opacity(0.45)", "opacity(0.45)"] };
const BUTTONS = `.ak-decisions button, [data-status="waiting"] .ak-rendered button, .ak-send, .ak-stop, .ak-status button,
  .ak-answer:nth-last-child(-n + 2) .ak-regenerate button`;

export class Steady {
  // Where each visible button, and each card's row of buttons, was last seen.
  #places = new Map();
  // The height of each card that can be answered, and the animation that keeps it for one that no longer can.
  #heights = new Map();
  #kept = new Map();
  #holds = new WeakMap();

  /** Make it after anything else that scrolls on a resize, so that it measures last. */
  constructor(root) {
    this.root = root;
    this.#measure();
    // Whoever came from this page's own link may be in the middle of a double click.
    if (root.hasAttribute("data-hold")) this.#places.clear();
    this.observer = new ResizeObserver(() => this.check());
    for (const part of [root, ...root.querySelectorAll("[data-ak]")]) this.observer.observe(part);
    root.addEventListener("click", (event) => this.#click(event), true);
    root.addEventListener("toggle", () => this.check(), true);
  }

  get hasCards() {
    return this.#heights.size > 0;
  }

  /** The person scrolled, and knows where things are now. */
  scrolled = () => {
    for (const element of this.#places.keys()) this.#places.set(element, element.getBoundingClientRect());
  };

  /** Call after changing the DOM. It forces no layout. */
  changed() {
    for (const [card, height] of this.#heights) {
      if (card.querySelector(".ak-decisions") || this.#kept.has(card)) continue;
      // As an animation, since a morph would remove a style attribute.
      this.#kept.set(card, card.animate({ minHeight: [`${height}px`, `${height}px`] }, { fill: "forwards" }));
    }
    for (const [card, animation] of this.#kept) {
      // A conversation closes its gaps once no other card could slide into them.
      const isNeeded = card.matches(".ak-request") || this.root.querySelector(".ak-decisions");
      if (card.isConnected && isNeeded) continue;
      animation.cancel();
      this.#kept.delete(card);
      this.#heights.delete(card);
    }
    // The observer then reports after the next layout, even if no size has changed.
    this.observer.unobserve(this.root);
    this.observer.observe(this.root);
  }

  /** Scrolls the card under the pointer back to where it was, and holds each button that is in a new place. */
  check({ anchor = true } = {}) {
    const before = this.#places;
    const aimed = anchor && this.root.querySelector(".ak-decisions:hover");
    const shift = before.has(aimed) ? aimed.getBoundingClientRect().top - before.get(aimed).top : 0;
    if (shift) (this.root.find("scroller") ?? window).scrollBy({ top: shift, behavior: "instant" });
    this.#measure();
    for (const [element, { x, y }] of this.#places) {
      const old = before.get(element);
      const isStill = old && Math.hypot(x - old.x, y - old.y) < 2;
      if (isStill || !element.matches("button")) continue;
      this.#holds.get(element)?.cancel();
      this.#holds.set(element, element.animate(HELD, HOLD));
    }
  }

  #measure() {
    this.#places = new Map();
    this.#heights = new Map();
    for (const element of this.root.querySelectorAll(`${BUTTONS}, .ak-decisions`)) {
      if (element.checkVisibility({ visibilityProperty: true })) this.#places.set(element, element.getBoundingClientRect());
      const card = element.matches(".ak-decisions") && element.closest(".ak-card, .ak-request");
      if (card) this.#heights.set(card, card.getBoundingClientRect().height);
    }
  }

  // For a button that came since the last frame. A key, whose `detail` is 0, goes to the focus, which no update moves.
  #click(event) {
    const button = event.detail && event.target.closest(BUTTONS);
    if (!button || (this.#places.has(button) && this.#holds.get(button)?.playState !== "running")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }
}
