// <agent-memories>: loads htmx and shows the errors of its requests. It opens no socket.

const { LiveElement } = await import(document.querySelector("[data-ak-module=live]").href);

class AgentMemories extends LiveElement {
  setUp() {
    this.on("load", () => this.showError(""));
  }

  connect() {}
}

customElements.get("agent-memories") ?? customElements.define("agent-memories", AgentMemories);
