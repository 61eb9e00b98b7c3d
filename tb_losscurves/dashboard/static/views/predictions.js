// The confusion matrix, or prediction against target, at any epoch.

import { axisTitle, Chart } from "../parts/chart.js";
import { button, menu, table } from "../parts/controls.js";
import { fill, h, keyed, Slot, swatch } from "../parts/dom.js";
import { count, literal, number, percent } from "../parts/format.js";
import { Gallery, openSample, pointHint, sampleFacts } from "../parts/gallery.js";
import { askAbout, clearButton, focusSwitch, originOf, panelTitle, sideBySideView } from "../parts/picker.js";
import { resting } from "../parts/source.js";
import { selection, set, state } from "../parts/state.js";
import { runColour, translucent } from "../parts/theme.js";

const ROOM_FOR_NAMES = 130;

const change = (changes) => set({ page: 0, ...changes }, state.predictions);

const lostOutputs = ({ not_finite: lost }) => (lost ? ` The outputs of ${count(lost)} more were not finite.` : "");

/** Right and wrong answers are shaded apart: on one scale the diagonal would wash out every mistake. */
function confusionFigure(matrix, all, panel, selected, colours) {
  const { classes, names, counts, totals } = matrix;
  const other = counts[0].length > classes.length ? ["other"] : [];
  const columnNames = [...names, ...other];
  const grid = (cell) => counts.map((line, row) => line.map((amount, column) => cell(amount, row, column)));
  const mistakes = (each) =>
    each.counts.flatMap((line, row) =>
      line.map((amount, column) => (row === column ? 0 : amount / (each.totals[row] || 1))),
    );
  const shared = {
    type: "heatmap",
    xgap: 1,
    ygap: 1,
    zmin: 0,
    showscale: false,
    hoverongaps: false,
    hovertemplate: "%{hovertext}<extra></extra>",
    hovertext: grid((amount, row, column) => {
      const pair = literal(`${names[row]} → ${columnNames[column]}`);
      return `${pair}<br><b>${count(amount)}</b> of ${count(totals[row])} (${percent(amount / (totals[row] || 1))})`;
    }),
    customdata: grid((_, row, column) => ({
      name: `${names[row]} predicted as ${names[column] ?? "a class not shown"}`,
      query: { target: classes[row], ...(column in names ? { prediction: classes[column] } : { others: true }) },
    })),
    texttemplate: "%{text}",
    textfont: { color: colours.ink, size: classes.length > 12 ? 10 : 12 },
  };
  const layer = (diagonal, colour, zmax) => {
    const mine = (cell) =>
      grid((amount, row, column) => (amount && (row === column) === diagonal ? cell(amount, row) : null));
    const colorscale = [
      [0, translucent(colour, 0.08)],
      [1, translucent(colour, diagonal ? 0.45 : 0.75)],
    ];
    return {
      ...shared,
      z: mine((amount, row) => amount / totals[row]),
      text: mine(String).map((line) => line.map((text) => text ?? "")),
      zmax,
      colorscale,
    };
  };
  const worst = Math.max(...all.filter((each) => each.counts).flatMap(mistakes)) || 1;
  // Many long names would stand upright and crowd the matrix out, so the columns then go by class number.
  const byNumber = matrix.labels.join("").length > ROOM_FOR_NAMES;
  const labels = matrix.labels.map((name, place) => literal(name) + (byNumber ? `  <b>${classes[place]}</b>` : ""));
  const axis = {
    tickfont: { size: classes.length > 12 ? 11 : 12 },
    tickvals: columnNames.map((_, place) => place),
    showgrid: false,
    showline: true,
    mirror: true,
    linecolor: colours.line,
  };
  const row = classes.indexOf(selected?.target);
  const column = selected?.others ? classes.length : classes.indexOf(selected?.prediction);
  const outline = {
    type: "rect",
    x0: column - 0.5,
    x1: column + 0.5,
    y0: row - 0.5,
    y1: row + 0.5,
    line: { color: colours.ink, width: 2 },
  };
  const layout = {
    xaxis: {
      ...axis,
      title: axisTitle("Prediction"),
      ticktext: [...(byNumber ? classes.map(String) : labels), ...other],
    },
    yaxis: { ...axis, ticktext: labels, title: axisTitle("Target"), autorange: "reversed" },
    shapes: row >= 0 && column >= 0 ? [outline] : [],
    uirevision: `${panel.phase} ${classes}`,
  };
  const subset =
    matrix.class_count > classes.length
      ? ` The ${classes.length} most confused of ${count(matrix.class_count)} classes.`
      : "";
  const caption = `${count(matrix.wrong)} of ${count(matrix.total)} wrong (${percent(matrix.wrong / matrix.total, 2)}).${lostOutputs(matrix)}${subset} Click a cell to see its samples.`;
  return { data: [layer(true, colours.good, 1), layer(false, colours.bad, worst)], layout, caption };
}

function scatterFigure(answer, all, panel, output, colours) {
  const { samples, total } = answer;
  const value = (item) => (Array.isArray(item) ? item[output] : item);
  const spread = (points, key) => points.map((sample) => value(sample[key])).filter((item) => typeof item === "number");
  const bounds = (values) => [
    values.reduce((a, b) => Math.min(a, b), Infinity),
    values.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  const padded = ([low, high]) => [low - 0.05 * (high - low || 1), high + 0.05 * (high - low || 1)];
  const everyPoint = all.flatMap((each) => each.samples ?? []);
  const targets = bounds(spread(everyPoint, "target"));
  const ideal = {
    x: targets,
    y: targets,
    mode: "lines",
    name: "prediction = target",
    line: { color: colours.muted, width: 1, dash: "dot" },
    hoverinfo: "skip",
    showlegend: true,
  };
  const points = {
    mode: "markers",
    x: samples.map((sample) => value(sample.target)),
    y: samples.map((sample) => value(sample.prediction)),
    customdata: samples,
    text: samples.map((sample) => (sample.id == null ? "" : `Sample ${literal(sample.id)}<br>`)),
    marker: {
      color: runColour(panel.run, colours),
      size: samples.length > 300 ? 5 : 8,
      opacity: samples.length > 300 ? 0.55 : 0.85,
    },
    hovertemplate: "%{text}Target %{x:.4~g}<br>Prediction %{y:.4~g}<extra></extra>",
    showlegend: false,
  };
  const layout = {
    xaxis: { title: axisTitle("Target"), range: padded(targets) },
    yaxis: { title: axisTitle("Prediction"), range: padded(bounds([...targets, ...spread(everyPoint, "prediction")])) },
    uirevision: `${panel.phase} ${output}`,
  };
  const thinned =
    total > samples.length ? ` Showing ${count(samples.length)} of ${count(total)}, with the largest errors.` : "";
  return {
    data: [ideal, points],
    layout,
    caption: `Dotted: a perfect prediction.${thinned}${lostOutputs(answer)} ${pointHint()}`,
  };
}

function pictureFigure({ picture, drawn_at: when }) {
  const hidden = { visible: false, fixedrange: true };
  const place = {
    xref: "paper",
    yref: "paper",
    x: 0.5,
    y: 0.5,
    xanchor: "center",
    yanchor: "middle",
    sizex: 1,
    sizey: 1,
  };
  return {
    data: [],
    layout: {
      xaxis: hidden,
      yaxis: hidden,
      images: [{ source: picture, ...place }],
      margin: { l: 0, r: 0, t: 0, b: 0 },
    },
    caption: `There are too many outputs to store each. The logger drew this at ${when}.`,
  };
}

function mistakeTables({ pairs, worst_classes: worst }, choose) {
  const choice = (label, cell) => button(label, () => choose(cell), { class: "name", title: label });
  const pairColumns = [
    {
      title: "Commonest mistakes",
      cell: ({ target, prediction, target_name: from, prediction_name: to }) =>
        choice(`${from} → ${to}`, { query: { target, prediction }, name: `${from} predicted as ${to}` }),
    },
    { title: "Samples", numeric: true, cell: (pair) => count(pair.count) },
    { title: "Of the class", numeric: true, cell: (pair) => percent(pair.share) },
  ];
  const classColumns = [
    {
      title: "Hardest classes",
      cell: ({ target, target_name: name }) => choice(name, { query: { target }, name: `Hardest samples of ${name}` }),
    },
    { title: "Wrong", numeric: true, cell: (row) => `${count(row.wrong)} of ${count(row.count)}` },
    { title: "Error", numeric: true, cell: (row) => percent(row.error) },
    { title: "Loss", numeric: true, cell: (row) => number(row.loss) },
  ];
  return [table(pairColumns, pairs), table(classColumns, worst)].map((content) => h("section.card.scroll", content));
}

export function predictionsView() {
  const row = h("div.side-by-side");
  const tables = new Slot("div.halves");
  const gallery = new Gallery();
  const rested = resting();
  let shown = [];
  const panelOf = (run) => shown.find((panel) => panel.run === run);
  const choose = ({ run, phase, epoch }, { name, query }) => {
    // Which classes count as "other" changes with the epoch.
    const tie = query.others && { epoch };
    change({ focus: run, ...tie, selection: selection(name, query, { run, phase, ...tie }) });
    gallery.reveal();
  };
  const chartsFor = keyed((run) => {
    const plotly_click = ({ points: [{ customdata, data }] }) => {
      if (data.type === "heatmap") choose(panelOf(run), customdata);
      else openSample(customdata.id, sampleFacts(customdata), originOf(panelOf(run), shown));
    };
    const chart = new Chart({ plotly_click });
    chart.element.classList.add("tall");
    return chart;
  });

  function draw(panels, focus, cell) {
    shown = panels;
    const { page } = state.predictions;
    const runs = panels.map((panel) => panel.run);
    const outputOf = (panel) => (state.predictions.output < panel.outputs ? state.predictions.output : 0);
    const answers = panels.map((panel) => askAbout(panel, "predictions", { epoch: panel.epoch }));
    const all = Promise.all(answers.map((answer) => answer.catch(() => false)));
    const charts = chartsFor(runs);
    fill(
      row,
      charts.map((chart) => chart.element),
    );
    charts.forEach((chart, i) => {
      const panel = panels[i];
      const selected = panel === focus ? cell?.query : null;
      const output = outputOf(panel);
      const outputs = Array.from({ length: panel.outputs }, (_, place) => [place, `Output ${place}`]);
      const controls = outputs.length > 1 && menu("Output", outputs, output, (value) => change({ output: value }));
      const figure = ([own, ...everyRun], colours) => {
        if (own.picture) return pictureFigure(own);
        return own.counts
          ? confusionFigure(own, everyRun, panel, selected, colours)
          : scatterFigure(own, everyRun, panel, output, colours);
      };
      chart.label(panelTitle(panel), { mark: swatch(runColour(panel.run)), controls });
      chart.show(
        Promise.all([answers[i], all]).then((both) => both.flat()),
        figure,
        [runs, selected, output, runColour(panel.run)],
      );
    });
    gallery.show({
      title: cell?.name ?? "Worst predictions",
      controls: [focusSwitch(panels, focus, change), clearButton(cell, change)],
      pending: askAbout(focus, "samples", { ...cell?.query, epoch: focus.epoch, page }),
      origin: originOf(focus, panels),
      epoch: focus.epoch,
      turn: (next) => change({ page: next }),
    });
    const mistakes =
      focus.kind === "classes" && rested().then(() => askAbout(focus, "mistakes", { epoch: focus.epoch }));
    tables.show(mistakes, (found) => found && mistakeTables(found, (value) => choose(focus, value)));
  }

  const content = [row, gallery.element, tables.element];
  return sideBySideView("predictions", { preferredPhase: "val", content, draw });
}
