// The data map and the list of suspect labels: what a sample's whole history says about it.

import { axisTitle, Chart } from "./chart.js";
import { button, pager, table } from "./controls.js";
import { download, fill, h, Slot, swatch } from "./dom.js";
import { count, literal, number, percent, plural, runLabel } from "./format.js";
import { aboutFacts, detailsFor, detailsOf, openSample, pointHint, preview } from "./gallery.js";
import { askAbout } from "./picker.js";
import { source } from "./source.js";
import { runColour } from "./theme.js";

function mapFigure(map, run, phase, colours) {
  const byError = map.error != null;
  const marker = byError
    ? {
        color: map.error,
        cmin: 0,
        cmax: 1,
        colorscale: [
          [0, colours.good],
          [0.5, colours.faint],
          [1, colours.bad],
        ],
        colorbar: {
          thickness: 8,
          outlinewidth: 0,
          tickformat: ".0%",
          title: { text: "Wrong over the epochs", side: "right" },
        },
      }
    : { color: runColour(run, colours) };
  const trace = {
    mode: "markers",
    x: map.x,
    y: map.y,
    text: map.id.map((id, i) => literal(map.target ? `${id} (${map.target[i]})` : id)),
    customdata: map.id.map((id, i) => [id, map.target?.[i]]),
    marker: { size: map.x.length > 500 ? 5 : 8, opacity: 0.75, ...marker },
    hovertemplate: "Sample %{text}<extra></extra>",
  };
  const reading = map.by_confidence
    ? "Top left: easy. Right: ambiguous. Bottom left: never learned, often mislabelled."
    : "Top: hard throughout. Right: unsteady.";
  const thinned =
    map.total > map.x.length ? ` Showing ${count(map.x.length)} of ${count(map.total)}, with the extremes.` : "";
  return {
    data: [trace],
    layout: {
      xaxis: { title: axisTitle(map.x_title) },
      yaxis: { title: axisTitle(map.y_title) },
      uirevision: `${run} ${phase}`,
    },
    caption: `${reading}${thinned} ${pointHint()}`,
  };
}

export function dataMap() {
  let open = null;
  const chart = new Chart({ plotly_click: ({ points }) => open(...points[0].customdata) }, "Reading every epoch…");
  chart.element.classList.add("tall");
  return {
    element: chart.element,
    update(focus, origin) {
      const { run, phase } = focus;
      open = (id, target) => openSample(id, target == null ? [] : [["Target", target]], origin);
      chart.label(`Data map of ${runLabel(run)}`, { mark: swatch(runColour(run)) });
      chart.show(askAbout(focus, "data_map"), (map, colours) => mapFigure(map, run, phase, colours), runColour(run));
    },
  };
}

/** The list comes in parts, to keep each response small. */
async function downloadCsv({ run, phase }) {
  const part = (page) => source.request("suspects_csv", { run, phase, page });
  const parts = [await part(0)];
  while (parts.length < parts[0].pages) {
    parts.push(await part(parts.length));
    if (parts.at(-1).epochs !== parts[0].epochs)
      throw new Error("The run logged another epoch meanwhile. Download again.");
  }
  const url = URL.createObjectURL(
    new Blob(
      parts.map(({ text }) => text),
      { type: "text/csv" },
    ),
  );
  download(url, `${run} ${phase} suspects.csv`);
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

function estimateText({ estimate, total, of_classes: ofClasses }) {
  if (estimate == null) return "Ranked by loss over all epochs.";
  const what = ofClasses
    ? `${plural(estimate, "label")} of ${count(total)} estimated wrong`
    : `${plural(estimate, "outlier")} among ${count(total)}`;
  return `${what} (${percent(estimate / total)}). Likeliest first.`;
}

export function suspectList() {
  const [heading, controls, turning, note] = [h("h2"), h("div.controls"), h("div.controls"), h("p.note")];
  const body = new Slot("div.scroll", "Reading every epoch…");
  let shown = { key: null, page: 0 };

  function update(focus, origin) {
    const { run, phase } = focus;
    const key = JSON.stringify([run, phase]);
    if (shown.key !== key) shown = { key, page: 0 };
    const turn = (page) => {
      shown.page = page;
      update(focus, origin);
    };
    const save = async ({ target }) => {
      target.textContent = "Preparing…";
      await downloadCsv(focus).catch((error) => fill(note, error.message));
      target.textContent = "Download CSV";
    };
    fill(heading, swatch(runColour(run)), focus.kind === "values" ? "Outliers" : "Suspect labels");
    const pending = askAbout(focus, "suspects", { page: shown.page }).then(async (answer) => ({
      ...answer,
      tables: await detailsOf(
        { runs: [run], phase },
        answer.samples.map((sample) => sample.id),
      ),
    }));
    pending.catch(() => [controls, turning, note].forEach((part) => fill(part)));
    body.show(pending, (answer) => {
      const { samples, tables } = answer;
      const valued = [
        [answer.of_classes ? "Label" : "Target", "target"],
        ["Suggested", "suggested"],
        ["Score", "score"],
      ].filter(([, name]) => samples.some((row) => row[name] != null));
      const open = (row) =>
        openSample(
          row.id,
          [...valued.map(([title, name]) => [title, number(row[name])]), ...aboutFacts(row.about)],
          origin,
        );
      const columns = [
        { title: "", cell: (row) => preview(detailsFor(row.id, tables)) },
        { title: "Sample", cell: (row) => button(row.id, null, { class: "name", title: row.id }) },
        ...valued.map(([title, name]) => ({ title, numeric: name === "score", cell: (row) => number(row[name]) })),
        ...aboutFacts(samples[0]?.about).map(([title], i) => ({ title, cell: (row) => aboutFacts(row.about)[i][1] })),
        {
          title: "",
          cell: (row) => row.likely_wrong && h("span.badge.warning", answer.of_classes ? "likely wrong" : "outlier"),
        },
      ];
      fill(controls, button("Download CSV", save));
      fill(turning, pager(answer, turn));
      fill(note, estimateText(answer));
      return table(columns, samples, (row) => ({ class: "clickable", onclick: () => open(row) }));
    });
  }

  return { element: h("section.card.suspects", h("div.head", heading, controls, turning), note, body.element), update };
}
