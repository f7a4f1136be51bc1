// Keeps an admin page up to date. #ak-live names a URL, whose [data-part] elements replace those here.
// What has not changed is left alone, so focus, selections and open details survive.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const live = document.getElementById("ak-live");
  if (!live) return;

  // Each element as the server sent it, since opening a <details> changes its HTML.
  const sent = new WeakMap();
  const remember = (element) => sent.set(element, element.outerHTML);
  document.querySelectorAll("[data-part], [data-keyed] > *").forEach(remember);

  function update(old, fresh) {
    if (sent.get(old) === fresh.outerHTML) return old;
    remember(fresh);
    if (old.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
    old.replaceWith(fresh);
    return fresh;
  }

  function updateChildren(list, fresh) {
    const wanted = new Set([...fresh.children].map((child) => child.id));
    [...list.children].filter((child) => !wanted.has(child.id)).forEach((child) => child.remove());
    let next = list.firstElementChild;
    for (const child of [...fresh.children]) {
      if (next?.id === child.id) {
        next = update(next, child).nextElementSibling;
      } else {
        document.getElementById(child.id)?.remove();
        remember(child);
        list.insertBefore(child, next);
      }
    }
  }

  // False once there is nothing more to ask for: the row is gone, or the operator may no longer see it.
  async function refresh() {
    const response = await fetch(live.dataset.live, { signal: AbortSignal.timeout(30_000) });
    if (response.redirected || [403, 404].includes(response.status)) return false;
    if (response.status !== 200) return true;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of page.querySelectorAll("[data-part]")) {
      const old = document.getElementById(part.id);
      if (old) ("keyed" in part.dataset ? updateChildren : update)(old, part);
    }
    live.dataset.live = page.getElementById("ak-live")?.dataset.live ?? live.dataset.live;
    return true;
  }

  async function poll() {
    if (document.hidden || (await refresh().catch(() => true))) setTimeout(poll, live.dataset.seconds * 1000);
    else location.reload();
  }

  setTimeout(poll, live.dataset.seconds * 1000);
});
