customElements.whenDefined("agent-chat").then(({ page }) => {
  page.tools([{ name: "heading", description: "Read the heading.", handler: () => document.querySelector("h1").textContent }]);
});
