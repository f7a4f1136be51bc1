// Sends requests through htmx: the host's, version 2 or 4, or else django-htmx's. This file hides their differences.
// htmx swaps the response to a `data-ak-load` element. A `data-ak-form` gets fragments, which live.js applies.

const { unshadowed } = await import(document.querySelector("[data-ak-module=dom]").href);

const TIMEOUT = 120_000;
const FORM_PROPERTIES = ["closest", "matches", "attributes", "getAttribute", "hasAttribute", "parentElement", "parentNode",
  "querySelectorAll", "getRootNode", "addEventListener", "removeEventListener", "dispatchEvent", "tagName"];

// htmx starts by going through every form of the page, and fails on one whose fields hide these properties. Until
// the function that this returns is called, such fields belong to no form, and htmx skips their forms.
function shieldForms() {
  const hides = (control) => [control.name, control.id].some((name) => FORM_PROPERTIES.includes(name));
  const marks = [...document.forms].flatMap((form) => {
    const controls = [...unshadowed(form).elements].filter(hides);
    return controls.length ? [[unshadowed(form), "hx-disable"], ...controls.map((control) => [control, "form"])] : [];
  });
  const before = marks.map(([element, name]) => element.getAttribute(name));
  marks.forEach(([element, name]) => element.setAttribute(name, "ak-none"));
  return () => marks.forEach(([element, name], n) => (before[n] === null ? element.removeAttribute(name) : element.setAttribute(name, before[n])));
}

async function loadHtmx() {
  // The host's deferred scripts have run by then.
  if (!performance.getEntriesByType("navigation")[0]?.domContentLoadedEventStart && document.readyState !== "complete") {
    await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  }
  if (window.htmx) return;
  if (!document.querySelector("meta[name=htmx-config]")) {
    // htmx's inline style would breach a strict Content-Security-Policy, and its Back would rerun the host's scripts.
    const content = JSON.stringify({ includeIndicatorStyles: false, refreshOnHistoryMiss: true });
    document.head.append(Object.assign(document.createElement("meta"), { name: "htmx-config", content }));
  }
  const src = document.querySelector("[data-ak-module=requests]").dataset.htmx;
  const script = Object.assign(document.createElement("script"), { src });
  const restoreForms = shieldForms();
  // htmx never starts if it comes after DOMContentLoaded while images still load, so it alone is told that all is loaded.
  const get = () => (document.currentScript === script ? "complete" : Reflect.get(Document.prototype, "readyState", document));
  Object.defineProperty(document, "readyState", { get, configurable: true });
  await new Promise((onload) => document.head.append(Object.assign(script, { onload, onerror: onload })));
  delete document.readyState;
  restoreForms();
}

export const loaded = loadHtmx();

function outcomeOf(status, header, text) {
  return { status, text, kind: header("Agentenkit"), reason: header("Agentenkit-Reason"), retryAfter: Number(header("Retry-After")) };
}

/** Awaits a fetch, and gives its outcome. The status is 0 where no response arrived. */
export async function readResponse(fetching) {
  try {
    const response = await fetching;
    return outcomeOf(response.status, (name) => response.headers.get(name), await response.text());
  } catch {
    return { status: 0 };
  }
}

/** Resolves to the HTTP status, if any, once htmx has finished with the request that an event's `detail` describes. */
export function finished({ xhr, ctx }) {
  return new Promise((resolve) => {
    if (xhr) return xhr.addEventListener("loadend", () => resolve(xhr.status));
    document.addEventListener("htmx:finally:request", function listener({ detail }) {
      if (detail.ctx !== ctx) return;
      document.removeEventListener("htmx:finally:request", listener);
      resolve(ctx.response?.status);
    });
  });
}

/**
 * `headers()` go with every request from inside `root`. `posted(form, outcome)` gets a promise of the outcome.
 * `shouldSwap(element, outcome, finished)` decides whether htmx swaps a response.
 */
export function watch(root, { headers, posted, shouldSwap }) {
  const isForm = (element) => unshadowed(element).matches("[data-ak-form]");
  const isOurs = (element) => unshadowed(element).matches("[data-ak-form], [data-ak-load]");
  const configure = ({ target }, given) => {
    const { "X-CSRFToken": token, ...rest } = headers();
    // The host's own header may be there already, and two tokens in one header match nothing.
    if (!Object.keys(given).some((name) => name.toLowerCase() === "x-csrftoken")) given["X-CSRFToken"] = token;
    if (isOurs(target)) Object.assign(given, rest);
  };

  // htmx 2. An extension makes htmx 4 send these events too, but with other details.
  root.addEventListener("htmx:configRequest", (event) => {
    if (!event.detail.headers) return;
    configure(event, event.detail.headers);
    if (isOurs(event.target)) event.detail.timeout = TIMEOUT;
  });
  // Not on "htmx:beforeRequest", which a listener of the host's may still cancel.
  root.addEventListener("htmx:beforeSend", ({ target, detail }) => {
    const { xhr } = detail;
    if (!xhr || !isOurs(target)) return;
    const done = finished(detail);
    const outcome = () => outcomeOf(xhr.status, (name) => xhr.getResponseHeader(name), xhr.responseText);
    const swaps = () => !isForm(target) && detail.target.isConnected && shouldSwap(target, outcome(), done);
    const listening = new AbortController();
    unshadowed(target).addEventListener("htmx:beforeOnLoad", (event) => swaps() || event.preventDefault(), { signal: listening.signal });
    done.then((status) => (listening.abort(), status || swaps()));
    if (isForm(target)) posted(target, done.then(outcome));
  });

  // htmx 4.
  root.addEventListener("htmx:config:request", (event) => {
    const { target, detail: { ctx } } = event;
    configure(event, ctx.request.headers);
    if (!isOurs(target)) return;
    ctx.request.timeout = TIMEOUT;
    const send = ctx.fetch ?? fetch;
    ctx.fetch = async (...request) => {
      const response = send(...request);
      const pending = readResponse(response.then((each) => each.clone()));
      if (isForm(target)) posted(target, pending);
      const outcome = await pending;
      const swaps = !isForm(target) && ctx.target.isConnected && shouldSwap(target, outcome, finished({ ctx }));
      return swaps ? response : new Response(null, { status: 204 });
    };
  });
}
