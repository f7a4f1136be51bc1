// Keeps what an operator types into a call's Answer form in the tab's sessionStorage, until the call stops waiting.
"use strict";

addEventListener("pageshow", () => {
  const section = document.querySelector("#ak-answer[data-draft]");
  if (!section) return;
  const key = `agentenkit-answer ${section.dataset.draft}`;
  const fields = () => [...document.querySelectorAll("#ak-answer :is(textarea, select, input):not([type=hidden], [type=password], [type=file])")];
  const version = () => document.querySelector("[name=decision-seen]")?.value;
  const read = (field) => (field.options ? [...field.options].map((each) => each.selected) : field.checked || field.value);

  function write(field, value) {
    if (field.options) [...field.options].forEach((each, at) => (each.selected = value[at]));
    else if (field.matches("[type=checkbox], [type=radio]")) field.checked = value === true;
    else field.value = value;
  }

  try {
    const draft = JSON.parse(sessionStorage.getItem(key));
    if (draft && draft.version === version() && draft.values.length === fields().length) {
      fields().forEach((field, at) => write(field, draft.values[at]));
    } else sessionStorage.removeItem(key);
    // On the document, since live.js may replace the section.
    document.addEventListener("input", ({ target }) => {
      if (fields().includes(target)) sessionStorage.setItem(key, JSON.stringify({ version: version(), values: fields().map(read) }));
    });
  } catch {
    // The storage is blocked, so what is typed lasts as long as the page.
  }
});
