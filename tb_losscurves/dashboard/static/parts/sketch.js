// A still picture of a line chart. It stands in while plotly starts, which takes longer than all the rest.

import { svg } from "./dom.js";
import { short } from "./format.js";
import { theme } from "./theme.js";

const MARGIN = { left: 58, right: 10, top: 8, bottom: 48 };

function scale(values, axis, from, to) {
  const warp = axis.type === "log" ? Math.log10 : Number;
  const usable = (axis.range ?? values).filter((value) => value !== null && Number.isFinite(warp(value)));
  const ends = [Math.min, Math.max].map((end) => usable.reduce((a, b) => end(a, b), usable[0] ?? 1));
  const [low, high] = ends.map(warp);
  const place = (value) => (value === null ? NaN : from + ((to - from) * (warp(value) - low)) / (high - low || 1));
  const label = (value) => (axis.tickformat?.endsWith("%") ? `${short(100 * value)}%` : short(value));
  return { place, ticks: ends.map((value) => ({ at: place(value), text: label(value) })) };
}

export function sketch({ data, layout }, width, height) {
  const lines = data.filter((trace) => trace.mode.includes("lines") && trace.line.width);
  const all = (key) => lines.flatMap((trace) => trace[key]);
  const bottom = height - MARGIN.bottom;
  const x = scale(all("x"), layout.xaxis, MARGIN.left, width - MARGIN.right);
  const y = scale(all("y"), layout.yaxis, bottom, MARGIN.top);
  const path = (trace) => {
    const points = trace.x.map((value, i) => [x.place(value), y.place(trace.y[i])]);
    const isDrawn = (i) => points[i]?.every(Number.isFinite);
    const d = points
      .map((point, i) => (isDrawn(i) ? `${isDrawn(i - 1) ? "L" : "M"}${point.map(Math.round)}` : ""))
      .join("");
    const dashes = trace.line.dash === "solid" ? null : trace.line.dash;
    return svg("path", {
      d,
      fill: "none",
      stroke: trace.line.color,
      "stroke-width": trace.line.width,
      "stroke-dasharray": dashes,
    });
  };
  const text = (left, top, anchor, content) =>
    svg("text", { x: left, y: top, "text-anchor": anchor, fill: theme.muted }, content);
  return svg(
    "svg",
    { class: "sketch", width, height },
    lines.map(path),
    x.ticks.map((tick, i) => text(tick.at, bottom + 18, i ? "end" : "start", tick.text)),
    y.ticks.map((tick) => text(MARGIN.left - 6, tick.at + 4, "end", tick.text)),
    text((MARGIN.left + width) / 2, height - 8, "middle", layout.xaxis.title.text),
  );
}
