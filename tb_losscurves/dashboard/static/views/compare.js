// What changed between two runs, or two moments of one, sample by sample.

import { axisTitle, Chart, LOG_AXIS } from "../parts/chart.js";
import { button, field, menu, segments } from "../parts/controls.js";
import { fill, h, notice, prose, Slot, swatch } from "../parts/dom.js";
import { count, literal, number, runLabel, short, UNITS } from "../parts/format.js";
import { aboutFacts, Gallery, openSample, pointHint } from "../parts/gallery.js";
import { describe } from "../parts/picker.js";
import { firstPair, phasesInRole, runOptions, runsWithSamples, whyNoSamples } from "../parts/selection.js";
import { ask, source } from "../parts/source.js";
import { pick, set, state } from "../parts/state.js";
import { assignColours, runColour } from "../parts/theme.js";

const change = (changes) => set({ page: 0, ...changes }, state.compare);
const signed = (value) => (value > 0 ? `+${number(value, 3)}` : number(value, 3));

function pairFacts({ target, prediction_a: a, prediction_b: b, loss_a: lossA, loss_b: lossB, about }) {
  const said = (name, prediction) =>
    prediction != null && [name, number(prediction), typeof target === "string" && prediction !== target && "wrong"];
  return [
    target != null && ["Target", number(target)],
    said("A", a),
    said("B", b),
    lossA != null && ["Loss A", short(lossA)],
    lossA != null && ["Loss B", short(lossB)],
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
  return [h("p.sentence", result.sentence), h("div.tiles", tiles), h("p.note", prose(result.caveat))];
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
    yaxis: { tickvals: places, ticktext: classes.map((row) => literal(row.name)), autorange: "reversed" },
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
    xaxis: { title: axisTitle(`Loss in A: ${runLabel(a)}`), ...scale },
    yaxis: { title: axisTitle(`Loss in B: ${runLabel(b)}`), ...scale },
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom", itemsizing: "constant" },
    uirevision: JSON.stringify([a, b, phase]),
  };
  const thinned =
    total > samples.length ? ` Showing ${count(samples.length)} of ${count(total)}, with the largest changes.` : "";
  return {
    data: [dots("unchanged", plain), dots("fixed", colours.good), dots("broken", colours.bad), equal],
    layout,
    caption: `Below the line, B is better.${thinned} ${pointHint()}`,
  };
}

/** The epochs and steps that a run's samples can be taken from. */
const momentsOf = ({ epochs, unit, steps = [] }) => [
  ["best", "Best"],
  ["last", "Latest"],
  ...(unit === "epoch" || !steps.length ? epochs.map((epoch) => [epoch, `${UNITS[unit]} ${epoch}`]) : []),
  ...steps.map((step) => [`step ${step}`, `Step ${count(step)}`]),
];

/** Those of A's phases that B has too, under whatever name. */
function sharedPhases(overview, a, b) {
  const roles = new Map(overview.roles);
  const role = (phase) => roles.get(phase) ?? phase;
  const common = a.phases.filter((phase) => b.phases.map(role).includes(role(phase)));
  return common.length ? common : a.phases;
}

export function compareView() {
  const bar = h("div.picker");
  const body = new Slot("div.view", "Comparing…");
  const element = h("div.view");
  const headline = h("section.card.summary");
  const row = h("div.side-by-side");
  const gallery = new Gallery();
  const moments = [h("span"), h("span")];
  let pair = null;
  const origin = () => ({ runs: [...new Set([pair.a, pair.b])], phase: pair.phase });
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
    fill(row, result.classes.length > 0 && byClass.element, result.has_one_loss && losses.element);
    byClass.label("Fixed and broken, by class");
    losses.label("Each sample's loss");
    if (result.classes.length) byClass.show(result, (_, colours) => classFigure(result, target, colours), target);
    if (result.has_one_loss) losses.show(result, (_, colours) => lossFigure(result, pair, colours));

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

  /** One run is compared from its first epoch to its best. */
  async function compare({ a, b, phase }) {
    const sides = await Promise.all([a, b].map((name) => describe({ name }, phase, "best")));
    const options = sides.map(momentsOf);
    const usual = [a === b ? options[0][2]?.[0] : "best", "best"];
    const at = options.map((its, side) =>
      pick(
        its.map(([value]) => value),
        state.compare.at?.[side],
        usual[side],
      ),
    );
    const asked = { a, b, phase, at };
    moments.forEach((place, side) => {
      const offered = options[side].filter(([value]) =>
        source.holds("compare", { ...asked, at: at.with(side, value) }),
      );
      const choose = (value) => change({ a, b, at: at.with(side, value) });
      fill(place, offered.length > 0 && menu(`Moment of ${"AB"[side]}`, offered, at[side], choose));
    });
    return [asked, await ask("compare", asked)];
  }

  function update(overview) {
    const chosen = state.compare;
    const runs = runsWithSamples(overview);
    if (!runs.length) return fill(element, h("div.card", notice(whyNoSamples(overview))));
    const names = runs.map((run) => run.name);
    // The best run goes second, so that "fixed" is what it gained on the runner-up.
    const [best, runnerUp = best] = firstPair(overview);
    const [a, b] = [pick(names, chosen.a, runnerUp.name), pick(names, chosen.b, best.name)];
    const phases = sharedPhases(overview, ...[a, b].map((name) => runs[names.indexOf(name)]));
    const phase = pick(phases, chosen.phase, ...phasesInRole(overview, "val"), "test");
    assignColours([...new Set([a, b])]);
    const swap = () => change({ a: b, b: a, at: pair?.at.toReversed() ?? null, target: null });
    const runField = (side, run) => {
      const letter = "AB"[side];
      const choose = (value) => change({ a, b, [letter.toLowerCase()]: value, at: null, target: null });
      const runMenu = menu(`Run ${letter}`, runOptions(overview.sampled), run, choose);
      return h("div.field", swatch(runColour(run)), letter, runMenu, moments[side]);
    };
    fill(
      bar,
      runField(0, a),
      button("⇄", swap, { "aria-label": "Swap A and B", title: "Swap A and B" }),
      runField(1, b),
      field("Phase", phases, phase, (value) => change({ phase: value, target: null })),
    );
    fill(element, bar, body.element);
    body.show(compare({ a, b, phase }), ([asked, result]) => {
      pair = asked;
      return draw(result);
    });
  }

  return { element, update, shown: () => pair };
}
