// Registers tools with the browser's WebMCP API, for the browser's own agent.

// By name: the tool as it is now, its description as it was registered, and the controller that unregisters it.
const registered = new Map();

export function mirror(tools) {
  // One that waits in its renderer has no place to do so outside a chat.
  const wanted = new Map(tools.filter((tool) => tool.handler).map((tool) => [tool.name, tool]));
  for (const [name, entry] of registered) {
    const tool = wanted.get(name);
    if (tool && JSON.stringify(describe(tool)) === entry.described) {
      entry.tool = tool;
    } else {
      entry.controller.abort();
      registered.delete(name);
    }
  }
  for (const tool of wanted.values()) if (!registered.has(tool.name)) register(tool);
}

const describe = ({ name, description, parameters }) => ({ name, description: description || name, inputSchema: parameters });

async function register(tool) {
  const entry = { tool, described: JSON.stringify(describe(tool)), controller: new AbortController() };
  registered.set(tool.name, entry);
  const execute = async (values, { signal = new AbortController().signal } = {}) => {
    const { name, confirm, handler } = entry.tool;
    // There is no card to ask on.
    if (confirm && !window.confirm(`${name}\n${JSON.stringify(values, null, 2)}`)) return { status: "rejected" };
    return (await handler(values, { signal })) ?? null;
  };
  try {
    await document.modelContext.registerTool({ ...describe(tool), execute }, { signal: entry.controller.signal });
  } catch (error) {
    if (!entry.controller.signal.aborted) console.warn(`agentenkit: WebMCP refused the tool "${tool.name}".`, error);
  }
}
