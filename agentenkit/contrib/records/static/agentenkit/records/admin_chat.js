// Keeps the chat open from page to page, tells it which rows are ticked, and reloads the page after a change.

const KEY = "agentenkit-admin-chat";
const WORKING = ["queued", "thinking", "tool", "stopping"];
const root = document.querySelector(".ak-admin-chat");
const chat = root.querySelector("agent-chat");
const ticked = root.querySelector("[data-ticked]");
const boxes = () => [...document.querySelectorAll("input.action-select")];
const tickedIds = () => boxes().filter((box) => box.checked).map((box) => box.value);
const tellTicked = () => ticked?.setAttribute("data-agent-value", JSON.stringify(tickedIds().slice(0, 200)));

if (chat) {
  const panel = chat.querySelector("[data-ak=panel]");
  const composer = () => chat.querySelector("[data-ak=composer] textarea");
  let edited = false;
  let stale = false;
  let reloading = false;

  // Classes, since a `:has()` rule around the chat would slow each of its updates.
  document.body.classList.add("ak-has-chat");
  panel.addEventListener("toggle", () => document.body.classList.toggle("ak-has-open-chat", panel.open));

  const kept = withStorage((storage) => JSON.parse(storage.getItem(KEY))) ?? {};
  // On a phone the panel covers the page, so following a link closes it.
  if (kept.open && (kept.reloading || matchMedia("(min-width: 48em)").matches)) panel.open = true;
  if (kept.reloading) {
    for (const box of boxes()) if (kept.ticked.includes(box.value) && !box.checked) box.click();
  }
  addEventListener("pagehide", () => {
    const state = { open: panel.open, reloading, ticked: reloading ? tickedIds() : [] };
    withStorage((storage) => storage.setItem(KEY, JSON.stringify(state)));
  });

  const onEdit = ({ target }) => {
    edited ||= !target.closest(".ak, .actions, .action-select, #action-toggle, #changelist-search, #nav-sidebar");
    tellTicked();
  };
  for (const type of ["input", "change"]) document.addEventListener(type, onEdit);
  // The admin's date and related-object widgets set values without an event.
  const initial = formValues();
  tellTicked();

  const refresh = () => {
    if (!stale || WORKING.includes(chat.phase)) return;
    const unsaved = edited || formValues() !== initial || !("canReload" in root.dataset);
    if (unsaved || composer()?.value || chat.phase === "waiting") return warn();
    stale = false;
    reloading = true;
    location.reload();
  };
  chat.addEventListener("records-changed", () => {
    stale = true;
    refresh();
  });
  chat.addEventListener("agentenkit:painted", refresh);
}

function withStorage(work) {
  try {
    return work(sessionStorage);
  } catch {
    return null; // The browser blocks it.
  }
}

function formValues() {
  const fields = document.querySelectorAll("#content-main :is(.vDateField, .vTimeField, [class*=RawIdAdminField])");
  return JSON.stringify([...fields].map((field) => field.value));
}

function warn() {
  const template = root.querySelector(":scope > template");
  if (template) document.querySelector("#content")?.before(template.content);
  template?.remove();
}
