// Applies the server's fragments, leaving alone what the user has typed, selected, focused or expanded.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ Idiomorph }, { closest, isEdited }] = await Promise.all(["idiomorph", "dom"].map(load));

const CODE_BREAK = "ak-seam";
// This many characters of streaming code may follow the last break.
const CODE_BREAK_CHARS = 2000;

// Once someone has opened or closed a <details>, the server no longer does.
const toggled = new WeakSet();
document.addEventListener("click", (event) => {
  const details = closest(event.target, "summary")?.parentElement;
  if (details) toggled.add(details);
});

// Assigning a text node's value would drop a selection inside it.
function setText(node, text) {
  const { data } = node;
  if (data === text) return;
  let same = 0;
  while (same < data.length && data[same] === text[same]) same++;
  node.replaceData(same, data.length - same, text.slice(same));
}

// Makes a parent's children, from `old` on, equal to those of `fresh`. It is for Markdown, which has no ids or fields
// but may have thousands of siblings, where Idiomorph takes quadratic time.
function syncChildren(parent, old, fresh) {
  for (const node of [...fresh.childNodes]) {
    if (old?.nodeName !== node.nodeName) {
      parent.insertBefore(node, old);
      continue;
    }
    const next = old.nextSibling;
    if (old instanceof CharacterData) setText(old, node.data);
    else if (!old.isEqualNode(node)) syncElement(old, node);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function syncElement(old, fresh) {
  if (old.cloneNode().isEqualNode(fresh.cloneNode())) syncChildren(old, old.firstChild, fresh);
  else old.replaceWith(fresh);
}

// Idiomorph may pair any two elements of one tag, so check that these two are the same element.
const isKept = (old, fresh) =>
  fresh.hasAttribute?.("data-ak-keep") && (fresh.id ? old.id === fresh.id : old.hasAttribute("data-ak-keep"));

function beforeNodeMorphed(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) setText(old, fresh.data);
  else if (old.matches?.(".ak-prose") && fresh.matches(".ak-prose")) syncChildren(old, old.firstChild, fresh);
  else return !(isKept(old, fresh) || old.isEqualNode(fresh));
  return false;
}

function morph(old, fresh, morphStyle = "outerHTML") {
  // Decided first: Idiomorph changes a field's default and its value in turn, and between the two it looks edited.
  const edited = new Set([...old.querySelectorAll("input, select, textarea")].filter(isEdited));
  const beforeAttributeUpdated = (name, element) => {
    if (name === "open") return !toggled.has(element);
    return !(["value", "checked", "selected"].includes(name) && edited.has(element.closest("select") ?? element));
  };
  return Idiomorph.morph(old, fresh, { morphStyle, callbacks: { beforeNodeMorphed, beforeAttributeUpdated } });
}

const withId = (parent, id) => (id ? parent.querySelector(`:scope > #${CSS.escape(id)}`) : null);

// From the end, where a streaming entry's marks are.
function* marksIn(entry) {
  const walker = document.createTreeWalker(entry, NodeFilter.SHOW_COMMENT);
  for (let mark = walker.lastChild(); mark; mark = walker.previousNode()) yield mark;
}

function findMark(entry, name) {
  for (const mark of marksIn(entry)) if (mark.data === name) return mark;
}

// A browser lays out all lines of a block again when one is added. An empty block limits that to the lines after it.
function addCodeBreak(mark) {
  if (!mark.parentNode.matches("pre > code") || !mark.previousSibling?.textContent.endsWith("\n")) return;
  let open = 0;
  for (let node = mark; node && node.className !== CODE_BREAK; node = node.previousSibling) open += node.textContent.length;
  if (open > CODE_BREAK_CHARS) mark.before(Object.assign(document.createElement("span"), { className: CODE_BREAK }));
}

// Without what streaming left in it, most of an entry equals the stored one, and is left alone.
function removeMarks(entry) {
  for (const node of [...marksIn(entry), ...entry.querySelectorAll(`.${CODE_BREAK}`)]) node.remove();
  entry.normalize();
}

// A swap that brings elements returns those that it added or changed.
const SWAPS = {
  innerHTML: (target, content) => (morph(target, [...content.childNodes], "innerHTML"), [target]),
  delete: (target) => target.remove(),
  collapse: (target) => void (toggled.has(target) || target.removeAttribute("open")),
  expand: (target) => void (toggled.add(target), target.setAttribute("open", "")),

  // Each element replaces the child with its id. A new one goes last, but before what still streams.
  upsert: (target, content) =>
    [...content.children].flatMap((fresh) => {
      const old = withId(target, fresh.id);
      if (old?.matches("[data-streaming]")) removeMarks(old);
      if (old) return morph(old, fresh);
      const streaming = fresh.matches("[data-streaming]") ? null : target.querySelector(":scope > [data-streaming]");
      return [target.insertBefore(fresh, streaming)];
    }),

  // As `upsert`, but each element also moves to the top.
  upsertFirst: (target, content) =>
    [...content.children].reverse().map((fresh) => {
      const old = withId(target, fresh.id);
      const focused = old?.contains(document.activeElement) && document.activeElement;
      const [element] = old ? morph(old, fresh) : [fresh];
      if (element !== target.firstElementChild) target.prepend(element);
      if (focused) focused.focus({ preventScroll: true });
      return element;
    }),

  // Replaces what follows a mark in a streaming entry. The content brings the next mark.
  stream(target, content, { mark: name }) {
    const mark = findMark(target, name);
    if (!mark) return;
    syncChildren(mark.parentNode, mark.nextSibling, content);
    addCodeBreak(mark);
    mark.remove();
  },
};

export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** Applies parsed fragments inside `root`. `handle(event, apply)` gets each event, and decides whether to apply it. */
export function apply(root, fragments, handle = (event, apply) => apply()) {
  for (const template of [...fragments.children]) {
    const { akSwap = template.getAttribute("hx-swap-oob"), event } = template.dataset;
    const [, how, selector] = akSwap?.match(/^(\w+):(.*)$/s) ?? [];
    const swap = () => {
      const target = root.querySelector(selector);
      if (!target) return;
      const changed = SWAPS[how](target, document.adoptNode(template.content), template.dataset);
      changed?.forEach((element) => window.htmx?.process(element));
    };
    if (event) handle(JSON.parse(event), () => apply(root, template.content));
    else if (!how) Object.assign(root.dataset, template.dataset);
    else if (how === "stream") handle({ type: "TEXT_DELTA", entryId: selector.slice("#ak-".length) }, swap);
    else swap();
  }
}
