// Numbers and names as people read them.

const NOTHING = "–";

/** JSON has no NaN or infinity, so the server sends those as text. */
export function number(value, digits = 4) {
  if (value == null) return NOTHING;
  if (Array.isArray(value)) return value.map((item) => number(item, 3)).join(", ");
  if (typeof value !== "number") return String(value);
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e6)) return value.toExponential(digits - 2).replace("e+", "e");
  return size >= 10 ** digits ? count(Math.round(value)) : value === 0 ? "0" : value.toPrecision(digits);
}

export const short = (value) =>
  number(value, 3)
    .replace(/(\.\d*?)0+(?=e|$)/, "$1")
    .replace(/\.(?=e|$)/, "");

export const count = (value) => (value == null ? NOTHING : value.toLocaleString("en-US"));

export const percent = (value, digits = 1) =>
  typeof value === "number" ? `${(100 * value).toFixed(digits)}%` : number(value);

export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${(seconds / 60).toFixed(0)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function setting(value) {
  if (typeof value === "number" && !Number.isInteger(value)) return String(Number(value.toPrecision(6)));
  return value == null ? NOTHING : String(value);
}

const METRICS = new Map([
  ["loss", "Loss"],
  ["top1_error", "Top-1 error"],
]);

export const metricTitle = (metric) => METRICS.get(metric) ?? metric;

export const rankingLabel = ({ metric, phases }) =>
  `${phases.join(" or ")} ${METRICS.get(metric)?.toLowerCase() ?? metric}`.trim();

let runLabels = new Map();

export function labelRuns(pairs) {
  runLabels = new Map(pairs);
}

/** A run's or a group's name, which the server has shortened by what tells it apart. */
export const runLabel = (name) => runLabels.get(name) ?? name;

export const metricValue = (metric, value) => (metric === "top1_error" ? percent(value, 2) : number(value));

/** Shorten in the middle, since long ids and settings tend to differ at their ends. */
export function clipped(text, length) {
  const letters = [...text];
  if (letters.length <= length) return text;
  const half = Math.floor(length / 2);
  return `${letters.slice(0, half - 1).join("")}…${letters.slice(-half).join("")}`;
}

/** Plotly reads tags, entities and %{...} in its strings. Every name passes through here on its way in. */
export const literal = (text) => String(text).replace(/[&<>%$]/g, (letter) => `&#${letter.charCodeAt(0)};`);

/** What a run's sample records are numbered by. A run without epochs counts its passes over the data. */
export const UNITS = { epoch: "Epoch", pass: "Pass" };
