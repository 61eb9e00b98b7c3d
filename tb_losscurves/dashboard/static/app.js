// The shell: the row of views, the experiment menu, and the cycle of loading, changing and drawing.

import { button, field } from "./parts/controls.js";
import { fill, h, notice, prose } from "./parts/dom.js";
import { labelRuns, plural } from "./parts/format.js";
import { connect, forgetAnswers } from "./parts/source.js";
import { followLink, go, linkTo, onChange, pick, restore, set, showExperiment, state } from "./parts/state.js";
import { applyTheme } from "./parts/theme.js";
import { curvesView } from "./views/curves.js";

// Only the opening view is loaded up front.
const VIEWS = {
  curves: { title: "Curves", build: async () => curvesView() },
  samples: { title: "Samples", build: async () => (await import("./views/samples.js")).samplesView() },
  predictions: { title: "Predictions", build: async () => (await import("./views/predictions.js")).predictionsView() },
  compare: { title: "Compare", build: async () => (await import("./views/compare.js")).compareView() },
};
const COPIED_MS = 2000;

function viewTabs() {
  const names = Object.keys(VIEWS);
  const step = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    go(names.at((names.indexOf(state.view) + move) % names.length));
    document.querySelector("[role=tab][aria-selected=true]").focus();
  };
  return names.map((view) => {
    const current = view === state.view;
    const attributes = { role: "tab", "aria-selected": `${current}`, tabindex: current ? 0 : -1, "data-key": view };
    return h("button", { ...attributes, onclick: () => go(view), onkeydown: step }, VIEWS[view].title);
  });
}

function experimentMenu({ experiments, member }) {
  const options = experiments.map((each) => [each.member, `${each.title} (${plural(each.runs, "run")})`]);
  return options.length > 1 && field("Experiment", [...options, ["", "All runs in one table"]], member, showExperiment);
}

function copyButton(address) {
  return button("Copy link", async ({ target }) => {
    // Browsers give the clipboard only to localhost and to https.
    if (!navigator.clipboard) return prompt("Copy this link.", address());
    await navigator.clipboard.writeText(address());
    target.textContent = "Copied";
    setTimeout(() => fill(target, "Copy link"), COPIED_MS);
  });
}

function folded(selector, summary, items) {
  const list = items?.map((item) => h("li", prose(item)));
  return list?.length > 0 && h(selector, h("summary", summary), h("ul", list));
}

const cautions = ({ problems, left_out: leftOut }) => [
  folded("details.problems", `Some data could not be read (${problems.length}). Everything else is shown.`, problems),
  folded("details.left-out", "What this report leaves out", leftOut),
];

function firstSteps() {
  const code = [
    "from tb_losscurves import LossLogger",
    "",
    'with LossLogger("runs/baseline") as log:',
    "    criterion = log.watch(criterion)",
    "    for epoch in range(epochs):",
    '        for x, y in log.track(loader, "train"):',
    "            loss = criterion(model(x), y)",
    "            ...",
    "        log.end_epoch()",
  ];
  const advice = "Check the folder given to --logdir, or log a run. It appears here within seconds of its first batch.";
  return h("div.card.welcome", h("h2", "No runs with curves yet"), h("p", advice), h("pre", code.join("\n")));
}

/** `source.page` is the window whose address the user sees. */
export function start(source) {
  const tabs = h("nav", { role: "tablist", "aria-label": "Views" });
  const [tools, scope, alerts, linkAlert] = [h("div.tools"), h("div.tools.scope"), h("div"), h("div")];
  const main = h("main", { role: "tabpanel" }, notice("Reading the runs…", "loading"));
  document.body.append(h("header", tabs, scope, tools), linkAlert, alerts, main);
  connect(source);

  const built = {};
  let [overview, answered, reading] = [null, null, false];
  const question = () => ({ member: state.member, rank: state.rank, grouped: state.curves.grouped });
  const complain = (place, error) => fill(place, h("p.problems", { role: "alert" }, prose(error.message)));

  async function draw() {
    if (!overview) return;
    if (JSON.stringify(question()) !== answered) return read();
    const name = (state.view = pick(Object.keys(VIEWS), state.view));
    fill(tabs, viewTabs());
    if (!overview.runs.length) {
      [tools, scope].forEach((part) => fill(part));
      return fill(main, firstSteps());
    }
    const view = await (built[name] ??= VIEWS[name].build());
    if (name !== state.view) return;
    fill(
      scope,
      experimentMenu(overview),
      copyButton(() => linkTo(source.page.location.href, view.shown?.())),
    );
    fill(tools, view.tools);
    fill(main, view.element);
    view.update(overview);
  }

  function follow() {
    try {
      followLink(source.page.location.hash);
    } catch (error) {
      complain(linkAlert, error);
    }
  }

  async function read(early = null) {
    if (reading) return;
    reading = true;
    const asked = question();
    try {
      const fresh = await (early ?? source.request("overview", asked));
      // The experiment stays on show even when another one is written later.
      if (state.member === asked.member) state.member = fresh.member;
      answered = JSON.stringify({ ...asked, member: fresh.member });
      if (!overview) {
        restore(fresh.key);
        follow();
        state.member ??= fresh.member;
      }
      overview = fresh;
      labelRuns(overview.labels);
      forgetAnswers();
      fill(alerts, cautions(overview));
    } catch (error) {
      complain(alerts, error);
      if (!overview) fill(main);
      return;
    } finally {
      reading = false;
    }
    draw();
  }

  onChange(draw);
  addEventListener("popstate", (event) => event.state?.view && set({ view: event.state.view }));
  source.page.addEventListener("hashchange", () => {
    follow();
    draw();
  });
  read(source.overview);
  return { reload: () => read(), setDark: (dark) => applyTheme(dark) && draw() };
}
