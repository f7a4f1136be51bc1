// The tools and context that the host's elements declare with data-agent-* attributes.

const load = (name) => import(document.querySelector(`[data-ak-module=${name}]`).href);
const [{ Fields, errorsIn }, { finished }, { closest, unshadowed }] = await Promise.all(["fields", "requests", "dom"].map(load));

const ATTRIBUTE_NAMES = ["tool", "description", "for", "chat", "submit", "confirm", "timeout", "webmcp", "context", "value", "ignore"];
/** The attributes whose change may change an offer. */
export const ATTRIBUTES = [...ATTRIBUTE_NAMES.map((name) => `data-agent-${name}`), "disabled", "readonly", "hidden", "required", "type"];

const LINE_ELEMENTS = "address, article, aside, br, dd, div, h1, h2, h3, h4, h5, h6, li, p, section, tr";
const IGNORED = ".ak, script, style, template, noscript, textarea, select, [hidden], [data-agent-ignore]";
const CHECK_FORM_MS = 250;
// The host does not choose how long a table grows, and too large an offer would get every message refused.
const CONTEXT_CHARS = 8000;
const DESCRIPTION_CHARS = 1000;
const ANSWER_UNKNOWN = "Whether the site accepted the form is not known. Do not say that it did.";

/** What is inside a chat may have been written by a model, a tool or another person. */
export const isHostContent = (node) => !closest(node, ".ak");

const hostElements = (selector) => [...document.querySelectorAll(selector)].filter(isHostContent);
const datasetOf = (element) => unshadowed(element).dataset;
const audience = (dataset) => ({ agent: dataset.agentFor, chat: dataset.agentChat });

export function context() {
  return hostElements("[data-agent-context]").map((element) => {
    const dataset = datasetOf(element);
    const value = dataset.agentValue ?? truncate(textOf(element), CONTEXT_CHARS);
    return { description: dataset.agentContext, value, ...audience(dataset) };
  });
}

export function tools() {
  return hostElements(":is(form, a, button)[data-agent-tool]").map((node) => {
    const element = unshadowed(node);
    const { dataset } = element;
    const isForm = element.matches("form");
    return {
      name: dataset.agentTool,
      description: dataset.agentDescription ?? element.ariaLabel ?? (isForm ? "" : truncate(textOf(node), DESCRIPTION_CHARS)),
      available: !element.matches(":disabled") && !element.closest("[hidden]"),
      confirm: "agentConfirm" in dataset,
      webmcp: "agentWebmcp" in dataset,
      timeout: dataset.agentTimeout && Number(dataset.agentTimeout),
      ...audience(dataset),
      ...(isForm ? formTool(node) : { handler: () => click(node) }),
    };
  });
}

const truncate = (text, limit) => (text.length > limit ? `${text.slice(0, limit)} [The rest is cut.]` : text);

function textOf(element) {
  const read = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data.replace(/\s+/g, " ");
    if (node.nodeType !== Node.ELEMENT_NODE || node.matches(IGNORED)) return "";
    return inside(node) + (node.matches(LINE_ELEMENTS) ? "\n" : node.matches("td, th, dt") ? " | " : "");
  };
  const inside = (node) => [...node.childNodes].map(unshadowed).map(read).join("");
  const lines = inside(unshadowed(element)).split("\n");
  return lines.map((line) => line.replace(/\s+/g, " ").replace(/\| $/, "").trim()).filter(Boolean).join("\n");
}

async function click(element) {
  await actAndWaitForHtmx(() => element.click());
  return { status: "clicked" };
}

function formTool(form) {
  const fields = new Fields(form);
  if ("agentSubmit" in datasetOf(form)) {
    const handler = async (values) => {
      await actAndWaitForHtmx(() => fields.fill(values));
      fields.check();
      return submit(form, fields, { act: () => unshadowed(form).requestSubmit() });
    };
    return { parameters: fields.schema({ complete: true }), handler };
  }
  const handler = (values, { signal }) => (fields.fill(values), waitForPerson(form, fields, signal));
  return { parameters: fields.schema(), handler, render: renderCheckPrompt, waitsForPerson: true };
}

// A Django view answers an invalid form with status 200, so only the form that it sends back tells of a refusal.
async function submit(form, fields, { act, submitEvent }) {
  const result = { status: "submitted", values: fields.values };
  const { agentTool } = datasetOf(form);
  const errors = () =>
    hostElements("form[data-agent-tool]")
      .filter((each) => datasetOf(each).agentTool === agentTool)
      .flatMap(errorsIn);
  const earlier = new Set(errors().map(({ element }) => element));
  let event = submitEvent;
  const note = (each) => (event = each);
  unshadowed(form).addEventListener("submit", note, { capture: true });
  await actAndWaitForHtmx(act).finally(() => unshadowed(form).removeEventListener("submit", note, { capture: true }));
  // The browser sends this form itself, and the site's answer replaces the page.
  if (event && !event.defaultPrevented) return { ...result, note: ANSWER_UNKNOWN };
  const found = errors().filter(({ element }) => !earlier.has(element));
  const message = truncate(found.map(({ text }) => text).join(" "), DESCRIPTION_CHARS);
  if (found.length) throw new Error(`The site refused the form. ${message}`);
  return result;
}

// The forms that wait for the person, each with the function that ends its wait.
const waiting = new WeakMap();

function waitForPerson(form, fields, signal) {
  return new Promise((resolve) => {
    const [element, listening] = [unshadowed(form), new AbortController()];
    const watch = setInterval(() => element.isConnected || end(failure("The form left the page unsubmitted.")), CHECK_FORM_MS);
    const end = (outcome) => {
      listening.abort();
      clearInterval(watch);
      waiting.delete(form);
      element.removeAttribute("data-agent-filled");
      resolve(outcome);
    };
    const submitted = (submitEvent) => end(submit(form, fields, { submitEvent }));
    waiting.get(form)?.(failure("A later call filled in the form again."));
    waiting.set(form, end);
    const options = { signal: listening.signal, capture: true };
    element.addEventListener("submit", submitted, options);
    element.addEventListener("reset", () => end({ status: "dismissed" }), options);
    signal.addEventListener("abort", () => end(), options);
    element.setAttribute("data-agent-filled", "");
    element.scrollIntoView({ block: "nearest" });
  });
}

const failure = (message) => Promise.reject(new Error(message));

function renderCheckPrompt({ respond, chat }) {
  if (!respond) return null;
  const row = document.importNode(chat.find("browser").content.firstElementChild, true);
  row.querySelector("button").addEventListener("click", () => respond({ status: "dismissed" }));
  return row;
}

/** Acts, and waits for the requests that htmx begins at once, so that the agent's next step sees what they swap in. */
async function actAndWaitForHtmx(act = () => {}) {
  const requests = [];
  const note = ({ target, detail }) => isHostContent(target) && (detail.xhr || detail.ctx) && requests.push(finished(detail));
  const listening = new AbortController();
  // As htmx 2 and htmx 4 name it.
  for (const name of ["htmx:beforeSend", "htmx:before:request"]) {
    document.addEventListener(name, note, { capture: true, signal: listening.signal });
  }
  try {
    await new Promise((resolve) => {
      // A page that the act makes leave may run no more timers.
      addEventListener("beforeunload", resolve, { signal: listening.signal });
      act();
      setTimeout(resolve);
    });
  } finally {
    listening.abort();
  }
  for (const status of await Promise.all(requests)) {
    if (!status) throw new Error("The page's request got no answer. It may have taken effect.");
    if (status >= 400) throw new Error(`The page's request failed with HTTP status ${status}.`);
  }
}
