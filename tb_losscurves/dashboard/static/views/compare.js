// What changed between two runs, sample by sample.

import { axisTitle, Chart, LOG_AXIS } from "../parts/chart.js";
import { button, field, menu, segments } from "../parts/controls.js";
import { fill, h, notice, Slot, swatch } from "../parts/dom.js";
import { clipped, count, literal, number, short } from "../parts/format.js";
import { aboutFacts, Gallery, openSample } from "../parts/gallery.js";
import { NO_SAMPLES } from "../parts/picker.js";
import { firstPair, phasesInRole, runsWithSamples } from "../parts/selection.js";
import { ask } from "../parts/source.js";
import { pick, set, state } from "../parts/state.js";
import { assignColours, runColour } from "../parts/theme.js";

const ONE_RUN = "Only one run has per-sample records. Train another on the same data, and compare them here.";

const change = (changes) => set({ page: 0, ...changes }, state.compare);
const signed = (value) => (value > 0 ? `+${number(value, 3)}` : number(value, 3));

function pairFacts({ target, prediction_a: a, prediction_b: b, loss_a: lossA, loss_b: lossB, about }) {
  const said = (name, prediction) =>
    prediction != null && [name, number(prediction), typeof target === "string" && prediction !== target && "wrong"];
  return [
    target != null && ["Target", number(target)],
    said("A", a),
    said("B", b),
    lossA != null && ["Loss", `${short(lossA)} → ${short(lossB)}`],
    ...aboutFacts(about),
  ].filter(Boolean);
}

function summary(result) {
  const tile = (value, label, kind = "") => h("div.tile", h("strong", { class: kind }, value), h("span.note", label));
  const [low, high] = result.loss_interval;
  const tiles = [
    result.fixed != null && [
      tile(count(result.fixed), "fixed: wrong in A, right in B", "good"),
      tile(count(result.broken), "broken: right in A, wrong in B", "bad"),
    ],
    result.has_one_loss && tile(signed(result.loss_delta), `loss, B minus A (95%: ${signed(low)} to ${signed(high)})`),
    tile(result.p_value < 1e-4 ? "p < 0.0001" : `p = ${short(result.p_value)}`, result.test),
  ];
  return [h("p.sentence", result.sentence), h("div.tiles", tiles), h("p.note", result.caveat)];
}

function classFigure({ classes, class_count: total }, selected, colours) {
  const places = classes.map((_, place) => place);
  const bars = (name, sign, color) => ({
    type: "bar",
    orientation: "h",
    name,
    y: places,
    x: classes.map((row) => sign * row[name]),
    text: classes.map((row) => (row[name] ? count(row[name]) : "")),
    textposition: "outside",
    cliponaxis: false,
    customdata: classes.map((row) => row.target),
    hovertext: classes.map((row) => `${literal(row.name)}: <b>${count(row[name])}</b> ${name}`),
    hovertemplate: "%{hovertext}<extra></extra>",
    marker: { color, opacity: classes.map((row) => (selected === null || row.target === selected ? 1 : 0.35)) },
    showlegend: true,
  });
  const reach = 1.15 * Math.max(1, ...classes.flatMap((row) => [row.fixed, row.broken]));
  const layout = {
    barmode: "relative",
    xaxis: {
      title: axisTitle("← samples broken · samples fixed →"),
      range: [-reach, reach],
      showticklabels: false,
      showgrid: false,
    },
    yaxis: { tickvals: places, ticktext: classes.map((row) => literal(clipped(row.name, 20))), autorange: "reversed" },
  };
  const subset = total > classes.length ? `The ${classes.length} of ${count(total)} classes that changed most. ` : "";
  return {
    data: [bars("broken", -1, colours.bad), bars("fixed", 1, colours.good)],
    layout,
    caption: `${subset}Click a bar to see its samples.`,
  };
}

function lossFigure({ samples, total }, { a, b, phase }, colours) {
  const losses = samples.flatMap((sample) => [sample.loss_a, sample.loss_b]).filter((loss) => typeof loss === "number");
  const positive = losses.filter((loss) => loss > 0);
  const log = positive.length > 0 && losses.every((loss) => loss >= 0);
  const ends = [Math.min(...(log ? positive : losses)), Math.max(...losses)];
  // A log axis has no zero, so a loss of exactly zero is drawn at the smallest loss above it.
  const place = (loss) => (loss === 0 && log ? ends[0] : loss);
  const dots = (name, color) => {
    const points = samples.filter((sample) => (sample.change ?? "unchanged") === name);
    return {
      mode: "markers",
      name,
      x: points.map((sample) => place(sample.loss_a)),
      y: points.map((sample) => place(sample.loss_b)),
      customdata: points,
      text: points.map(
        (sample) => `Sample ${literal(sample.id)}<br>Loss ${number(sample.loss_a)} → ${number(sample.loss_b)}`,
      ),
      hovertemplate: "%{text}<extra></extra>",
      marker: { color, size: samples.length > 300 ? 5 : 8, opacity: 0.7 },
      showlegend: points.length < samples.length,
    };
  };
  const equal = {
    x: ends,
    y: ends,
    mode: "lines",
    line: { color: colours.muted, width: 1, dash: "dot" },
    hoverinfo: "skip",
    showlegend: false,
  };
  const plain = samples.some((sample) => sample.change) ? colours.faint : colours.good;
  const scale = log ? LOG_AXIS : { type: "linear" };
  const layout = {
    xaxis: { title: axisTitle(`Loss in A: ${clipped(a, 40)}`), ...scale },
    yaxis: { title: axisTitle(`Loss in B: ${clipped(b, 40)}`), ...scale },
    showlegend: true,
    legend: { x: 0.01, y: 0.99, itemsizing: "constant", bgcolor: "rgba(0,0,0,0)" },
    uirevision: JSON.stringify([a, b, phase]),
  };
  const thinned =
    total > samples.length ? ` Showing ${count(samples.length)} of ${count(total)}, with the largest changes.` : "";
  return {
    data: [dots("unchanged", plain), dots("fixed", colours.good), dots("broken", colours.bad), equal],
    layout,
    caption: `Below the line, B is better.${thinned}`,
  };
}

export function compareView() {
  const bar = h("div.picker");
  const body = new Slot("div.view", "Comparing…");
  const element = h("div.view");
  const headline = h("section.card.summary");
  const row = h("div.side-by-side");
  const gallery = new Gallery();
  let pair = null;
  const origin = () => ({ runs: [pair.a, pair.b], phase: pair.phase });
  const byClass = new Chart({
    plotly_click: ({ points: [point] }) => {
      change({ change: point.data.name, target: point.customdata });
      gallery.reveal();
    },
  });
  const losses = new Chart({
    plotly_click: ({ points: [{ customdata }] }) => openSample(customdata.id, pairFacts(customdata), origin()),
  });
  for (const chart of [byClass, losses]) chart.element.classList.add("medium");

  function draw(result) {
    const ofClasses = result.fixed != null;
    const target = result.classes.some((each) => each.target === state.compare.target) ? state.compare.target : null;
    fill(headline, summary(result));
    fill(row, result.classes.length > 0 && byClass.element, losses.element);
    byClass.label("Fixed and broken, by class");
    losses.label("Each sample's loss");
    if (result.classes.length) byClass.show(result, (_, colours) => classFigure(result, target, colours), target);
    losses.show(result, (_, colours) => lossFigure(result, pair, colours));

    const names = ofClasses ? { broken: "Broken", fixed: "Fixed" } : { broken: "Worse", fixed: "Better" };
    const classes = [[null, "All classes"], ...result.classes.map((each) => [each.target, each.name])];
    gallery.show({
      title: `${names[state.compare.change]} in B`,
      controls: [
        segments("Change", Object.entries(names), state.compare.change, (value) => change({ change: value })),
        classes.length > 1 && menu("Class", classes, target, (value) => change({ target: value })),
      ],
      pending: ask("changes", { ...pair, change: state.compare.change, target, page: state.compare.page }),
      origin: origin(),
      turn: (page) => change({ page }),
      facts: pairFacts,
    });
    return [headline, row, gallery.element];
  }

  function update(overview) {
    const chosen = state.compare;
    const runs = runsWithSamples(overview);
    if (runs.length < 2) return fill(element, h("div.card", notice(runs.length ? ONE_RUN : NO_SAMPLES)));
    const names = runs.map((run) => run.name);
    // The best run goes second, so that "fixed" is what it gained on the runner-up.
    const [best, runnerUp] = firstPair(overview, { needsBoth: true });
    const b = pick(names, chosen.b, best.name);
    const a = pick(
      names.filter((name) => name !== b),
      chosen.a,
      runnerUp.name,
    );
    const [phasesA, phasesB] = [a, b].map((name) => runs[names.indexOf(name)].sample_phases);
    const common = phasesA.filter((phase) => phasesB.includes(phase));
    const phases = common.length ? common : phasesA;
    pair = { a, b, phase: pick(phases, chosen.phase, ...phasesInRole(overview, "val"), "test"), at: chosen.at };
    assignColours([a, b]);
    const swap = () => change({ a: b, b: a });
    const runField = (letter, run, other, choose) =>
      h(
        "label.field",
        swatch(runColour(run)),
        letter,
        menu(`Run ${letter}`, names, run, (value) => (value === other ? swap() : choose(value))),
      );
    fill(
      bar,
      runField("A", a, b, (value) => change({ a: value, b })),
      button("⇄", swap, { "aria-label": "Swap A and B", title: "Swap A and B" }),
      runField("B", b, a, (value) => change({ a, b: value })),
      field("Phase", phases, pair.phase, (phase) => change({ phase })),
      segments(
        "Epoch",
        [
          ["best", "Best"],
          ["last", "Latest"],
        ],
        chosen.at,
        (at) => change({ at }),
      ),
    );
    fill(element, bar, body.element);
    body.show(ask("compare", pair), draw);
  }

  return { element, update };
}
