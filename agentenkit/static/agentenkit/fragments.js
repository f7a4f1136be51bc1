// Applies the server's fragments, leaving alone what the reader has typed, selected, focused or unfolded.

const { Idiomorph } = await import(document.querySelector("[data-ak-module=idiomorph]").href);

// Once someone has opened or closed a <details>, the server no longer does.
const toggled = new WeakSet();
document.addEventListener("click", (event) => {
  const details = event.target.closest?.("summary")?.parentElement;
  if (details) toggled.add(details);
});

function isEdited(control) {
  if (control.matches("option")) return [...control.closest("select, datalist").options].some(isPicked);
  if (control.matches("[type=checkbox], [type=radio]")) {
    const group = [...(control.form?.elements ?? [control])].filter((other) => other.name === control.name);
    return group.some((other) => other.checked !== other.defaultChecked);
  }
  return control.matches("input, textarea") && control.value !== control.defaultValue;
}

const isPicked = (option) => option.selected && !option.defaultSelected;

// Assigning a text node's value would drop a selection inside it.
function retext(node, text) {
  let same = 0;
  while (same < node.length && node.data[same] === text[same]) same++;
  if (same < node.length || same < text.length) node.replaceData(same, node.length - same, text.slice(same));
}

// Makes a parent's children, from `old` on, equal to those of `fresh`. It is for Markdown, which has no ids or fields
// but may have thousands of siblings, where Idiomorph takes quadratic time.
function align(parent, old, fresh) {
  for (const node of [...fresh.childNodes]) {
    if (old?.nodeName !== node.nodeName) {
      parent.insertBefore(node, old);
      continue;
    }
    const next = old.nextSibling;
    if (old instanceof CharacterData) retext(old, node.data);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (!old.isEqualNode(node)) align(old, old.firstChild, node);
    old = next;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

// Idiomorph may pair any two elements of one tag, so the old one must be the one that is meant.
const isKept = (old, fresh) =>
  fresh.hasAttribute?.("data-ak-keep") && (fresh.id ? old.id === fresh.id : old.hasAttribute("data-ak-keep"));

const callbacks = {
  beforeNodeMorphed(old, fresh) {
    if (old.nodeType === Node.TEXT_NODE) retext(old, fresh.data);
    else if (old.matches?.(".ak-prose") && fresh.matches(".ak-prose")) align(old, old.firstChild, fresh);
    else return !(isKept(old, fresh) || old.isEqualNode(fresh));
    return false;
  },
  beforeAttributeUpdated(name, element) {
    if (name === "open") return !toggled.has(element);
    return !(["value", "checked", "selected"].includes(name) && isEdited(element));
  },
};

const morph = (old, fresh, morphStyle = "outerHTML") => Idiomorph.morph(old, fresh, { morphStyle, callbacks });

const withId = (parent, id) => (id ? parent.querySelector(`:scope > #${CSS.escape(id)}`) : null);

function marksIn(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_COMMENT);
  const marks = [];
  while (walker.nextNode()) marks.push(walker.currentNode);
  return marks;
}

const SWAPS = {
  inner: (target, content) => morph(target, [...content.childNodes], "innerHTML"),
  outer: (target, content) => target.replaceWith(content),
  remove: (target) => target.remove(),
  fold: (target) => toggled.has(target) || target.removeAttribute("open"),

  // Each element replaces the child with its id. A new one goes last, but before what still streams.
  put(target, content) {
    for (const fresh of [...content.children]) {
      const old = withId(target, fresh.id);
      if (old) {
        if (old.matches("[data-streaming]")) marksIn(old).forEach((mark) => mark.remove());
        old.normalize();
        morph(old, fresh);
      } else {
        const streaming = fresh.matches("[data-streaming]") ? null : target.querySelector(":scope > [data-streaming]");
        target.insertBefore(fresh, streaming);
      }
    }
  },

  // As `put`, but each element also moves to the top.
  first(target, content) {
    for (const fresh of [...content.children].reverse()) {
      const old = withId(target, fresh.id);
      const focused = old?.contains(document.activeElement) && document.activeElement;
      if (old) morph(old, fresh);
      if (old !== target.firstElementChild || !old) target.prepend(old ?? fresh);
      if (focused) focused.focus({ preventScroll: true });
    }
  },

  // Replaces what follows a mark in a streaming entry. The content brings the next mark.
  grow(target, content, { mark: name }) {
    const mark = marksIn(target).findLast((comment) => comment.data === name);
    if (!mark) return;
    align(mark.parentNode, mark.nextSibling, content);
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
    const [, how, selector] = template.getAttribute("hx-swap-oob").match(/^(\w+):?(.*)$/s);
    const swap = () => {
      const target = root.querySelector(selector);
      if (!target) return;
      const forms = template.content.querySelector("*:is(form, [hx-get], [hx-post], [hx-trigger])");
      const parent = how === "outer" ? target.parentElement : target;
      SWAPS[how](target, document.adoptNode(template.content), template.dataset);
      if (forms) window.htmx?.process(parent);
    };
    if (how === "data") Object.assign(root.dataset, template.dataset);
    else if (how === "event") handle(JSON.parse(template.dataset.event), () => apply(root, template.content));
    else if (how === "grow") handle({ type: "TEXT_DELTA", entryId: selector.slice("#ak-".length) }, swap);
    else swap();
  }
}
