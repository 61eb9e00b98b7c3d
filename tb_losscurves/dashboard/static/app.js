// The shell: the row of views, and the cycle of loading, changing and drawing.

import { fill, h, notice } from "./parts/dom.js";
import { connect, forgetAnswers } from "./parts/source.js";
import { onChange, restore, set, state } from "./parts/state.js";
import { applyTheme } from "./parts/theme.js";
import { curvesView } from "./views/curves.js";

// Only the opening view is loaded up front.
const VIEWS = {
  curves: { title: "Curves", build: async () => curvesView() },
  samples: { title: "Samples", build: async () => (await import("./views/samples.js")).samplesView() },
  predictions: { title: "Predictions", build: async () => (await import("./views/predictions.js")).predictionsView() },
  compare: { title: "Compare two runs", build: async () => (await import("./views/compare.js")).compareView() },
};

function viewTabs() {
  const names = Object.keys(VIEWS);
  const step = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move) return;
    set({ view: names.at((names.indexOf(state.view) + move) % names.length) });
    document.querySelector("[role=tab][aria-selected=true]").focus();
  };
  return names.map((view) => {
    const current = view === state.view;
    const attributes = { role: "tab", "aria-selected": `${current}`, tabindex: current ? 0 : -1, "data-key": view };
    return h("button", { ...attributes, onclick: () => set({ view }), onkeydown: step }, VIEWS[view].title);
  });
}

function problemList(problems) {
  if (!problems.length) return null;
  const summary = `Some data could not be read (${problems.length}). Everything else is shown.`;
  return h(
    "details.problems",
    h("summary", summary),
    h(
      "ul",
      problems.map((problem) => h("li", problem)),
    ),
  );
}

function firstSteps() {
  const code = [
    "from tb_losscurves import LossLogger",
    "",
    'with LossLogger("runs/baseline") as log:',
    "    for epoch in range(epochs):",
    "        for x, y in loader:",
    "            ...",
    '            log.add_batch("train", losses, outputs, y)',
    "        log.end_epoch()",
  ];
  const advice = "Check the folder given to --logdir, or log a run. It appears here within seconds of its first batch.";
  return h("div.card.welcome", h("h2", "No runs with curves yet"), h("p", advice), h("pre", code.join("\n")));
}

export function start(source) {
  const tabs = h("nav", { role: "tablist", "aria-label": "Views" });
  const tools = h("div.tools");
  const alerts = h("div.alerts");
  const main = h("main", { role: "tabpanel" }, notice("Reading the runs…", "loading"));
  document.body.append(h("header", tabs, tools), alerts, main);
  connect(source);

  const built = {};
  let overview = null;

  async function draw() {
    if (!overview) return;
    fill(tabs, viewTabs());
    if (!overview.runs.length) {
      fill(tools);
      fill(main, firstSteps());
      return;
    }
    const name = state.view;
    const view = await (built[name] ??= VIEWS[name].build());
    if (name !== state.view) return;
    fill(tools, view.tools);
    fill(main, view.element);
    view.update(overview);
  }

  let reading = false;
  async function read(pending) {
    reading = true;
    try {
      const fresh = await pending;
      if (!overview) restore(fresh.key);
      overview = fresh;
      forgetAnswers();
      fill(alerts, problemList(overview.problems));
      draw();
    } catch (error) {
      fill(alerts, h("p.problems", { role: "alert" }, error.message));
      if (!overview) fill(main);
    } finally {
      reading = false;
    }
  }

  onChange(draw);
  read(source.overview);
  return {
    reload: () => reading || read(source.request("overview", {})),
    setDark: (dark) => applyTheme(dark) && draw(),
  };
}
