// Form controls. All are native elements, so they work by keyboard.

import { h } from "./dom.js";
import { count } from "./format.js";

/** `options` are values, [value, label] pairs, or for a menu [value, label, disabled]. */
const labelled = (options) => options.map((option) => (Array.isArray(option) ? option : [option, option]));

export function button(label, onclick, attributes = {}) {
  return h("button.plain", { onclick, "data-key": attributes["aria-label"] ?? label, ...attributes }, label);
}

export function menu(name, options, current, choose) {
  const pairs = labelled(options);
  const onchange = (event) => choose(pairs[event.target.selectedIndex][0]);
  const items = pairs.map(([value, label, disabled]) => h("option", { selected: value === current, disabled }, label));
  return h("select", { onchange, "aria-label": name, "data-key": name }, items);
}

export const field = (name, options, current, choose) => h("label.field", name, menu(name, options, current, choose));

/** A menu that acts at once, and goes back to showing its name. */
export function adder(name, options, add) {
  if (!options.length) return null;
  const element = menu(name, [[null, `+ ${name}`], ...options], null, add);
  element.classList.add("adder");
  return element;
}

export function segments(name, options, current, choose) {
  const items = labelled(options).map(([value, label]) => {
    const attributes = { "aria-pressed": `${value === current}`, "data-key": `${name} ${value}` };
    return h("button", { ...attributes, onclick: () => choose(value) }, label);
  });
  return h("div.segments", { role: "group", "aria-label": name }, items);
}

export function checkbox(name, checked, choose, attributes = {}) {
  const onchange = (event) => choose(event.target.checked);
  return h("input", { type: "checkbox", checked, onchange, "aria-label": name, "data-key": name, ...attributes });
}

export const toggle = (name, checked, choose, title) =>
  h("label.field", { title }, checkbox(name, checked, choose), name);

/** A slider over a list of values. It is built once, since replacing it would end a drag. */
export function slider(name, choose, describe = count) {
  let values = [];
  let waiting = null;
  const output = h("output");
  const input = h("input", { type: "range", min: 0, disabled: true, "aria-label": name });
  const announce = () => {
    output.textContent = describe(values[input.value]);
    input.setAttribute("aria-valuetext", output.textContent);
  };
  input.oninput = () => {
    announce();
    waiting ??= setTimeout(() => {
      waiting = null;
      choose(values[input.value]);
    }, 80);
  };
  return {
    element: h("label.field.slider", name, input, output),
    update(offered, current) {
      values = offered;
      input.disabled = !values.length;
      input.max = values.length - 1;
      if (waiting === null) input.value = values.indexOf(current);
      announce();
    },
  };
}

/** `reach` is how many of the rows a report holds. */
export function pager({ page, size, total, reach = total }, turn) {
  const first = page * size;
  const last = Math.min(first + size, total);
  if (total <= size) return null;
  return h(
    "div.pager",
    `${count(first + 1)}–${count(last)} of ${count(total)}`,
    button("‹", () => turn(page - 1), { "aria-label": "Previous page", disabled: page === 0 }),
    button("›", () => turn(page + 1), { "aria-label": "Next page", disabled: last >= Math.min(total, reach) }),
  );
}

/** Columns are {title, cell(row), numeric}. `title` may be an element, such as a sorting button. */
export function table(columns, rows, rowAttributes = () => ({})) {
  const kind = (column) => (column.numeric ? ".numeric" : "");
  const heads = columns.map((column) =>
    h(`th${kind(column)}`, { scope: "col", "aria-sort": column.sorted }, column.title),
  );
  const line = (row) =>
    h(
      "tr",
      rowAttributes(row),
      columns.map((column) => h(`td${kind(column)}`, column.cell(row))),
    );
  return h("table", h("thead", h("tr", heads)), h("tbody", rows.map(line)));
}
