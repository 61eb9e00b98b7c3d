// Which runs the views show until the user says otherwise.

import { runLabel } from "./format.js";
import { state } from "./state.js";
import { RUN_COLOURS } from "./theme.js";

function matches(row, word) {
  const settings = Object.entries(row.hparams).map(([key, value]) => [key.toLowerCase(), value]);
  const [, key, value] = word.match(/^(.+)=(.+)$/) ?? [];
  const own = settings.filter(([name]) => name === key || name.endsWith(`.${key}`) || name.endsWith(`/${key}`));
  if (own.length && Number.isFinite(Number(value))) return own.some(([, its]) => Number(its) === Number(value));
  const texts = [row.name, ...(row.runs ?? []), ...settings.map((pair) => pair.join("="))];
  return texts.some((text) => text.toLowerCase().includes(word));
}

/** Every word of the filter must occur in the row's names or `key=value` settings. Numbers must be equal. */
export function matching(rows, filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  return words.length ? rows.filter((row) => words.every((word) => matches(row, word))) : rows;
}

/** Until the user ticks some: the best rows, and the one written last, which is probably still training. */
export function shownRows(rows, ticked, limit) {
  const chosen = rows.filter((row) => ticked?.includes(row.name));
  if (chosen.length || ticked?.length === 0) return chosen.slice(0, limit);
  if (rows.length <= RUN_COLOURS) return rows;
  const newest = rows.reduce((latest, row) => (row.updated > latest.updated ? row : latest));
  const best = rows.slice(0, RUN_COLOURS);
  return best.includes(newest) ? best : [...best.slice(0, -1), newest];
}

/** Every run with samples, as {name, phases}. Those of the experiment on show come first. */
export const runsWithSamples = (overview) => overview.sampled.filter((run) => run.phases.length);

/** A menu's options. A run without samples is listed with the reason, and cannot be chosen. */
export const runOptions = (rows) =>
  rows.map(({ name, phases, is_left_out: leftOut }) => {
    const reason = leftOut ? "its samples are not in this report" : "no per-sample records";
    return phases.length ? [name, runLabel(name)] : [name, `${runLabel(name)} (${reason})`, true];
  });

export const whyNoSamples = (overview) =>
  overview.sampled.some((run) => run.is_left_out)
    ? "This report leaves out the runs' samples. Write it with `--sample-runs` to include some."
    : "None of these runs has per-sample records. To get them, log with `tb_losscurves.LossLogger` in place of " +
      "`SummaryWriter`, and call `log.watch(criterion)` or `log.add_batch(phase, losses, outputs, targets)`.";

/** The best run that the leaderboard's filter and ticks leave, and the next. Its own seeds are the last choice. */
export function firstPair(overview) {
  const sampled = new Map(runsWithSamples(overview).map((run) => [run.name, run]));
  const runs = overview.runs.filter((run) => sampled.has(run.name));
  if (!runs.length) return [...sampled.values()].slice(0, 1);
  const found = matching(runs, state.curves.filter);
  const [first, ...rest] = new Set([
    ...found.filter((run) => state.curves.ticked?.includes(run.name)),
    ...found,
    ...runs,
  ]);
  const second = rest.find((run) => run.group !== first.group) ?? rest[0];
  return [first, second].filter(Boolean).map((run) => sampled.get(run.name));
}

/** What the runs call their "train" or "val" phase. */
export const phasesInRole = (overview, role) => overview.roles.filter(([, its]) => its === role).map(([name]) => name);
