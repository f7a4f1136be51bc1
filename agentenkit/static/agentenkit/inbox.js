// <agent-inbox>: the calls that wait for an approver.

const { LiveElement } = await import(document.querySelector("[data-ak-module=live]").href);

class AgentInbox extends LiveElement {
  #answering = new WeakMap();

  setUp() {
    this.on("request", ({ form }) => {
      this.find("answered").replaceChildren();
      this.#answering.set(form, (form.matches(".ak-selection") ? this.querySelector(".ak-select > :checked") : form)?.closest("article"));
    });
    this.on("response", ({ ok, form }) => {
      // Not the next card's button, where a second press of the key would approve it unread.
      const isFocusGone = document.activeElement.matches("body, .ak-selection *");
      if (ok && isFocusGone) this.#answering.get(form)?.focus({ preventScroll: true });
    });
  }

  // Not in the card, whose form goes away if someone else answered it first.
  errorPlace() {
    return super.errorPlace();
  }

  liveUrl() {
    const { liveUrl, version, shown, user = "" } = this.dataset;
    return this.url(liveUrl, { version, shown, user, language: this.lang });
  }

  handle(event) {
    if (event.type !== "ACCESS_LOST") return;
    this.disconnect();
    this.report("closed");
    this.showFailure({ kind: "logged_out" });
  }
}

customElements.get("agent-inbox") ?? customElements.define("agent-inbox", AgentInbox);

// Back or Forward may have been pressed before htmx listened.
await (await import(document.querySelector("[data-ak-module=requests]").href)).loaded;
const served = new URL(performance.getEntriesByType("navigation")[0]?.name ?? location.href, location.href);
if (served.pathname === location.pathname && served.search !== location.search) location.reload();
