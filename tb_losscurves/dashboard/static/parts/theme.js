// Colours. Runs take Okabe and Ito's palette for colour-blind readers, with its yellow darkened on white.

import { save, state } from "./state.js";

export const LIGHT = {
  page: "#f5f6f8",
  card: "#ffffff",
  ink: "#1d2329",
  muted: "#5d6772",
  line: "#e2e5e9",
  faint: "#c3c9d0",
  accent: "#b85400",
  good: "#0072b2",
  bad: "#c25100",
  runs: ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#30363d", "#a89c00"],
};

const DARK = {
  page: "#212325",
  card: "#2c2f32",
  ink: "#e9ebee",
  muted: "#a7afb8",
  line: "#41454a",
  faint: "#5d636a",
  accent: "#ffa040",
  good: "#56b4e9",
  bad: "#ff9450",
  runs: ["#3594dc", "#e69f00", "#14b587", "#d98ab6", "#ea6c14", "#94d6fb", "#e9ebee", "#f0e442"],
};

export const RUN_COLOURS = LIGHT.runs.length;

export let theme = null;

/** Returns whether anything changed. */
export function applyTheme(dark) {
  const wanted = dark ? DARK : LIGHT;
  if (theme === wanted) return false;
  theme = wanted;
  const { style } = document.documentElement;
  const { runs, ...colours } = theme;
  for (const [name, colour] of Object.entries(colours)) style.setProperty(`--${name}`, colour);
  style.colorScheme = dark ? "dark" : "light";
  return true;
}

let onShow = new Map();

/** Give each run on show a colour of its own. It keeps its colour unless another on show has it. */
export function assignColours(names, kind = "colours") {
  const slots = new Map(state[kind]);
  const free = new Set(Array(Math.max(RUN_COLOURS, names.length)).keys());
  const waiting = names.filter((name) => !free.delete(slots.get(name)));
  for (const name of waiting) {
    // Take one that few hidden runs will want back.
    const claims = (slot) => [...slots.values()].filter((other) => other === slot).length;
    const [slot] = [...free].sort((a, b) => claims(a) - claims(b));
    slots.set(name, slot);
    free.delete(slot);
  }
  onShow = new Map(names.map((name) => [name, slots.get(name)]));
  state[kind] = [...slots];
  if (waiting.length) save();
}

/** Past the palette, hues turn by the golden angle at three levels of brightness. */
function extraColour(slot) {
  const channel = (turn) => Math.round(105 + 30 * (slot % 3) + 85 * Math.cos(2.4 * slot + (turn * 2 * Math.PI) / 3));
  return `#${[0, 1, 2].map((turn) => channel(turn).toString(16).padStart(2, "0")).join("")}`;
}

export function runColour(name, colours = theme) {
  const slot = onShow.get(name);
  return slot === undefined ? colours.faint : (colours.runs[slot] ?? extraColour(slot));
}

export function translucent(colour, opacity) {
  const [red, green, blue] = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${red},${green},${blue},${opacity})`;
}
