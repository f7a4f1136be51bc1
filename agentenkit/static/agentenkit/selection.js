// The cards that are ticked to be decided together. Without JavaScript, each is ticked by hand.

const { closest, isEdited } = await import(document.querySelector("[data-ak-module=dom]").href);

// A card has been seen once its first and its last line have each stayed in view for this long.
const SEEN_MS = 500;
const endsOf = (box) => [box.closest(".ak-waiting").firstElementChild, box];

// Deciding it with others would pass over the edit.
function isBeingEdited(box) {
  const editor = box.closest(".ak-waiting").querySelector(".ak-editor");
  return Boolean(editor) && (editor.open || [...editor.querySelectorAll("input, select, textarea")].some(isEdited));
}

export class Selection {
  #seen = new WeakSet();
  #observed = new Set();
  #timers = new WeakMap();
  #observer = new IntersectionObserver((entries) => entries.forEach((each) => this.#crossed(each)));

  constructor(root) {
    this.root = root;
    root.on("painted", () => this.#update());
    for (const name of ["input", "toggle"]) root.addEventListener(name, () => this.#update(), true);
    root.addEventListener("change", ({ target }) => closest(target, ".ak-select") && this.#changed());
    root.addEventListener("click", ({ target }) => closest(target, "[data-ak-select-seen]") && this.#selectSeen());
    this.#update();
  }

  // A chat has it beside its status, which spares each paint a search of the whole conversation.
  get #form() {
    return (this.root.find("status") ?? this.root).querySelector(".ak-selection");
  }

  get #boxes() {
    return [...(this.#form?.elements ?? [])].filter((each) => each.name === "selected");
  }

  #crossed({ target, isIntersecting }) {
    clearTimeout(this.#timers.get(target));
    if (isIntersecting) this.#timers.set(target, setTimeout(() => this.#seen.add(target), SEEN_MS));
  }

  #selectSeen() {
    for (const box of this.#boxes) box.checked ||= endsOf(box).every((end) => this.#seen.has(end));
    this.#changed();
  }

  #changed() {
    this.#update();
    // The form's buttons may just have appeared under the pointer.
    if (this.#form) this.root.clickGuard.check();
  }

  #update() {
    const boxes = this.#boxes;
    const ends = new Set(boxes.flatMap(endsOf));
    for (const end of this.#observed) if (!ends.has(end)) this.#observer.unobserve(end);
    for (const end of ends) this.#observer.observe(end);
    this.#observed = ends;
    for (const box of boxes) {
      box.disabled = isBeingEdited(box);
      box.checked &&= !box.disabled;
    }
    const count = this.#form?.querySelector(".ak-count");
    if (count) count.textContent = boxes.filter((box) => box.checked).length;
  }
}
