// Keeps an operator's unsent reply in the tab's sessionStorage, since every button on a thread's page loads it again.
"use strict";

addEventListener("pageshow", () => {
  const form = document.querySelector("#ak-reply[data-draft]");
  if (!form) return;
  const box = form.elements.text;
  const key = `agentenkit-reply ${form.dataset.draft}`;
  const replies = Number(form.dataset.replies);

  function store(draft) {
    if (draft.text) sessionStorage.setItem(key, JSON.stringify(draft));
    else sessionStorage.removeItem(key);
  }

  try {
    const { text = "", repliesAtSend } = JSON.parse(sessionStorage.getItem(key)) ?? {};
    // Only one more reply in the thread shows that it arrived.
    if (replies > repliesAtSend) box.value = "";
    else box.value ||= text;
    store({ text: box.value, repliesAtSend });
    box.oninput = () => store({ text: box.value });
    form.onsubmit = () => store({ text: box.value, repliesAtSend: replies });
  } catch {
    // The storage is blocked, so the reply lasts as long as the page.
  }
});
