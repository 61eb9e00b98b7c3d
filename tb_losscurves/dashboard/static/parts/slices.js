// The loss by a metadata column, and the slices where it is worst.

import { axisTitle, Chart } from "./chart.js";
import { button, menu, table } from "./controls.js";
import { fill, h, notice, Slot } from "./dom.js";
import { count, literal, number, percent, runLabel } from "./format.js";
import { askAbout } from "./picker.js";
import { resting } from "./source.js";
import { pick, set, state } from "./state.js";

const NONE_STANDS_OUT = "No class, column or pair of them is worse than chance would explain.";

function curvesFigure({ lines, total, axis, measure }, colours) {
  const data = lines.map(({ label, x, y }, place) => ({
    name: literal(label),
    x,
    y,
    mode: x.length > 12 ? "lines" : "lines+markers",
    line: { color: colours.runs[place], width: 1.8 },
    showlegend: true,
  }));
  const isError = measure === "error";
  const layout = {
    xaxis: { title: axisTitle(axis === "epoch" ? "Epoch" : "Step") },
    yaxis: { title: axisTitle(isError ? "Error" : "Loss"), hoverformat: ".4~g", ...(isError && { tickformat: "~%" }) },
    hovermode: "x unified",
    showlegend: true,
  };
  return { data, layout, caption: total > lines.length && `The ${lines.length} worst of ${count(total)} values.` };
}

function sliceTable(title, rows, choose) {
  const name = (row) => button(row.value ?? row.name, () => choose(row), { class: "name", title: row.name });
  const measures = [
    ["Samples", "count", count],
    ["Loss", "loss", number],
    ["Error", "error", percent],
  ].filter(([, key]) => rows.some((row) => row[key] != null));
  const columns = measures.map(([head, key, format]) => ({
    title: head,
    numeric: true,
    cell: (row) => format(row[key]),
  }));
  return table([{ title, cell: name }, ...columns], rows);
}

/** `choose(row)` lists a slice's samples. */
export function slicePanels(choose) {
  const chart = new Chart();
  const [values, worst] = [new Slot("section.card.scroll.slices"), new Slot("section.card.scroll.slices.worst")];
  const element = h("div.thirds");
  const rested = resting();

  function update(focus) {
    const { columns = [], epoch } = focus;
    fill(element, columns.length > 0 && [chart.element, values.element, worst.element]);
    if (!columns.length) return;
    const column = pick(columns, state.samples.column);
    const controls =
      columns.length > 1 && menu("Column", columns, column, (value) => set({ column: value }, state.samples));
    chart.label(`${runLabel(focus.run)} by ${column}`, { controls });
    chart.show(askAbout(focus, "slice_curves", { column }), curvesFigure);
    const ready = rested();
    values.show(
      ready.then(() => askAbout(focus, "slices", { epoch, column })),
      ({ rows, total }) => [
        sliceTable(`By ${column}, ${focus.unit} ${epoch}`, rows, choose),
        total > rows.length && h("p.note", `The ${rows.length} worst of ${count(total)}.`),
      ],
    );
    worst.show(
      ready.then(() => askAbout(focus, "worst_slices", { epoch, columns })),
      ({ rows }) => (rows.length ? sliceTable("Worst slices", rows, choose) : notice(NONE_STANDS_OUT)),
    );
  }

  return { element, update };
}
