// Each run's result against one of its hyperparameters.

import { axisTitle, Chart, LOG_AXIS, spansDecades } from "./chart.js";
import { menu } from "./controls.js";
import { clipped, literal, plural, rankingLabel, runLabel, setting } from "./format.js";
import { pick, set, state } from "./state.js";
import { runColour } from "./theme.js";

const FEW_VALUES = 4;

const change = (changes) => set(changes, state.curves);

/** The setting that a sweep was most likely over: a number with many values, and no seed. */
function mostVaried(hparams, runs) {
  const variety = (name) => {
    const values = [...new Set(runs.map((run) => run.hparams[name]))];
    return /seed/i.test(name) ? 0 : 1 + values.filter((value) => typeof value === "number").length;
  };
  return hparams.toSorted((a, b) => variety(b) - variety(a))[0];
}

function figure(points, key, outcome, ownerOf, total, colours) {
  const values = points.map((run) => run.hparams[key]);
  const results = points.map((run) => run[outcome.key]);
  const numeric = values.every((value) => typeof value === "number");
  const distinct = [...new Set(values)];
  const label = (value) => literal(clipped(setting(value), 24));
  const place = (value) => (numeric ? value : distinct.indexOf(value));
  const trace = (name) => {
    const own = points.filter((run) => ownerOf(run) === name);
    return {
      mode: "markers",
      name: name === null ? "other runs" : literal(runLabel(name)),
      x: own.map((run) => place(run.hparams[key])),
      y: own.map((run) => run[outcome.key]),
      text: own.map((run) => `${literal(runLabel(run.name))}<br>${literal(key)} = ${label(run.hparams[key])}`),
      marker: { size: 11, color: runColour(name, colours), line: { color: colours.card, width: 1 } },
      hovertemplate: `%{text}<br><b>%{y:${outcome.percent ? ".2%" : ".5~g"}}</b><extra></extra>`,
      showlegend: true,
    };
  };
  const uirevision = `${key} ${outcome.key}`;
  const xaxis = {
    title: axisTitle(key),
    ...(numeric && spansDecades(values) ? LOG_AXIS : { type: "linear" }),
    ...((!numeric || distinct.length <= FEW_VALUES) && {
      tickvals: distinct.map(place),
      ticktext: distinct.map(label),
    }),
  };
  const yaxis = {
    title: axisTitle(outcome.title),
    ...(spansDecades(results) ? LOG_AXIS : { type: "linear" }),
    ...(outcome.percent && { tickformat: "~%" }),
  };
  const absent = total - points.length;
  return {
    data: [...new Set(points.map(ownerOf))].map(trace),
    layout: { xaxis, yaxis, uirevision, legend: { traceorder: "reversed" } },
    caption: absent > 0 && `${plural(absent, "run")} without one of the two`,
  };
}

export function hparamChart() {
  const chart = new Chart();
  chart.element.classList.add("sweep");

  /**
   * Returns the chart, or null where no hyperparameter differs. `shown` holds the runs or groups in colour.
   * It is drawn once `turn` resolves, so that the curves come first.
   */
  function update({ hparams, ranking }, runs, shown, turn) {
    const percent = ranking.metric === "top1_error";
    const outcomes = [
      { key: "best", title: `Best ${rankingLabel(ranking)}`, percent },
      { key: "last", title: `Last ${rankingLabel(ranking)}`, percent },
      { key: "top1_error", title: "Top-1 error", percent: true },
    ].filter(({ key }) => runs.some((run) => typeof run[key] === "number"));
    if (!hparams.length || !outcomes.length) return null;

    const key = pick(hparams, state.curves.hparam, mostVaried(hparams, runs));
    const outcome = outcomes.find((each) => each.key === state.curves.outcome) ?? outcomes[0];
    const controls = [
      menu(
        "Result",
        outcomes.map((each) => [each.key, each.title]),
        outcome.key,
        (value) => change({ outcome: value }),
      ),
      "against",
      menu("Hyperparameter", hparams, key, (hparam) => change({ hparam })),
    ];
    chart.label(`${outcome.title} against ${key}`, { controls });
    const ownerOf = (run) => shown.find((row) => (row.runs ?? [row.name]).includes(run.name))?.name ?? null;
    // Reversed, so that the best runs are drawn on top.
    const points = runs.filter((run) => run.hparams[key] != null && typeof run[outcome.key] === "number").reverse();
    const looks = [key, outcome.key, runs.length, points.map((run) => runColour(ownerOf(run)))];
    chart.show(
      turn.then(() => points),
      (_, colours) => figure(points, key, outcome, ownerOf, runs.length, colours),
      looks,
    );
    return chart.element;
  }

  return { update };
}
