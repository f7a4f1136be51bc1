// Helpers for elements that the host or the person controls.

/**
 * A form's fields hide its own properties: with `<input name="closest">`, `form.closest` is that field. For a form
 * this gives a view whose properties are the form's own, and any other node as it is.
 */
export function unshadowed(node) {
  if (!(node instanceof HTMLFormElement)) return node;
  const get = (_, name) => {
    const value = Reflect.get(HTMLFormElement.prototype, name, node);
    return typeof value === "function" ? value.bind(node) : value;
  };
  return new Proxy({}, { get });
}

/** As `closest`, from any node. */
export const closest = (node, selector) => unshadowed(node instanceof Element ? node : node.parentElement)?.closest(selector) ?? null;

/** The controls of a control's form that have its name. */
export const groupOf = (control) => [...(unshadowed(control.form)?.elements ?? [control])].filter((other) => other.name === control.name);

/** Whether a control holds something other than what the server sent. */
export function isEdited(control) {
  if (control.matches("select")) {
    const options = [...control.options];
    const isUnset = control.type === "select-one" && control.size < 2 && !options.some((each) => each.defaultSelected);
    const fallback = isUnset && options.find((each) => !each.matches(":disabled"));
    return options.some((each) => each.selected !== (each.defaultSelected || each === fallback));
  }
  if (control.matches("[type=checkbox], [type=radio]")) return groupOf(control).some((other) => other.checked !== other.defaultChecked);
  return control.value !== control.defaultValue;
}

/** Whether a control is for a secret. A password that is being shown is a text field. */
export const isSecret = (control) =>
  control.type === "password" || /\b(\w+-password|one-time-code|cc-number|cc-csc)\b/i.test(control.getAttribute("autocomplete") ?? "");
