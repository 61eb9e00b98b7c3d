// One metric's chart in the Curves view.

import { rangeWithoutBlowUps } from "./blow_ups.js";
import { axisTitle, Chart, LOG_AXIS } from "./chart.js";
import { button, toggle } from "./controls.js";
import { curveTraces, markTraces, otherRunsTrace } from "./curve_traces.js";
import { h, svg } from "./dom.js";
import { metricTitle, metricValue, plural } from "./format.js";
import { ask, source } from "./source.js";
import { go, set, state, stepSelection } from "./state.js";
import { runColour } from "./theme.js";

const NO_CURVES = { curves: [] };
const CURVES_IN_ONE_TOOLTIP = 8;
const CLICK_PIXELS = 12;
const DOUBLE_CLICK_MS = 300;
const TIME_UNITS = [
  { name: "hours", seconds: 3600, from: 7200 },
  { name: "minutes", seconds: 60, from: 180 },
  { name: "seconds", seconds: 1, from: -Infinity },
];

export function lineSample(dashes) {
  const line = { x1: 0, x2: 26, y1: 4, y2: 4, stroke: "currentColor", "stroke-width": 2 };
  return svg("svg", { width: 26, height: 8 }, svg("line", { ...line, "stroke-dasharray": dashes }));
}

const finite = (curve) => curve.y.filter((value) => value !== null);

/** The point under the pointer, if the samples of its step are stored. */
function clickedStep({ points, event }) {
  const height = event.clientY - event.target.getBoundingClientRect().top;
  const distance = (point) => Math.abs(point.yaxis.d2p(point.y) - height);
  const [nearest] = points.filter((point) => point.data.sampledPhase).sort((a, b) => distance(a) - distance(b));
  if (!nearest || distance(nearest) > CLICK_PIXELS) return null;
  return { run: nearest.data.run, phase: nearest.data.sampledPhase, step: nearest.x };
}

function showStep({ run, phase, step }) {
  if (!source.holds("step_samples", { run, phase, step, page: 0 })) return;
  Object.assign(state.samples, {
    runs: [run],
    focus: run,
    phase,
    selection: stepSelection({ run, phase }, step),
    page: 0,
  });
  go("samples");
}

export class CurveChart extends Chart {
  #secondsInUnit = 1;
  #scale = null; // what the vertical axis's numbers mean
  #height = null; // the user's own vertical range, and the scale that it was chosen on

  constructor(metric, onZoom) {
    let click = null;
    super({
      plotly_relayout: (event) => {
        const isDragged = (axis) => `${axis}.range[0]` in event || `${axis}.range[1]` in event;
        if (event["yaxis.autorange"]) this.#height = null;
        else if (isDragged("yaxis")) this.#height = { scale: this.#scale, range: [...this.yRange] };
        if (event["xaxis.autorange"]) onZoom(null);
        else if (isDragged("xaxis"))
          onZoom(this.xRange.map((edge) => edge * this.#secondsInUnit).sort((a, b) => a - b));
      },
      // A double click zooms out, and starts with a click.
      plotly_click: (event) => {
        const found = clickedStep(event);
        clearTimeout(click);
        if (found) click = setTimeout(() => showStep(found), DOUBLE_CLICK_MS);
      },
      plotly_doubleclick: () => clearTimeout(click),
    });
    this.metric = metric;
  }

  /** `scope` names the experiment. `resets` counts the times that the zoom was undone. */
  update({ scope, phases, remove, ...look }) {
    const { runs, others, axis, grouped, zoom, smoothing } = look;
    const { metric } = this;
    const title = metricTitle(metric);
    this.label(title, {
      controls: remove && button("×", remove, { "aria-label": `Remove ${title}`, title: "Remove" }),
    });
    const common = { ...scope, metric, axis, window: zoom };
    const pending = Promise.all([
      runs.length
        ? ask("curves", { ...common, runs, phases, grouped, smoothing: smoothing ? [smoothing] : [] })
        : NO_CURVES,
      others.length ? ask("outlines", common) : NO_CURVES,
    ]).then(([own, outlines]) => {
      if (own.curves.length || outlines.curves.some((curve) => others.includes(curve.run))) return [own, outlines];
      throw new Error(
        runs.length ? `No run on show has ${title} for these phases and this axis.` : "Tick a run in the leaderboard.",
      );
    });
    const { clip, superseded } = state.curves;
    const options = { ...look, clip, superseded };
    return this.show(pending, (answers, colours) => this.#figure(answers, colours, options), [
      options,
      runs.map((run) => runColour(run)),
    ]);
  }

  #figure([{ curves }, outlines], colours, options) {
    const { metric } = this;
    const { axis, zoom, log } = options;
    const wanted = new Set(options.others);
    const grey = outlines.curves.filter((curve) => wanted.has(curve.run));
    const end = Math.max(...[...curves, ...grey].map((curve) => curve.x.at(-1) ?? 0));
    const unit = axis === "time" ? TIME_UNITS.find(({ from }) => end >= from) : { seconds: 1 };
    this.#secondsInUnit = unit.seconds;
    const isError = metric === "top1_error";
    const look = {
      ...options,
      colours,
      xOf: (xs) => (unit.seconds === 1 ? xs : xs.map((x) => x / unit.seconds)),
      format: isError ? ".2%" : ".5~g",
      describe: (value) => metricValue(metric, value),
      unified: axis !== "time" && !grey.length && curves.length <= CURVES_IN_ONE_TOOLTIP,
    };
    const range = metric === "loss" && !log ? rangeWithoutBlowUps([...curves, ...grey].map(finite)) : null;
    this.#scale = `${axis} ${log} ${options.clip} ${options.resets}`;
    const height = this.#height?.scale === this.#scale ? this.#height.range : options.clip && range;
    const layout = {
      hovermode: look.unified ? "x unified" : "closest",
      xaxis: {
        title: axisTitle({ epoch: "Epoch", step: "Step", time: `Time since the run began (${unit.name})` }[axis]),
        uirevision: `${axis} ${zoom}`,
        ...(axis !== "time" && !zoom && end < 8 && { dtick: 1 }),
        ...(zoom ? { range: look.xOf(zoom) } : { autorange: true }),
      },
      yaxis: {
        title: axisTitle(metricTitle(metric)),
        ...(log ? LOG_AXIS : { type: "linear" }),
        ...(isError && { tickformat: "~%" }),
        ...(height ? { range: [...height] } : { autorange: true }),
      },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    };
    const data = [
      ...(grey.length ? [otherRunsTrace(grey, look)] : []),
      // Bands and raw lines go beneath all the main lines, and the best run goes on top.
      ...curves
        .toReversed()
        .flatMap((curve) => curveTraces(curve, look))
        .sort((a, b) => a.showlegend - b.showlegend),
      ...markTraces(curves, look),
    ];
    const note = [
      curves.some((curve) => curve.low) && "Line: mean of the seeds. Band: their lowest to highest.",
      options.smoothing && `Smoothed with weight ${options.smoothing}; the faint line is raw.`,
    ].filter(Boolean);
    const remarks = [...note, outlines.note].map((text) => text && h("span", text));
    return { data, layout, note: note.join(" "), caption: [remarks, caption(curves, options, range !== null)] };
  }
}

function caption(curves, options, blownUp) {
  const change = (changes) => set(changes, state.curves);
  const some = (key) => curves.some((curve) => curve[key]?.length);
  const absent = options.runs.filter((run) => !curves.some((curve) => curve.run === run));
  const lone = new Set(curves.filter((curve) => curve.x.length === 1).map((curve) => curve.phase || "no phase"));
  const why = options.axis === "epoch" ? "this metric or an epoch axis" : "this metric";
  const belowZero = options.log && curves.some((curve) => finite(curve).some((value) => value <= 0));
  return [
    !source.isReport &&
      curves.some((curve) => curve.has_step_samples) &&
      h("span", "Click a training step for its samples."),
    lone.size > 0 && h("span", `◆ logged once: ${[...lone].join(", ")}`),
    some("non_finite") && h("span", "✖ NaN or infinite"),
    some("restarts") && h("span", "▲ restart"),
    some("superseded") &&
      toggle("Show what restarts replaced", options.superseded, (superseded) => change({ superseded })),
    blownUp && toggle("Cut off losses that blew up", options.clip, (clip) => change({ clip })),
    belowZero && h("span", "A log scale leaves out zero and negative values."),
    absent.length > 0 && h("span", { title: absent.join("\n") }, `${plural(absent.length, "run")} without ${why}`),
  ];
}
