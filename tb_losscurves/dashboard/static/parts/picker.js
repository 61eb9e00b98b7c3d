// Choosing runs, a phase and an epoch, for the views that show runs side by side.

import { adder, button, field, segments, slider } from "./controls.js";
import { fill, h, notice, Slot, swatch } from "./dom.js";
import { runLabel, UNITS } from "./format.js";
import { firstPair, phasesInRole, runOptions, runsWithSamples, whyNoSamples } from "./selection.js";
import { ask } from "./source.js";
import { pick, set, state } from "./state.js";
import { assignColours, runColour } from "./theme.js";

const SIDE_BY_SIDE = 3;

/** The server sends a run's epochs as spans of consecutive numbers. */
const expand = (spans) =>
  spans.flatMap(([first, last]) => Array.from({ length: last - first + 1 }, (_, i) => first + i));

/** What a run stored for a phase, with the `epoch` that stands for the wanted one, or else an `error`. */
export async function describe({ name: run }, phase, wanted) {
  try {
    const records = await ask("records", { run, phase });
    const epochs = expand(records.epochs);
    const epoch =
      { best: records.best, last: epochs.at(-1) }[wanted] ?? epochs.findLast((each) => each <= wanted) ?? epochs[0];
    return { ...records, run, epochs, epoch };
  } catch (error) {
    return { run, phase, epochs: [], unit: "epoch", error };
  }
}

/** Ask about a described run. Its error, if it has one, becomes the answer's. */
export const askAbout = ({ run, phase, error }, route, params = {}) =>
  error ? Promise.reject(error) : ask(route, { run, phase, ...params });

/**
 * A view whose choices are `state[name]`. `draw(panels, focus, selection)` gets each chosen run's description, the
 * one whose samples are listed, and which of them are.
 */
export function sideBySideView(name, { preferredPhase, content, draw }) {
  const change = (changes) => set({ page: 0, ...changes }, state[name]);
  const sliders = Object.fromEntries(
    Object.entries(UNITS).map(([unit, label]) => [unit, slider(label, (epoch) => change({ epoch }))]),
  );
  const [runTools, epochTools] = [h("div.tools"), h("div.tools")];
  const bar = h("div.picker", runTools, sliders.epoch.element, epochTools);
  const body = new Slot("div.view");
  let shown = {};
  const element = h("div.view");

  function update(overview) {
    const chosen = state[name];
    const offered = runsWithSamples(overview);
    if (!offered.length) return fill(element, h("div.card", notice(whyNoSamples(overview))));
    const saved = chosen.runs?.flatMap((run) => offered.find((row) => row.name === run) ?? []);
    const rows = saved?.length ? saved : firstPair(overview);
    const runs = rows.map((row) => row.name);
    const phases = [...new Set(rows.flatMap((row) => row.phases))];
    const usual = pick(rows[0].phases, ...phasesInRole(overview, preferredPhase), "test");
    const phase = pick(phases, chosen.phase, usual);
    assignColours(runs);

    const chip = (run) => {
      const remove = () => change({ runs: runs.filter((other) => other !== run), selection: null });
      const cross = runs.length > 1 && button("×", remove, { "aria-label": `Remove ${run}` });
      return h("span.chip", { title: run }, swatch(runColour(run)), h("span.name", runLabel(run)), cross);
    };
    const more = runOptions(overview.sampled.filter((row) => !runs.includes(row.name)));
    fill(
      runTools,
      runs.map(chip),
      adder("Add run", more, (run) => change({ runs: [...runs.slice(1 - SIDE_BY_SIDE), run], selection: null })),
      field("Phase", phases, phase, (value) => change({ phase: value, selection: null })),
    );
    fill(
      epochTools,
      segments(
        "Epoch",
        [
          ["best", "Best"],
          ["last", "Latest"],
        ],
        chosen.epoch,
        (epoch) => change({ epoch }),
      ),
    );
    fill(element, bar, body.element);

    body.show(Promise.all(rows.map((row) => describe(row, phase, chosen.epoch))), (panels) => {
      const usable = panels.filter((panel) => !panel.error);
      const focus = usable.find((panel) => panel.run === chosen.focus) ?? usable[0] ?? panels[0];
      const epochs = [...new Set(panels.flatMap((panel) => panel.epochs))].sort((a, b) => a - b);
      const epochSlider = sliders[focus.unit];
      if (!bar.contains(epochSlider.element)) bar.children[1].replaceWith(epochSlider.element);
      epochSlider.update(epochs, pick(epochs, chosen.epoch === "last" ? epochs.at(-1) : chosen.epoch, focus.epoch));
      const holds = Object.entries(chosen.selection?.within ?? {}).every(([key, value]) => focus[key] === value);
      if (!holds) Object.assign(chosen, { selection: null, page: 0 });
      shown = { runs, phase, focus: focus.run };
      draw(panels, focus, chosen.selection);
      return content;
    });
  }

  return { element, update, shown: () => shown };
}

export function focusSwitch(panels, focus, change) {
  const options = panels.map(({ run }) => [run, [swatch(runColour(run)), h("span.name", runLabel(run))]]);
  return panels.length > 1 && segments("Samples of", options, focus.run, (run) => change({ focus: run }));
}

export const clearButton = (selection, change) =>
  selection && button("Clear selection", () => change({ selection: null }));

/** Where a run's samples get their details: from itself, and histories from the runs beside it on such data. */
export function originOf({ run, phase }, panels) {
  const alike = panels.filter((panel) => panel.run !== run);
  return { runs: [run, ...alike.map((panel) => panel.run)], phase };
}

export const panelTitle = ({ run, epoch, unit }) => runLabel(run) + (epoch == null ? "" : `, ${unit} ${epoch}`);
