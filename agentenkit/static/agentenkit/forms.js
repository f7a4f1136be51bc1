// htmx posts the forms: the host's, version 2 or 4, or else ours. The responses to the app's own forms are taken from
// it, since they hold fragments or a refusal.

const TIMEOUT = 120_000;

async function load() {
  // The host's deferred scripts have run by then.
  if (!performance.getEntriesByType("navigation")[0]?.domContentLoadedEventStart && document.readyState !== "complete") {
    await new Promise((resolve) => document.addEventListener("DOMContentLoaded", resolve));
  }
  if (window.htmx) return;
  if (!document.querySelector("meta[name=htmx-config]")) {
    // Its inline style would breach a strict Content-Security-Policy.
    const content = JSON.stringify({ includeIndicatorStyles: false });
    document.head.append(Object.assign(document.createElement("meta"), { name: "htmx-config", content }));
  }
  const src = document.querySelector("[data-ak-module=forms]").dataset.htmx;
  await new Promise((onload) => {
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror: onload }));
  });
}

export const loaded = load();

/** What a fetch came to: `{status, kind, text}`. The status is 0 where no response arrived. */
export async function outcomeOf(fetching) {
  try {
    const response = await fetching;
    return { status: response.status, kind: response.headers.get("Agentenkit"), text: await response.text() };
  } catch {
    return { status: 0 };
  }
}

/** `headers()` go with every request from inside `root`. `posted(form, outcome)` gets a promise of the outcome. */
export function watch(root, headers, posted) {
  const isOurs = (element) => element.matches("[data-ak-form]");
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
  root.addEventListener("htmx:beforeSend", ({ target, detail: { xhr } }) => {
    if (!xhr || !isOurs(target)) return;
    target.addEventListener("htmx:beforeOnLoad", (event) => event.preventDefault(), { once: true });
    const outcome = () => ({ status: xhr.status, kind: xhr.getResponseHeader("Agentenkit"), text: xhr.responseText });
    posted(target, new Promise((resolve) => xhr.addEventListener("loadend", () => resolve(outcome()))));
  });

  // htmx 4.
  root.addEventListener("htmx:config:request", (event) => {
    const { ctx } = event.detail;
    configure(event, ctx.request.headers);
    if (!isOurs(event.target)) return;
    ctx.request.timeout = TIMEOUT;
    const send = ctx.fetch ?? fetch;
    ctx.fetch = async (...request) => {
      const outcome = outcomeOf(send(...request));
      posted(event.target, outcome);
      await outcome;
      return new Response(null, { status: 204 });
    };
  });
}
