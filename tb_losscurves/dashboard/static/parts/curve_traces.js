// From the server's curves to plotly's traces.

import { literal, plural, runLabel } from "./format.js";
import { runColour, translucent } from "./theme.js";

const DASHES = ["2,3", "9,3,2,3", "14,4", "9,3,2,3,2,3"];
const FEW_POINTS = 12;

/** Each phase with its SVG dash pattern, as pairs. Training is solid and validation dashed. */
export function dashPatterns(phases, roles) {
  const roleOf = new Map([["", "train"], ...roles]);
  const rest = phases.filter((phase) => !roleOf.has(phase));
  const byRole = { train: null, val: "6,4" };
  return phases.map((phase) => [
    phase,
    roleOf.has(phase) ? byRole[roleOf.get(phase)] : DASHES[rest.indexOf(phase) % DASHES.length],
  ]);
}

/** Curves joined into one trace by gaps. Plotly's cost is mostly for each trace, not each point. */
function joined(curves, xOf) {
  return {
    x: curves.flatMap((curve) => [...xOf(curve.x), null]),
    y: curves.flatMap((curve) => [...curve.y, null]),
  };
}

/** `look` holds the colours, the dashes, the smoothing, the hover format, and `xOf`, which scales x. */
export function curveTraces(curve, look) {
  const { colours, xOf } = look;
  const color = runColour(curve.run, colours);
  const dash = new Map(look.dashes).get(curve.phase)?.replace(/\d+/g, "$&px") ?? "solid";
  const name = literal([runLabel(curve.run), curve.phase].filter(Boolean).join(" · "));
  const x = xOf(curve.x);
  const quiet = { run: curve.run, mode: "lines", hoverinfo: "skip", showlegend: false };
  const traces = [];
  const drawn = curve.smoothed?.[look.smoothing] ?? curve;
  if (curve.low) {
    const outline = { x: [...x, ...x.toReversed()], y: [...drawn.high, ...drawn.low.toReversed()], connectgaps: true };
    traces.push({ ...quiet, ...outline, fill: "toself", fillcolor: translucent(color, 0.16), line: { width: 0 } });
  }
  if (look.superseded && curve.superseded?.length) {
    const line = { color: translucent(color, 0.4), width: 1, dash };
    traces.push({ ...quiet, ...joined(curve.superseded, xOf), mode: "lines+markers", line, marker: { size: 4 } });
  }
  if (look.smoothing) traces.push({ ...quiet, x, y: curve.y, line: { color: translucent(color, 0.15), width: 1 } });
  const value = look.smoothing ? `%{customdata:${look.format}} (smoothed %{y:${look.format}})` : `%{y:${look.format}}`;
  traces.push({
    run: curve.run,
    legendrank: look.runs.indexOf(curve.run) + (dash === "solid" ? 0 : 0.5),
    name,
    x,
    y: drawn.y,
    sampledPhase: curve.has_step_samples && curve.phase,
    customdata: curve.y,
    mode: curve.y.filter((point) => point !== null).length <= FEW_POINTS ? "lines+markers" : "lines",
    line: { color, dash, width: 1.8 },
    marker: x.length === 1 ? { size: 9, symbol: "diamond" } : { size: 4 },
    showlegend: true,
    hovertemplate: look.unified
      ? `${name}: <b>${value}</b><extra></extra>`
      : `${name}<br>${look.axis} %{x}: <b>${value}</b><extra></extra>`,
  });
  return traces;
}

export function otherRunsTrace(curves, { colours, xOf, axis, format }) {
  const text = curves.flatMap((curve) =>
    new Array(curve.x.length + 1).fill(literal(`${runLabel(curve.run)} · ${curve.phase}`)),
  );
  return {
    ...joined(curves, xOf),
    name: "other runs",
    text,
    mode: "lines",
    line: { color: translucent(colours.faint, 0.7), width: 1 },
    showlegend: true,
    hovertemplate: `%{text}<br>${axis} %{x}: <b>%{y:${format}}</b><extra></extra>`,
  };
}

function marks(name, points, marker, extra) {
  if (!points.length) return [];
  const column = (key) => points.map((point) => point[key]);
  const trace = { name, x: column("x"), y: column("y"), text: column("text"), mode: "markers", showlegend: true };
  return [
    { ...trace, marker: { color: column("colour"), ...marker }, hovertemplate: "%{text}<extra></extra>", ...extra },
  ];
}

/** Best points sit on their curves. Non-finite points and restarts sit on the chart's top and bottom edges. */
export function markTraces(curves, look) {
  const { colours, xOf } = look;
  const points = (xsOf, yOf, what) =>
    curves.flatMap((curve) =>
      xOf(xsOf(curve) ?? []).map((x) => ({
        x,
        y: yOf(curve),
        colour: runColour(curve.run, colours),
        text: literal(`${runLabel(curve.run)} · ${curve.phase}: ${what(curve)}`),
      })),
    );
  const bestPlace = ({ run, phase, x }) => {
    const best = new Map(look.bests).get(run);
    return best?.phase === phase ? x.indexOf(best[look.axis]) : -1;
  };
  const best = points(
    (curve) => (bestPlace(curve) < 0 ? [] : [curve.x[bestPlace(curve)]]),
    (curve) => curve.y[bestPlace(curve)],
    (curve) => `best, ${look.describe(curve.y[bestPlace(curve)])}`,
  );
  const remaining = curves.flatMap((curve) =>
    (curve.remaining ?? []).map(([x, y, seeds]) => ({
      x: xOf([x])[0],
      y,
      colour: runColour(curve.run, colours),
      text: plural(seeds, "seed"),
    })),
  );
  const edge = { yaxis: "y2", cliponaxis: false };
  return [
    ...marks(
      look.axis === "epoch" ? "best epoch" : "best",
      best,
      { size: 11, line: { color: colours.card, width: 2 } },
      look.unified && { hovertemplate: null, hoverinfo: "skip" },
    ),
    ...marks(
      "fewer seeds from here",
      remaining,
      { symbol: "square", size: 7 },
      { mode: "markers+text", textposition: "top right" },
    ),
    ...marks(
      "NaN or infinite",
      points(
        (curve) => curve.non_finite,
        () => 0.98,
        () => "not finite",
      ),
      { symbol: "x", size: 9 },
      edge,
    ),
    ...marks(
      "restart",
      points(
        (curve) => curve.restarts,
        () => 0.02,
        () => "restarted here",
      ),
      { symbol: "triangle-up", size: 11 },
      edge,
    ),
  ];
}
