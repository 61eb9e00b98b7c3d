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

/** Give colours to the runs on show. A run keeps its colour unless another on show has it and one is free. */
export function assignColours(names, kind = "colours") {
  const slots = new Map(state[kind]);
  const uses = new Array(RUN_COLOURS).fill(0);
  const waiting = [];
  for (const name of names) {
    const slot = slots.get(name);
    if (slot === undefined || (uses[slot] && names.length <= RUN_COLOURS)) waiting.push(name);
    else uses[slot]++;
  }
  for (const name of waiting) {
    // Among the colours least used on show, take one that few hidden runs will want back.
    const owned = [...slots.values()];
    const claims = uses.map((count, slot) => count * 1e6 + owned.filter((other) => other === slot).length);
    const slot = claims.indexOf(Math.min(...claims));
    slots.set(name, slot);
    uses[slot]++;
  }
  onShow = new Map(names.map((name) => [name, slots.get(name)]));
  state[kind] = [...slots];
  if (waiting.length) save();
}

export const runColour = (name, colours = theme) => colours.runs[onShow.get(name)] ?? colours.faint;

export function translucent(colour, opacity) {
  const [red, green, blue] = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return `rgba(${red},${green},${blue},${opacity})`;
}
