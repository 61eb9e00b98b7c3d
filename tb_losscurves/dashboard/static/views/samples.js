// The loss distribution, the hardest samples, spikes, slices, the data map and the suspect labels.

import { Chart } from "../parts/chart.js";
import { menu } from "../parts/controls.js";
import { binAxis, binName, heatmapFigure, histogramFigure, largestShare } from "../parts/distribution.js";
import { fill, h, keyed, swatch } from "../parts/dom.js";
import { count, percent, runLabel } from "../parts/format.js";
import { Gallery } from "../parts/gallery.js";
import { askAbout, clearButton, focusSwitch, originOf, sideBySideView } from "../parts/picker.js";
import { slicePanels } from "../parts/slices.js";
import { source } from "../parts/source.js";
import { spikePanel } from "../parts/spikes.js";
import { selection, set, state, stepSelection } from "../parts/state.js";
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

function searchBox() {
  const onchange = ({ target: { value } }) =>
    change({ selection: value.trim() ? selection(`Samples matching “${value.trim()}”`, { search: value }) : null });
  const name = "Find a sample";
  return h("input.filter", {
    type: "search",
    placeholder: "Find an id or file",
    "aria-label": name,
    "data-key": name,
    onchange,
  });
}

export function samplesView() {
  const row = h("div.side-by-side");
  const gallery = new Gallery();
  const [map, suspects, search, binMenu] = [dataMap(), suspectList(), searchBox(), h("span")];
  let shown = null;
  const choose = (changes) => {
    change(changes);
    gallery.reveal();
  };
  const binSelection = (bin) =>
    bin && selection(`Samples with loss ${binName(bin, shown.perDecade)}`, { bin, per_decade: shown.perDecade });
  const heatmapsFor = keyed((run) => {
    const plotly_click = ({ points: [{ x: epoch, customdata: bin }] }) => {
      const { epochs } = shown.panels.find((panel) => panel.run === run);
      if (epochs.includes(epoch)) choose({ focus: run, epoch, selection: binSelection(bin) });
    };
    return new Chart({ plotly_click });
  });
  const bars = new Chart({
    plotly_click: ({ points: [point] }) => choose({ focus: point.data.run, selection: binSelection(point.customdata) }),
  });
  const spikes = spikePanel((step) => choose({ focus: shown.focus.run, selection: stepSelection(shown.focus, step) }));
  const slices = slicePanels(({ name, conditions }) => {
    const { run, phase, epoch } = shown.focus;
    choose({ focus: run, epoch, selection: selection(`Samples with ${name}`, { conditions }, { run, phase, epoch }) });
  });

  function drawDistribution({ panels, focus, perDecade }, bin) {
    const runs = panels.map((panel) => panel.run);
    const overEpochs = panels.map((panel) => askAbout(panel, "distribution", { per_decade: perDecade }));
    const atEpoch = panels.map((panel) => askAbout(panel, "histogram", { epoch: panel.epoch, per_decade: perDecade }));
    const everyRun = answered(overEpochs);
    const together = (answers) => answers.flatMap((answer) => answer.histograms ?? [answer]);
    const axisOf = (answers) => binAxis(together(answers), perDecade);

    const heatmaps = heatmapsFor(runs);
    fill(
      row,
      heatmaps.map((chart) => chart.element),
      bars.element,
    );
    heatmaps.forEach((chart, i) => {
      const panel = panels[i];
      const selected = panel === focus ? bin : null;
      const where = source.isReport ? ` at ${panel.unit} ${panel.epochs.join(", ")}` : "";
      const figure = ([own, ...all], colours) => ({
        ...heatmapFigure(panel, own.histograms, axisOf(all), largestShare(together(all)), selected, colours),
        caption: `Shade: share of samples. Click a bin${where} to see them.`,
      });
      chart.label(`Loss of ${runLabel(panel.run)}`, { mark: swatch(runColour(panel.run)) });
      const pending = Promise.all([overEpochs[i], everyRun]).then((answers) => answers.flat());
      chart.show(pending, figure, [runs, panel.epoch, selected, runColour(panel.run)]);
    });

    const epochs = [...new Set(panels.flatMap((panel) => panel.epoch ?? []))];
    const barFigure = (answers, colours) => {
      const histograms = answers.filter((answer) => answer.bins);
      return { ...histogramFigure(histograms, axisOf(answers), bin, colours), caption: histograms.map(shareNote) };
    };
    bars.label(epochs.length ? `Loss at ${focus.unit} ${epochs.join(" and ")}` : "Loss at one epoch");
    const histogram = atEpoch[panels.indexOf(focus)];
    const allBars = Promise.all([answered(atEpoch), everyRun, histogram]).then(([now, all]) => [...now, ...all]);
    bars.show(allBars, barFigure, [runs, bin, runs.map((run) => runColour(run))]);

    const offerBins = (answer) => {
      const options = axisOf([answer, { bins: bin ? { [bin]: 0 } : {} }])
        .bins.filter((each) => each && (answer.bins[each] || each === bin))
        .reverse()
        .map((each) => [each, `Loss ${binName(each, perDecade)} (${count(answer.bins[each] ?? 0)})`]);
      fill(
        binMenu,
        menu("Loss range", [[null, "Any loss"], ...options], bin, (value) =>
          change({ selection: binSelection(value) }),
        ),
      );
    };
    histogram.then(offerBins, () => fill(binMenu));
  }

  function draw(panels, focus, selected) {
    const { query = {}, name = "Hardest samples" } = selected ?? {};
    const { page } = state.samples;
    const origin = originOf(focus, panels);
    const perDecade =
      query.per_decade ?? Math.min(focus.per_decade ?? 4, ...panels.flatMap((panel) => panel.per_decade ?? []));
    shown = { panels, focus, perDecade };
    drawDistribution(shown, query.bin ?? null);

    const ofStep = "step" in query;
    if (document.activeElement !== search) search.value = query.search ?? "";
    gallery.show({
      title: focus.error || ofStep ? name : `${name} at ${focus.unit} ${focus.epoch}`,
      controls: [
        focusSwitch(panels, focus, change),
        binMenu,
        focus.has_ids && !source.isReport && search,
        clearButton(selected, change),
      ],
      pending: askAbout(focus, ofStep ? "step_samples" : "samples", {
        ...query,
        ...(!ofStep && { epoch: focus.epoch }),
        page,
      }),
      origin,
      epoch: ofStep ? null : focus.epoch,
      turn: (next) => change({ page: next }),
    });
    spikes.update(focus, query.step);
    slices.update(focus);
    map.update(focus, origin);
    suspects.update(focus, origin);
  }

  const content = [
    row,
    gallery.element,
    spikes.element,
    slices.element,
    h("div.halves", map.element, suspects.element),
  ];
  return sideBySideView("samples", { preferredPhase: "train", content, draw });
}
