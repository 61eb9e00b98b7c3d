// Which runs the views show until the user says otherwise.

import { state } from "./state.js";
import { RUN_COLOURS } from "./theme.js";

/** Every word of the filter must occur in the row's name or in one of its `key=value` settings. */
export function matching(rows, filter) {
  const words = filter.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return rows;
  return rows.filter((row) => {
    const text = [row.name, ...Object.entries(row.hparams).map((pair) => pair.join("="))].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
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

export const runsWithSamples = (overview) => overview.runs.filter((run) => run.sample_phases.length);

/** Those of them that the leaderboard's filter and ticks single out, and then the rest, each best first. */
function candidates(overview) {
  const runs = runsWithSamples(overview);
  const matches = matching(runs, state.curves.filter);
  return [...new Set([...matches.filter((run) => state.curves.ticked?.includes(run.name)), ...matches, ...runs])];
}

/** The first candidate with the best other run on such data, if any. Its own seeds are the last choice. */
export function firstPair(overview, { needsBoth = false } = {}) {
  const runs = candidates(overview);
  const alikeTo = (run) => runs.filter((other) => other !== run && other.data === run.data);
  const first = (needsBoth && runs.find((run) => alikeTo(run).length)) || runs[0];
  const seeds = overview.groups.find((group) => group.runs.includes(first.name))?.runs ?? [];
  const alike = alikeTo(first);
  const second = alike.find((run) => !seeds.includes(run.name)) ?? alike[0] ?? (needsBoth && runs[1]);
  return second ? [first, second] : [first];
}

/** What the runs call their "train" or "val" phase. */
export const phasesInRole = (overview, role) => overview.roles.filter(([, its]) => its === role).map(([name]) => name);
