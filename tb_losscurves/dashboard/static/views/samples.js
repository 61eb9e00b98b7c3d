// The loss distribution, the hardest samples, the data map and the suspect labels.

import { Chart } from "../parts/chart.js";
import { menu } from "../parts/controls.js";
import { binAxis, binName, heatmapFigure, histogramFigure, largestShare } from "../parts/distribution.js";
import { fill, h, keyed, swatch } from "../parts/dom.js";
import { count, percent } from "../parts/format.js";
import { Gallery } from "../parts/gallery.js";
import { askAbout, focusSwitch, originOf, sideBySideView } from "../parts/picker.js";
import { set, state } from "../parts/state.js";
import { dataMap, suspectList } from "../parts/suspects.js";
import { runColour } from "../parts/theme.js";

const change = (changes) => set({ page: 0, ...changes }, state.samples);

const answered = async (pending) =>
  (await Promise.allSettled(pending)).flatMap((outcome) => (outcome.status === "fulfilled" ? [outcome.value] : []));

function shareNote({ run, shares }) {
  if (shares[0] == null) return null;
  return h(
    "span",
    swatch(runColour(run)),
    `The worst 1% carry ${percent(shares[0], 0)} of the loss, the worst 5% ${percent(shares[1], 0)}.`,
  );
}

export function samplesView() {
  const row = h("div.side-by-side");
  const gallery = new Gallery();
  const [map, suspects] = [dataMap(), suspectList()];
  const choose = (changes) => {
    change(changes);
    gallery.reveal();
  };
  const heatmapsFor = keyed(
    (run) =>
      new Chart({
        plotly_click: ({ points: [point] }) => choose({ focus: run, epoch: point.x, bin: point.customdata }),
      }),
  );
  const bars = new Chart({
    plotly_click: ({ points: [point] }) => choose({ focus: point.data.run, bin: point.customdata }),
  });
  const binMenu = h("span");

  function draw(panels, focus) {
    const { bin, page } = state.samples;
    const runs = panels.map((panel) => panel.run);
    const origin = originOf(focus, panels);
    const overEpochs = panels.map((panel) => askAbout(panel, "distribution"));
    const atEpoch = panels.map((panel) => askAbout(panel, "histogram", { epoch: panel.epoch }));
    const everyRun = answered(overEpochs);
    const together = (answers) => answers.flatMap((answer) => answer.histograms ?? [answer]);

    const heatmaps = heatmapsFor(runs);
    fill(
      row,
      heatmaps.map((chart) => chart.element),
      bars.element,
    );
    heatmaps.forEach((chart, i) => {
      const panel = panels[i];
      const selected = panel === focus ? bin : null;
      const figure = ([own, ...all], colours) => ({
        ...heatmapFigure(panel, own.histograms, binAxis(together(all)), largestShare(together(all)), selected, colours),
        caption: "Shade: share of samples. Click a bin to see them.",
      });
      chart.label(`Loss of ${panel.run}`, { mark: swatch(runColour(panel.run)) });
      const pending = Promise.all([overEpochs[i], everyRun]).then((answers) => answers.flat());
      chart.show(pending, figure, [runs, panel.epoch, selected, runColour(panel.run)]);
    });

    const epochs = [...new Set(panels.flatMap((panel) => panel.epoch ?? []))];
    const barFigure = (answers, colours) => {
      const histograms = answers.filter((answer) => answer.bins);
      return {
        ...histogramFigure(histograms, binAxis(together(answers)), bin, colours),
        caption: histograms.map(shareNote),
      };
    };
    bars.label(epochs.length ? `Loss at ${focus.unit} ${epochs.join(" and ")}` : "Loss at one epoch");
    const histogram = atEpoch[panels.indexOf(focus)];
    const allBars = Promise.all([answered(atEpoch), everyRun, histogram]).then(([now, all]) => [...now, ...all]);
    bars.show(allBars, barFigure, [runs, bin, runs.map((run) => runColour(run))]);

    histogram.then(
      (answer) => {
        const bins = binAxis([answer, { bins: bin ? { [bin]: 0 } : {} }]).bins.filter(
          (each) => each && (answer.bins[each] || each === bin),
        );
        const options = bins
          .reverse()
          .map((each) => [each, `Loss ${binName(each)} (${count(answer.bins[each] ?? 0)})`]);
        fill(
          binMenu,
          menu("Loss range", [[null, "Any loss"], ...options], state.samples.bin, (value) => change({ bin: value })),
        );
      },
      () => fill(binMenu),
    );
    const when = focus.error ? "" : ` at ${focus.unit} ${focus.epoch}`;
    gallery.show({
      title: (bin ? `Samples with loss ${binName(bin)}` : "Hardest samples") + when,
      controls: [focusSwitch(panels, focus, change), binMenu],
      pending: askAbout(focus, "samples", { epoch: focus.epoch, bin, page }),
      origin,
      epoch: focus.epoch,
      turn: (next) => change({ page: next }),
    });
    map.update(focus, origin);
    suspects.update(focus, origin);
  }

  const content = [row, gallery.element, h("div.halves", map.element, suspects.element)];
  return sideBySideView("samples", { preferredPhase: "train", cleared: { bin: null }, content, draw });
}
