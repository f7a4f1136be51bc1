// Keeps an admin page up to date. Each [data-live] names a URL, whose [data-part] elements replace those here.
// What has not changed is left alone, so focus, selections and open details survive.
// A part with a form has a data-version, and is replaced only when that changes.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  // Each element as the server sent it, since opening a <details> changes its HTML.
  const sent = new WeakMap();
  const version = (element) => element.dataset.version ?? element.outerHTML;
  const remember = (element) => sent.set(element, version(element));
  document.querySelectorAll("[data-part], [data-keyed] > *").forEach(remember);

  function update(old, fresh) {
    if (sent.get(old) === version(fresh)) return old;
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

  // A list's rows by their link, in order.
  const rowsOf = (page) =>
    new Map([...page.querySelectorAll("#result_list tbody tr")].map((row) => [row.querySelector("a")?.pathname, row]));
  // While the operator has chosen rows or an action, no row comes or goes.
  const isChoosing = () =>
    document.querySelector("#ak-rows :is(input:checked, select:focus, option:checked:not([value='']))");

  function updateList(page, whole) {
    const [rows, fresh] = [rowsOf(document), rowsOf(page)];
    const replace = whole && !isChoosing();
    if (replace && String([...rows.keys()]) !== String([...fresh.keys()])) replaceRows(page.getElementById("ak-rows"));
    else for (const [link, row] of rows) if (fresh.has(link)) updateCells(row, fresh.get(link));
    const [pages, freshPages] = [document, page].map((each) => each.getElementById("ak-pages"));
    if (replace && !pages.isEqualNode(freshPages)) pages.replaceWith(freshPages);
    return replace;
  }

  function updateCells(row, fresh) {
    [...fresh.cells].forEach((cell, index) => {
      const old = row.cells[index];
      if (old && !old.querySelector("input") && !old.isEqualNode(cell)) old.replaceWith(cell);
    });
  }

  function replaceRows(fresh) {
    const focused = document.querySelector("#ak-rows :focus");
    document.getElementById("ak-rows").replaceWith(fresh);
    // Django's script knows only the checkboxes that it was given, and never lets go of them. So it gets them on use.
    const unused = new AbortController();
    const enable = () => {
      unused.abort();
      const boxes = fresh.querySelectorAll("tr input.action-select");
      if (boxes.length) window.Actions?.(boxes);
    };
    for (const type of ["click", "change"]) fresh.addEventListener(type, enable, { capture: true, signal: unused.signal });
    if (focused) [...fresh.querySelectorAll(focused.localName)].find((each) => each.isEqualNode(focused))?.focus();
  }

  const showAway = (away) => document.querySelector("#ak-away > p")?.toggleAttribute("hidden", !away);

  // False once there is nothing more to ask for: the row is gone, or the operator may no longer see it.
  async function refresh(live) {
    const list = !isChoosing() && live.dataset.list;
    const options = { headers: { Agentenkit: "live" }, signal: AbortSignal.timeout(30_000) };
    const response = await fetch(list || live.dataset.live, options);
    if (response.redirected || [403, 404].includes(response.status)) return false;
    showAway(response.status >= 500);
    if (response.status !== 200) return true;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const next = page.getElementById(live.id)?.dataset.live;
    for (const part of page.querySelectorAll("[data-part]")) {
      const old = document.getElementById(part.id);
      if (old) ("keyed" in part.dataset ? updateChildren : update)(old, part);
    }
    const keptRows = page.getElementById("ak-rows") && !updateList(page, list);
    if (next && !keptRows) live.dataset.live = next;
    return true;
  }

  async function poll(live) {
    const began = performance.now();
    if (!(document.hidden || (await refresh(live).catch(() => (showAway(true), true))))) return location.reload();
    // A slow page is asked for less often, so that open tabs do not keep the database busy.
    const usual = live.dataset.seconds * 1000;
    setTimeout(poll, Math.min(Math.max(usual, 5 * (performance.now() - began)), 5 * usual), live);
  }

  for (const live of document.querySelectorAll("[data-live]")) setTimeout(poll, live.dataset.seconds * 1000, live);
});
