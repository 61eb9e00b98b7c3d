// Figures of per-sample losses in bins. The bins are the same for every run and epoch on show.

import { axisTitle } from "./chart.js";
import { count, literal, percent, runLabel, short, UNITS } from "./format.js";
import { runColour, translucent } from "./theme.js";

const MOST_TICKS = 7;
const SPECIAL = { zero: "≤ 0", non_finite: "NaN" };

const edge = (bin, perDecade) => short(10 ** (bin / perDecade));

export const binName = (bin, perDecade) =>
  ({ zero: "zero or less", non_finite: "NaN or infinite" })[bin] ??
  `${edge(Number(bin), perDecade)} to ${edge(Number(bin) + 1, perDecade)}`;

/** The bins in use, in order, with their places on the axis. Zero and NaN take the two ends. */
export function binAxis(histograms, perDecade) {
  const used = new Set(histograms.flatMap((histogram) => Object.keys(histogram.bins)));
  const numbers = [...used].filter((bin) => !(bin in SPECIAL)).map(Number);
  const [low, high] = numbers.length ? [Math.min(...numbers), Math.max(...numbers)] : [0, 0];
  const bins = Array.from({ length: high - low + 1 }, (_, i) => String(low + i));
  if (used.has("zero")) bins.unshift("zero", null);
  if (used.has("non_finite")) bins.push(null, "non_finite");
  const stride = 2 ** Math.max(0, Math.ceil(Math.log2(bins.length / MOST_TICKS)));
  const ticks = bins.flatMap((bin, place) => {
    if (bin in SPECIAL) return [[place, SPECIAL[bin]]];
    const crowded = bins[place - 1] === null;
    return bin !== null && bin % stride === 0 && !crowded ? [[place - 0.5, edge(bin, perDecade)]] : [];
  });
  const axis = {
    title: axisTitle("Loss (log scale)"),
    tickvals: ticks.map(([place]) => place),
    ticktext: ticks.map(([, text]) => text),
    range: [-0.5, bins.length - 0.5],
  };
  return { bins, axis, perDecade };
}

const share = (histogram, bin) => (histogram.bins[bin] ?? 0) / histogram.total;
const tip = (histogram, bin, perDecade) =>
  `Loss ${binName(bin, perDecade)}<br><b>${count(histogram.bins[bin] ?? 0)}</b> samples (${percent(share(histogram, bin))})`;

export const largestShare = (histograms) =>
  Math.max(...histograms.map((histogram) => Math.max(...Object.values(histogram.bins)) / histogram.total));

/** Epochs across, loss upwards. The shade is the square root of the share, so that thin tails show. */
export function heatmapFigure(
  { phase, epoch, unit, epochs: listed },
  histograms,
  { bins, axis, perDecade },
  top,
  selected,
  colours,
) {
  const epochs = histograms.map((histogram) => histogram.epoch);
  const grid = (cell) =>
    bins.map((bin) => histograms.map((histogram) => (histogram.bins[bin] ? cell(histogram, bin) : null)));
  const marks = [0.05, 0.25, 0.6, 1].map((part) => Number((part * top).toPrecision(1))).filter((value) => value <= top);
  const held = new Set(listed);
  const lack = (histogram) => (held.has(histogram.epoch) ? "" : " (samples not in this report)");
  const trace = {
    type: "heatmap",
    x: epochs,
    z: grid((histogram, bin) => Math.sqrt(share(histogram, bin))),
    text: grid(
      (histogram, bin) => `${UNITS[unit]} ${histogram.epoch}${lack(histogram)}<br>${tip(histogram, bin, perDecade)}`,
    ),
    customdata: grid((_, bin) => bin),
    zmin: 0,
    zmax: Math.sqrt(top),
    colorscale: [
      [0, translucent(colours.good, 0.1)],
      [0.55, translucent(colours.good, 0.9)],
      [1, translucent(colours.ink, 1)],
    ],
    colorbar: {
      thickness: 8,
      outlinewidth: 0,
      xpad: 4,
      tickvals: marks.map(Math.sqrt),
      ticktext: marks.map((value) => `${short(100 * value)}%`),
    },
    hoverongaps: false,
    hovertemplate: "%{text}<extra></extra>",
  };
  const half = (epochs[1] - epochs[0] || 1) / 2;
  const column = { type: "rect", x0: epoch - half, x1: epoch + half };
  const shapes = [{ ...column, yref: "paper", y0: 0, y1: 1, line: { color: colours.muted, width: 1, dash: "dot" } }];
  const place = selected === null ? -1 : bins.indexOf(selected);
  if (place >= 0) shapes.push({ ...column, y0: place - 0.5, y1: place + 0.5, line: { color: colours.ink, width: 2 } });
  const xaxis = { title: axisTitle(UNITS[unit]), showgrid: false, ...(epochs.at(-1) < 8 && { dtick: 1 }) };
  return {
    data: [trace],
    layout: { xaxis, yaxis: { ...axis, showgrid: false }, shapes, uirevision: `${phase} ${bins[0]}` },
  };
}

/** Each run's chosen epoch, as bars. */
export function histogramFigure(histograms, { bins, axis, perDecade }, selected, colours) {
  const data = histograms.map((histogram) => {
    const used = bins.filter((bin) => histogram.bins[bin]);
    const name = literal(runLabel(histogram.run));
    return {
      type: "bar",
      run: histogram.run,
      name,
      x: used.map((bin) => bins.indexOf(bin)),
      y: used.map((bin) => share(histogram, bin)),
      width: 0.86 / histograms.length,
      customdata: used,
      hovertext: used.map((bin) => `${name}<br>${tip(histogram, bin, perDecade)}`),
      hovertemplate: "%{hovertext}<extra></extra>",
      marker: {
        color: runColour(histogram.run, colours),
        opacity: used.map((bin) => (selected === null || bin === selected ? 1 : 0.35)),
      },
      showlegend: true,
    };
  });
  const yaxis = { title: axisTitle("Share of samples"), tickformat: "~%" };
  return { data, layout: { xaxis: axis, yaxis, barmode: "group", bargap: 0.14, uirevision: bins[0] } };
}
