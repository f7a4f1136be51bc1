// The conversation as plain text: what screen readers are told, and what is copied.

const COPIED_MS = 1500;
const AWAY_MS = 3000;
const ANNOUNCED_MS = 5000;

export class Announcer {
  #phase;

  constructor(chat) {
    this.chat = chat;
    this.#phase = chat.phase;
    chat.on("painted", () => this.#painted());
    // Only if it lasts: a socket that was cut is back within a second or two.
    chat.on("connection", ({ state }) => state === "offline" && setTimeout(() => this.#announce(() => chat.find("away")?.textContent), AWAY_MS));
    chat.on("handled", (event) => this.#onEvent(event));
    chat.onClick("[data-ak-copy]", (button) => this.#copy(button));
  }

  #painted() {
    const { phase } = this.chat;
    if (phase !== this.#phase && ["waiting", "failed", "stopped", "no_worker"].includes(phase)) {
      const parts = this.chat.find("status").querySelectorAll(".ak-phase, .ak-detail");
      const text = Array.from(parts, (part) => part.textContent).join(". ");
      this.#announce(() => text);
    }
    this.#phase = phase;
  }

  #onEvent({ type, role, entryId }) {
    if (type !== "MESSAGE_APPENDED" || role === "user") return;
    const entry = entryId && this.chat.find("log").querySelector(`:scope > #ak-${entryId}:not(details)`);
    if (entry) this.#announce(() => entry.isConnected && textOf(entry.querySelector("[data-ak-text]") ?? entry));
  }

  // In a task of its own, since to read an answer's text takes a layout.
  #announce(read) {
    setTimeout(() => {
      const textContent = read();
      if (!textContent) return;
      const line = Object.assign(document.createElement("p"), { textContent });
      this.chat.find("announcer").append(line);
      // Otherwise a screen reader would read it again when going through the page.
      setTimeout(() => line.remove(), ANNOUNCED_MS);
    });
  }

  async #copy(button) {
    const source = button.closest("[data-ak-copyable]").querySelector(button.dataset.akCopy);
    try {
      await navigator.clipboard.writeText(source.matches("pre") ? source.textContent.replace(/\n$/, "") : textOf(source));
    } catch {
      return this.chat.showError(this.chat.string("notCopied"));
    }
    this.#announce(() => this.chat.string("copied"));
    button.setAttribute("data-copied", "");
    setTimeout(() => button.removeAttribute("data-copied"), COPIED_MS);
  }
}

// The visible text, without the bars above its code blocks, and with each formula as its TeX.
function textOf(element) {
  const bars = element.querySelectorAll(".ak-code-bar");
  bars.forEach((bar) => (bar.hidden = true));
  // As text, a typeset x² would read "x2".
  const formulas = Array.from(element.querySelectorAll("math"), (math) => {
    const tex = math.querySelector("annotation").textContent;
    return [math, new Text(math.hasAttribute("display") ? `$$${tex}$$` : `$${tex}$`)];
  });
  formulas.forEach(([math, tex]) => math.replaceWith(tex));
  // Out of view, it may have no layout to read.
  const text = (element.innerText || element.textContent).trim();
  bars.forEach((bar) => (bar.hidden = false));
  formulas.forEach(([math, tex]) => tex.replaceWith(math));
  return text;
}
