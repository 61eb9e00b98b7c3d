// The sortable leaderboard, which is also where runs are filtered and ticked.

import { button, checkbox, pager, table } from "./controls.js";
import { fill, h, notice, prose } from "./dom.js";
import { count, duration, metricValue, number, percent, plural, rankingLabel, runLabel, setting } from "./format.js";
import { set, state } from "./state.js";
import { runColour } from "./theme.js";

const PAGE = 25;
const collator = new Intl.Collator(undefined, { numeric: true });

const change = (changes) => set(changes, state.curves);

export const badge = ({ kind, severity, message, share }) =>
  h(
    `span.badge.${severity}`,
    { title: message },
    kind === "non_finite" ? "non-finite" : kind.replaceAll("_", " "),
    share && ` ${share}`,
  );

const badges = (findings) => [...new Map(findings.map((finding) => [finding.kind, finding])).values()].map(badge);

/** The columns that can be sorted. `value` gives what they sort by. One that is empty throughout is dropped. */
function dataColumns({ ranking, hparams }, rows, grouped) {
  const metric = (value) => metricValue(ranking.metric, value);
  const numeric = (name, key, format) => ({ name, key, numeric: true, value: (row) => row[key], format });
  const byEpoch = rows.every((row) => row.best == null || row.best_epoch != null);
  const results = grouped
    ? [
        numeric(`Mean best ${rankingLabel(ranking)}`, "best", metric),
        numeric("Std. dev.", "spread", metric),
        {
          ...numeric("95% interval", "low"),
          cell: (row) => (row.low == null ? "–" : `${metric(row.low)} to ${metric(row.high)}`),
        },
        numeric("Seeds", "n", count),
        numeric("Failed", "failed", count),
      ]
    : [
        numeric(`Best ${rankingLabel(ranking)}`, "best", metric),
        byEpoch ? numeric("At epoch", "best_epoch", setting) : numeric("At step", "best_step", count),
        numeric("Last", "last", metric),
      ];
  return [
    ...results,
    numeric("Top-1 error", "top1_error", (value) => percent(value, 2)),
    numeric("Duration", "duration", duration),
    { name: "Findings", key: "findings", value: (row) => row.findings?.[0]?.kind, cell: (row) => badges(row.findings) },
    ...hparams.map((name) => ({ name, key: `hparam ${name}`, value: (row) => row.hparams[name], format: setting })),
  ].filter((column) => rows.some((row) => column.value(row) != null));
}

function sorted(rows, column, descending) {
  const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
  const filled = rows.filter((row) => column.value(row) != null);
  filled.sort((a, b) => (descending ? -1 : 1) * compare(column.value(a), column.value(b)));
  return [...filled, ...rows.filter((row) => column.value(row) == null)];
}

export function leaderboard(highlight) {
  let page = 0;
  const oninput = () => {
    page = 0;
    change({ filter: filter.value });
  };
  const filter = h("input.filter", {
    type: "search",
    placeholder: "Filter: name or lr=0.1",
    "aria-label": "Filter runs",
    oninput,
  });
  const [status, controls, body, note] = [h("div.controls"), h("div.controls"), h("div.scroll"), h("p.note")];
  const element = h(
    "section.card.leaderboard",
    h("div.head", h("h2", "Leaderboard"), filter, status, controls),
    body,
    note,
  );

  function update(overview, rows, shown, grouped) {
    const chosen = state.curves;
    const ticks = grouped ? "tickedGroups" : "ticked";
    const tick = (names) => change({ [ticks]: names });
    const limit = overview.limits.runs;
    // Ticks on rows that the filter hides are kept.
    const current = [...new Set([...(chosen[ticks] ?? []), ...shown])];
    const tickBox = (row) => {
      const on = shown.includes(row.name);
      const flip = () => tick(on ? current.filter((name) => name !== row.name) : [...current, row.name]);
      const attributes = { style: `accent-color: ${runColour(row.name)}`, disabled: !on && shown.length >= limit };
      return checkbox(`Show ${row.name}`, on, flip, attributes);
    };
    const nameCell = (row) => [
      h("span.name", { title: (row.runs ?? [row.name]).join("\n") }, runLabel(row.name)),
      button("only", () => tick([row.name]), { "aria-label": `Show only ${row.name}`, class: "only" }),
    ];
    const sortable = [
      { name: "#", key: "rank", numeric: true, value: (row) => row.rank, format: count },
      { name: grouped ? "Group" : "Run", key: "name", value: (row) => row.name, cell: nameCell },
      ...dataColumns(overview, rows, grouped),
    ];
    const order = sortable.find((column) => column.key === chosen.sort?.key);
    const ordered = order ? sorted(rows, order, chosen.sort.descending) : rows;
    const columns = sortable.map((column) => {
      const active = column === order;
      const sort = () => change({ sort: { key: column.key, descending: active && !chosen.sort.descending } });
      return {
        numeric: column.numeric,
        sorted: active && (chosen.sort.descending ? "descending" : "ascending"),
        title: h("button.sort", { onclick: sort, "data-key": `sort ${column.key}` }, column.name),
        cell: column.cell ?? ((row) => (column.format ?? number)(column.value(row))),
      };
    });
    const everything = shown.length > 0 && shown.length === Math.min(rows.length, limit);
    const tickAll = checkbox("Show all", everything, (on) =>
      tick(on ? ordered.slice(0, limit).map((row) => row.name) : []),
    );
    const hover = (row) => ({
      onmouseenter: () => shown.includes(row.name) && highlight(row.name),
      onmouseleave: () => highlight(null),
    });

    page = Math.min(page, Math.max(0, Math.ceil(rows.length / PAGE) - 1));
    const turn = (next) => {
      page = next;
      change({});
    };
    if (filter.value !== chosen.filter) filter.value = chosen.filter;
    fill(
      status,
      h("span.note", `${count(shown.length)} of ${plural(rows.length, grouped ? "group" : "run")} in colour`),
      chosen[ticks] && button("Reset", () => tick(null), { title: "Show the best runs and the newest" }),
    );
    fill(controls, pager({ page, size: PAGE, total: rows.length }, turn));
    fill(
      body,
      rows.length
        ? table([{ title: tickAll, cell: tickBox }, ...columns], ordered.slice(page * PAGE, (page + 1) * PAGE), hover)
        : notice("No run matches this filter. Shorten it, or clear it."),
    );
    fill(note, prose([overview.ranking.note, ...overview.ranking.remarks].filter(Boolean).join(" ")));
  }

  return { element, update };
}
