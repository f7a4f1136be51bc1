// What the page offers to its chats: the lists that its scripts register, after what its elements declare.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [elements, webmcp, { unshadowed }] = await Promise.all(["elements", "webmcp", "dom"].map(load));

const NAME = /^[A-Za-z_][\w-]{0,63}$/;
// Long enough for one swap's mutations to be seen together.
const DEBOUNCE_MS = 50;

const lists = { tools: [], context: [], renderers: [] };
// A tool's renderer stays when the tool goes, so that its old calls still show.
const remembered = new Map();
const warned = new Set();
let declared = { tools: [], context: [] };
let scheduled;

/** Dispatches "change". */
export const changes = new EventTarget();

function register(kind, first, validate) {
  const list = { items: [] };
  const replace = (given) => {
    const items = [...(given ?? [])];
    for (const item of items) {
      const problem = validate(item);
      if (problem) throw new TypeError(`agentenkit: ${problem}`);
      // Throws here, and not when a message is sent, for what is not JSON.
      JSON.stringify([item.parameters, item.value]);
    }
    list.items = items;
    if (kind === "tools") remember(items);
    if (!lists[kind].includes(list)) lists[kind].push(list);
    schedule();
  };
  const remove = () => {
    lists[kind] = lists[kind].filter((other) => other !== list);
    schedule();
  };
  replace(first);
  return { replace, remove };
}

function validateTool({ name, handler, render, parameters, timeout }) {
  if (typeof name !== "string" || !NAME.test(name)) return `"${name}" is no tool name: use up to 64 letters, digits, _ and -.`;
  if (typeof (handler ?? render) !== "function") return `The tool "${name}" needs a handler or a render function.`;
  if ((parameters?.type ?? "object") !== "object") return `The parameters of "${name}" must be the schema of an object.`;
  if (timeout !== undefined && !(timeout > 0 && timeout <= 86400)) return `The timeout of "${name}" must be seconds, up to a day.`;
}

/** The API for the host's scripts. */
export const page = {
  tools: (list) => register("tools", list, validateTool),
  context: (list) => register("context", list, ({ description }) => !description && "Context needs a description."),
  renderers: (list) =>
    register("renderers", list, ({ name, render }) => !(name && render) && "A renderer needs a name and a render function."),
};

const keyOf = ({ name, agent, chat }) => JSON.stringify([name, agent ?? "", chat ?? ""]);

function remember(tools) {
  for (const { name, agent, chat, render } of tools.filter((tool) => tool.render)) {
    remembered.set(keyOf({ name, agent, chat }), { name, agent, chat, render });
  }
}

function warnOnce(message) {
  if (!warned.has(message)) console.warn(`agentenkit: ${message}`);
  warned.add(message);
}

const all = (kind) => [...(declared[kind] ?? []), ...lists[kind].flatMap((list) => list.items)];
const isFor = (chat) => (item) => !item.chat || chat.closest(item.chat);

function activeTools(tools) {
  const found = new Map(tools.map((tool) => [keyOf({ name: tool.name, agent: tool.agent }), tool]));
  return [...found.values()].filter(({ available = true }) => available);
}

export const toolsFor = (chat) => activeTools(all("tools").filter(isFor(chat)));
export const contextFor = (chat) => all("context").filter(isFor(chat));

/** The last of the items that are meant for the call's agent, or else of those for any. */
function pick(items, name, agent) {
  const named = items.filter((item) => item.name === name);
  return named.findLast((item) => item.agent === agent) ?? named.findLast((item) => !item.agent);
}

export const toolFor = (chat, { name, agent }) => pick(toolsFor(chat), name, agent);

export function rendererFor(chat, { name, agent }) {
  const renderers = [...remembered.values(), ...all("renderers")].filter(isFor(chat));
  return (pick(renderers, name, agent) ?? pick(renderers, "*", agent))?.render;
}

function schedule() {
  scheduled ??= setTimeout(refresh, DEBOUNCE_MS);
}

/** Reads the page now. */
export function refresh() {
  clearTimeout(scheduled);
  scheduled = null;
  const isValid = (tool) => {
    const problem = validateTool(tool);
    if (problem) warnOnce(problem);
    return !problem;
  };
  declared = { tools: elements.tools().filter(isValid), context: elements.context() };
  remember(declared.tools);
  const tools = all("tools");
  for (const [{ name }, duplicate] of Map.groupBy(tools, keyOf).values()) {
    if (duplicate) warnOnce(`The tool "${name}" is registered twice. The last one wins.`);
  }
  if (document.modelContext) webmcp.mirror(activeTools(tools).filter((tool) => tool.webmcp));
  changes.dispatchEvent(new Event("change"));
}

new MutationObserver((records) => {
  // A node that has gone no longer tells where it was, but its parent has a record too.
  if (records.some(({ target }) => unshadowed(target).isConnected && elements.isHostContent(target))) schedule();
}).observe(document, { subtree: true, childList: true, characterData: true, attributeFilter: elements.ATTRIBUTES });
refresh();
