// The opening view: curves, findings, the leaderboard and a metric against a hyperparameter.

import { adder, button, menu, segments, slider, toggle } from "../parts/controls.js";
import { CurveChart, lineSample } from "../parts/curve_chart.js";
import { spansDecades } from "../parts/chart.js";
import { dashPatterns } from "../parts/curve_traces.js";
import { fill, h, keyed, painted, prose, swatch } from "../parts/dom.js";
import { count, metricTitle, metricValue, plural, rankingLabel, runLabel, setting } from "../parts/format.js";
import { hparamChart } from "../parts/hparam_chart.js";
import { badge, leaderboard } from "../parts/leaderboard.js";
import { matching, shownRows } from "../parts/selection.js";
import { pick, set, state } from "../parts/state.js";
import { assignColours, runColour } from "../parts/theme.js";

const AXES = { epoch: "Epoch", step: "Step", time: "Time" };
const SEVERITIES = ["serious", "warning", "note"];
const FIRST_PHASES = 4;
const FEW_TERMS = 4;

const change = (changes) => set(changes, state.curves);
const without = (items, item) => items.filter((other) => other !== item);

function findingsPanel(shown, runs, highlight) {
  const item = (finding) => h("li", badge(finding), " ", prose(finding.message));
  const gravity = (run) => SEVERITIES.indexOf(run.findings[0].severity);
  const blocks = shown
    .flatMap((row) => (row.runs ?? [row.name]).map((name) => ({ ...runs.get(name), row: row.name })))
    .filter((run) => run.findings.length)
    .sort((a, b) => gravity(a) - gravity(b))
    .map((run) =>
      h(
        "section",
        { onmouseenter: () => highlight(run.row), onmouseleave: () => highlight(null) },
        h("h3", swatch(runColour(run.row)), run.name),
        h("ul", run.findings.map(item)),
      ),
    );
  const calm = "No overfitting, divergence, spike or plateau was found in the runs on show.";
  return blocks.length ? blocks : h("p.note", shown.length ? calm : "Tick a run in the leaderboard.");
}

function verdict({ ranking }, [best]) {
  if (best?.rank == null) return null;
  const when = best.best_epoch == null ? `at step ${count(best.best_step)}` : `at epoch ${setting(best.best_epoch)}`;
  const result = `${rankingLabel(ranking)} ${metricValue(ranking.metric, best.best)}`;
  const text = best.runs ? `${result}, mean of ${plural(best.n, "seed")}` : `${result} ${when}`;
  return h("p.verdict", h("span.note", best.runs ? "Best group" : "Best run"), h("strong", best.name), text);
}

/** A report offers the rankings that it holds, each in its usual direction. */
function rankingControls({ ranking, metrics, limits }) {
  const ranks = limits.ranks ?? metrics.flatMap(({ name, phases }) => phases.map((phase) => [name, phase]));
  const options = ranks.map(([metric, phase]) => [
    JSON.stringify([metric, phase]),
    rankingLabel({ metric, phases: [phase] }),
  ]);
  const own = [ranking.metric, ranking.phase];
  const usual = ["null", ranking.is_chosen ? "the usual metric" : rankingLabel(ranking)];
  const current = ranking.is_chosen ? JSON.stringify(own) : "null";
  const directions = [
    ["min", "lowest"],
    ["max", "highest"],
  ];
  return h(
    "div.field.rank",
    "Rank by",
    !limits.ranks && menu("Direction", directions, ranking.mode, (mode) => set({ rank: [...own, mode] })),
    menu("Rank by", [usual, ...options], current, (rank) => set({ rank: JSON.parse(rank) })),
  );
}

export function curvesView() {
  const smoothing = slider(
    "Smoothing",
    (value) => change({ smoothing: value }),
    (value) => (value ? `${value}` : "off"),
  );
  const [axisTools, scaleTools] = [h("div.tools"), h("div.tools")];
  const legend = h("div.legend");
  const grid = h("div.curve-grid");
  const best = h("div");
  const findings = h("div.scroll", { tabindex: 0, role: "region", "aria-label": "Findings" });
  const hparams = hparamChart();
  let charts = [];
  let [zoom, resets] = [null, 0];
  let onShow = {};

  const highlight = (name) => charts.forEach((chart) => chart.highlight(name));
  const board = leaderboard(highlight);
  const onZoom = (window) => {
    zoom = window && { ...onShow, window };
    resets += window ? 0 : 1;
    change({});
  };
  const chartsFor = keyed((metric) => new CurveChart(metric, onZoom));
  const side = h("aside.card.findings", h("div.inside", best, h("h2", "Findings"), findings));
  const below = h("div.below");

  function update(overview) {
    const chosen = state.curves;
    const grouped = chosen.grouped && overview.groups.length > 0;
    const all = grouped ? overview.groups : overview.runs;
    const rows = matching(all, chosen.filter);
    const shown = shownRows(rows, grouped ? chosen.tickedGroups : chosen.ticked, overview.limits.runs);
    const names = shown.map((row) => row.name);
    assignColours(names, grouped ? "groupColours" : "colours");

    const known = new Map(overview.metrics.map((metric) => [metric.name, metric.phases]));
    const saved = chosen.metrics?.filter((metric) => known.has(metric));
    const own = saved?.length ? saved : overview.first_metrics;
    const split = chosen.terms ?? overview.terms.length <= FEW_TERMS;
    const metrics = [...new Set([...own, ...(split ? overview.terms : [])])];
    const offered = [...new Set(metrics.flatMap((metric) => known.get(metric)))];
    const dashes = dashPatterns(offered, overview.roles);
    const kept = chosen.phases?.filter((phase) => offered.includes(phase));
    const phases = kept?.length ? kept : offered.slice(0, FIRST_PHASES);
    const axes = Object.keys(AXES).filter((axis) => axis !== "epoch" || all.some((row) => row.has_epochs));
    const byEpoch = shown.every((row) => row.has_epochs) && !shown.every((row) => row.is_young);
    if (zoom && !overview.runs.some((run) => run.name === zoom.run)) zoom = null;
    const axis = zoom?.axis ?? pick(axes, chosen.axis, byEpoch ? "epoch" : "step");
    onShow = { axis, run: overview.runs[0].name };
    const bests = overview.ranking.metric === "loss" ? shown.map((row) => row.best).filter(Number.isFinite) : [];
    const log = chosen.log ?? spansDecades(bests);
    const hidden = rows.filter((row) => !names.includes(row.name)).map((row) => row.name);
    const others = chosen.others && !grouped ? hidden : [];

    const chooseAxis = (value) => {
      zoom = null;
      change({ axis: value });
    };
    fill(
      axisTools,
      zoom && button("Reset zoom", () => onZoom(null)),
      segments(
        "Horizontal axis",
        axes.map((name) => [name, AXES[name]]),
        axis,
        chooseAxis,
      ),
      toggle("Log scale", log, (value) => change({ log: value })),
    );
    const weight = pick(overview.limits.smoothing, chosen.smoothing);
    smoothing.update(overview.limits.smoothing, weight);
    const more = [...known.keys()].filter((metric) => !metrics.includes(metric));
    fill(
      scaleTools,
      overview.has_seeds && toggle("Group seeds", grouped, (value) => change({ grouped: value })),
      overview.terms.length > 0 && toggle("Terms", split, (terms) => change({ terms })),
      adder(
        "Add metric",
        more.map((name) => [name, metricTitle(name)]),
        (name) => change({ metrics: [...own, name] }),
      ),
    );

    const runKey = (name) => {
      const [on, off] = [() => highlight(name), () => highlight(null)];
      const attributes = { title: name, tabindex: 0, onmouseenter: on, onfocus: on, onmouseleave: off, onblur: off };
      return h("span.key", attributes, swatch(runColour(name)), runLabel(name));
    };
    const phaseKey = (phase) => {
      const on = phases.includes(phase);
      const onclick = () => change({ phases: on ? without(phases, phase) : [...phases, phase] });
      const attributes = { onclick, "aria-pressed": `${on}`, "data-key": `phase ${phase}`, title: "Show or hide" };
      return h("button.key", attributes, lineSample(new Map(dashes).get(phase)), phase || "no phase");
    };
    const listed = offered.filter((phase, i) => i < FIRST_PHASES || phases.includes(phase));
    const unlisted = offered.filter((phase) => !listed.includes(phase));
    fill(
      legend,
      names.map(runKey),
      hidden.length > 0 &&
        !grouped &&
        toggle(`${count(hidden.length)} more in grey`, chosen.others, (on) => change({ others: on })),
      h(
        "span.styles",
        listed.map(phaseKey),
        adder("Add phase", unlisted, (phase) => change({ phases: [...phases, phase] })),
        !grouped && h("span.key", "● best"),
      ),
    );

    charts = chartsFor(metrics);
    grid.classList.toggle("single", charts.length === 1);
    fill(
      grid,
      charts.map((chart) => chart.element),
    );
    const scope = { member: overview.member, rank: overview.ranking.is_chosen ? state.rank : null };
    const look = { runs: names, others, dashes, axis, grouped, log, resets, smoothing: weight };
    const marks = shown.map((row) => [row.name, row.best_at]);
    const drawn = charts.map((chart) => {
      const { metric } = chart;
      const remove = own.length > 1 && own.includes(metric) && (() => change({ metrics: without(own, metric) }));
      // A metric with none of the phases on show, such as a learning rate, brings its own.
      const its = known.get(metric).some((phase) => phases.includes(phase))
        ? phases
        : known.get(metric).slice(0, FIRST_PHASES);
      return chart.update({ ...look, scope, phases: its, bests: marks, zoom: zoom?.window ?? null, remove });
    });
    fill(best, rankingControls(overview), verdict(overview, rows));
    fill(findings, findingsPanel(shown, new Map(overview.runs.map((run) => [run.name, run])), highlight));
    board.update(overview, rows, names, grouped);
    const sweep = hparams.update(
      overview,
      grouped ? matching(overview.runs, chosen.filter) : rows,
      shown,
      Promise.all(drawn).then(painted),
    );
    fill(below, board.element, sweep);
  }

  return {
    tools: [axisTools, smoothing.element, scaleTools],
    element: h("div.view", legend, h("div.curve-row", grid, side), below),
    update,
    shown: () => ({ axis: onShow.axis }),
  };
}
