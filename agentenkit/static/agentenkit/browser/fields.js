// A form's fields as a tool's parameters. Errors are for the model, so they are not translated.

const { isSecret, unshadowed } = await import(document.querySelector("[data-ak-module=dom]").href);

const NOT_PARAMETERS = ["file", "hidden", "submit", "reset", "button", "image"];
const PERSON_ONLY = "Only the person can fill it in.";
const FORMATS = { date: "YYYY-MM-DD", time: "HH:MM", "datetime-local": "YYYY-MM-DDTHH:MM", month: "YYYY-MM" };

const controlsOf = (form) => [...unshadowed(form).elements];

const isParameter = (control) =>
  control.matches("input, select, textarea") &&
  control.name &&
  !NOT_PARAMETERS.includes(control.type) &&
  !isSecret(control) &&
  !control.matches(":disabled, [readonly]") &&
  !control.closest("[hidden], [data-agent-ignore]");

function labelOf(control) {
  const label = control.labels[0]?.cloneNode(true);
  label?.querySelectorAll("select, textarea").forEach((inner) => inner.remove());
  return (control.ariaLabel ?? label?.textContent ?? control.placeholder ?? "").replace(/\s+/g, " ").trim();
}

const describe = (control, label, ...more) =>
  [control.dataset.agentDescription ?? label, ...more].filter(Boolean).join("; ");

// Each kind of field has a `schema`, a `value`, `accepts(value)` and `set(value)`.

function textField([control]) {
  const numeric = ["number", "range"].includes(control.type);
  const schema = { type: numeric ? "number" : "string" };
  schema.description = describe(control, labelOf(control), FORMATS[control.type]);
  if (control.maxLength >= 0) schema.maxLength = control.maxLength;
  if (numeric && control.min) schema.minimum = Number(control.min);
  if (numeric && control.max) schema.maximum = Number(control.max);
  return {
    schema,
    value: () => (numeric && control.value ? Number(control.value) : control.value),
    accepts(value) {
      if (typeof value === "object" || String(value).length > (schema.maxLength ?? Infinity)) return false;
      // The browser blanks what a date or number field cannot hold.
      return value === "" || Object.assign(control.cloneNode(), { value }).value !== "";
    },
    // Through the prototype, where a framework that wraps the property does not take the change for its own.
    set: (value) => Reflect.set(Object.getPrototypeOf(control), "value", value, control),
  };
}

function checkboxField([control]) {
  return {
    schema: { type: "boolean", description: describe(control, labelOf(control)) },
    value: () => control.checked,
    accepts: (value) => typeof value === "boolean",
    set: (value) => (control.checked = value),
  };
}

function choiceField(controls) {
  const [first] = controls;
  const isSelect = first.matches("select");
  const many = first.multiple || first.type === "checkbox";
  const options = isSelect ? [...first.options].filter((option) => !option.matches(":disabled")) : controls;
  const [on, nameOf] = isSelect ? ["selected", (option) => option.text] : ["checked", labelOf];
  const names = options.filter((each) => nameOf(each) !== each.value).map((each) => `"${each.value}": ${nameOf(each)}`);
  const label = isSelect ? labelOf(first) : first.closest("fieldset")?.querySelector("legend")?.textContent.trim();
  const one = { type: "string", enum: [...new Set(options.map((option) => option.value))] };
  const chosen = () => options.filter((option) => option[on]).map((option) => option.value);
  const listed = (value) => [value].flat().map(String);
  return {
    schema: { ...(many ? { type: "array", items: one } : one), description: describe(first, label, ...names) },
    value: () => (many ? chosen() : (chosen()[0] ?? null)),
    accepts: (value) => (many || !Array.isArray(value)) && listed(value).every((each) => one.enum.includes(each)),
    set: (value) => options.forEach((option) => (option[on] = listed(value).includes(option.value))),
  };
}

function kindOf(controls) {
  const [first] = controls;
  if (first.type === "checkbox" && controls.length === 1) return checkboxField;
  return first.matches("select, [type=radio], [type=checkbox]") ? choiceField : textField;
}

/** The errors that a form shows, marked as Django marks them: `[{element, text}]`. */
export function errorsIn(form) {
  const read = (element) => (element && !unshadowed(element).closest("[data-agent-ignore]") ? unshadowed(element).textContent.trim() : "");
  return [...unshadowed(form).querySelectorAll(".errorlist.nonfield, [aria-invalid=true]")].map((element) => {
    if (!element.name) return { element, text: read(element) };
    const ids = (unshadowed(element.closest("[aria-describedby]"))?.getAttribute("aria-describedby") ?? "").split(" ");
    const described = ids.map((id) => read(document.getElementById(id))).join(" ");
    // A message may quote what its field holds.
    return { element, text: `${element.name}: ${isParameter(element) ? described : PERSON_ONLY}` };
  });
}

export class Fields {
  #fields = new Map();

  constructor(form) {
    this.form = form;
    const controls = controlsOf(form).filter(isParameter);
    for (const [name, group] of Map.groupBy(controls, (control) => control.name)) {
      this.#fields.set(name, { controls: group, ...kindOf(group)(group) });
    }
  }

  /** Only a form that no person will `complete` has required parameters. */
  schema({ complete = false } = {}) {
    const required = [...this.#fields].filter(([, { controls }]) => complete && controls[0].required);
    return { type: "object", properties: this.#each((field) => field.schema), required: required.map(([name]) => name) };
  }

  get values() {
    return this.#each((field) => field.value());
  }

  /** Sets all of the values or none. A field that is not named, or is null, keeps what it has. */
  fill(values) {
    const given = Object.entries(values).filter(([, value]) => value !== null);
    for (const [name, value] of given) {
      const field = this.#fields.get(name);
      if (!field) throw new Error(`The form has no field "${name}". It has: ${[...this.#fields.keys()].join(", ")}.`);
      if (!field.accepts(value)) throw new Error(`"${name}" must fit ${JSON.stringify(field.schema)}.`);
    }
    for (const [name, value] of given) this.#fields.get(name).set(value);
    for (const [name] of given) {
      const { controls } = this.#fields.get(name);
      const control = controls.find((each) => each.checked) ?? controls[0];
      for (const type of ["input", "change"]) control.dispatchEvent(new Event(type, { bubbles: true }));
    }
  }

  /** Throws if the form cannot be submitted. */
  check() {
    if (!unshadowed(this.form).isConnected) throw new Error("The form was filled in, but left the page before it was submitted.");
    const invalid = controlsOf(this.form).filter((control) => control.willValidate && !control.validity.valid);
    if (!invalid.length || unshadowed(this.form).noValidate) return;
    // The browser's message may quote what a field holds.
    const problem = (control) => (isParameter(control) ? control.validationMessage : PERSON_ONLY);
    throw new Error(`The form was not submitted. ${invalid.map((each) => `${each.name}: ${problem(each)}`).join(" ")}`);
  }

  #each(read) {
    return Object.fromEntries([...this.#fields].map(([name, field]) => [name, read(field)]));
  }
}
