// <agent-inbox>: the calls that wait for an approver.

const { LiveElement } = await import(document.querySelector("[data-ak-module=live]").href);

class AgentInbox extends LiveElement {
  setUp() {
    this.on("request", () => this.find("answered").replaceChildren());
    this.on("response", ({ ok, form }) => {
      if (!ok) return;
      form.closest("article")?.remove();
      // Not the next card's button, where a second press of the key would approve it unread.
      if (document.activeElement === document.body) this.find("answered").focus({ preventScroll: true });
    });
    // Likewise, the next card may have moved under the second half of a double click.
    this.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
  }

  // Not in the card, which goes away if someone else answered it first.
  showError(message) {
    super.showError(message);
  }

  address() {
    return this.url(this.dataset.liveUrl, { version: this.dataset.version, language: this.lang });
  }

  handle(event, apply) {
    apply();
    if (event.type !== "ACCESS_LOST") return;
    this.disconnect();
    this.report("closed");
    this.showError(this.string("expired"));
  }
}

customElements.get("agent-inbox") ?? customElements.define("agent-inbox", AgentInbox);
