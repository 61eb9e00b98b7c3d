// Samples as cards, and the dialog that shows one sample in full.

import { axisTitle, Chart, LOG_AXIS, spansDecades } from "./chart.js";
import { button, pager } from "./controls.js";
import { fill, h, notice, prose, Slot, svg } from "./dom.js";
import { clipped, literal, number, runLabel, setting, UNITS } from "./format.js";
import { ask, resting, source } from "./source.js";
import { runColour } from "./theme.js";

const NARROW_TEXT = 11;

/**
 * Each run's history and preview of these samples, by id. `origin` is {runs, phase}. A run whose ids name other
 * samples than the first's has none.
 */
export function detailsOf({ runs, phase }, ids) {
  const ofRun = async (run) => {
    const { samples } = await ask("details", { run, phase, ids, like: runs[0] }).catch(() => ({ samples: [] }));
    return new Map(samples.map((sample) => [sample.id, { ...sample, run }]));
  };
  return Promise.all(runs.map(ofRun));
}

export const detailsFor = (id, tables) => tables.flatMap((table) => table.get(id) ?? []);

export function preview(details) {
  const found = details.find((detail) => detail.image || detail.text);
  if (!found) return null;
  return found.image
    ? h("img.preview", { src: found.image, alt: `Sample ${found.id}` })
    : h("span.preview.text", found.text);
}

function sparkline(details, epoch) {
  const [width, height] = [120, 30];
  const epochs = details.flatMap((detail) => detail.x);
  const losses = details.flatMap((detail) => detail.y).filter((loss) => loss !== null);
  if (!losses.length) return null;
  const [first, last, low, high] = [
    Math.min(...epochs),
    Math.max(...epochs),
    Math.min(0, ...losses),
    Math.max(...losses),
  ];
  const x = (value) => 3 + ((width - 6) * (value - first)) / (last - first || 1);
  const y = (value) => height - 3 - ((height - 6) * (value - low)) / (high - low || 1);
  const lines = details.map((detail) => {
    // After a NaN the line starts anew.
    const moves = detail.y.map((loss, i) =>
      loss === null ? "" : `${detail.y[i - 1] == null ? "M" : "L"}${x(detail.x[i])} ${y(loss)}h0.01`,
    );
    const now = detail.y[detail.x.indexOf(epoch)];
    const colour = runColour(detail.run);
    return [
      svg("path", { class: "history", d: moves.join(""), fill: "none", stroke: colour, "stroke-width": 1.5 }),
      now != null &&
        svg("path", { d: `M${x(epoch)} ${y(now)}h0.01`, stroke: colour, "stroke-width": 6, "stroke-linecap": "round" }),
    ];
  });
  const base = svg("line", { x1: 0, x2: width, y1: y(0), y2: y(0), stroke: "var(--line)" });
  return svg(
    "svg",
    {
      class: "spark",
      preserveAspectRatio: "none",
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": "Loss history",
    },
    base,
    lines,
  );
}

/** What a card says of one run's sample, as [name, value, kind] rows. */
export function sampleFacts({ target, prediction, loss, wrong, about }) {
  const missed = typeof target === "string" && target !== prediction;
  return [
    target != null && ["Target", number(target)],
    prediction != null && ["Predicted", number(prediction), missed && "wrong"],
    wrong != null && ["Wrong", wrong],
    loss != null && ["Loss", number(loss)],
    ...aboutFacts(about),
  ].filter(Boolean);
}

/** The user's own columns. */
export const aboutFacts = (about = []) => about.map(([name, value]) => [name, setting(value), "own"]);

const factList = (facts) =>
  h(
    "span.facts",
    facts.map(([name, value, kind]) => [h("span.note", name), h("span", { title: value, class: kind }, value)]),
  );

function historyFigure(details, colours) {
  const data = details.map(({ run, x, y }) => ({
    x,
    y,
    name: literal(runLabel(run)),
    mode: x.length > 40 ? "lines" : "lines+markers",
    line: { color: runColour(run, colours) },
    showlegend: true,
  }));
  const losses = details.flatMap(({ y }) => y).filter((loss) => loss !== null);
  const wide = spansDecades(losses);
  const layout = {
    xaxis: { title: axisTitle(UNITS[details[0]?.unit ?? "epoch"]) },
    yaxis: { title: axisTitle("Loss"), hoverformat: ".4~g", ...(wide && LOG_AXIS) },
    hovermode: "x unified",
    showlegend: true,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
  };
  return { data, layout };
}

const isHeld = (id, { runs: [run], phase }) => id == null || source.holds("details", { run, phase, ids: [id] });

/** What a caption says of a scatter plot's points. */
export const pointHint = () =>
  source.isReport ? "Only the points of listed samples open in this report." : "Click a point to see its sample.";

export function openSample(id, facts, origin) {
  if (!isHeld(id, origin)) return;
  const chart = new Chart();
  const picture = h("div");
  const close = button("Close", () => dialog.close());
  const title = id == null ? "A sample" : `Sample ${id}`;
  const dialog = h(
    "dialog",
    { "aria-label": title, onclick: (event) => event.target === dialog && dialog.close() },
    h("div.head", h("h2", title), close),
    h("div.detail", h("div", picture, factList(facts)), chart.element),
  );
  dialog.onclose = () => {
    chart.dispose();
    dialog.remove();
  };
  document.body.append(dialog);
  dialog.showModal();
  chart.label("Loss history");
  const found = (id == null ? Promise.resolve([]) : detailsOf(origin, [id])).then((tables) => {
    const details = detailsFor(id, tables);
    if (!details.length) throw new Error(id == null ? NO_IDS : "No history of this sample is at hand.");
    fill(picture, preview(details));
    const histories = details.filter((detail) => detail.x.length);
    if (!histories.length) throw new Error(details[0].reason ?? "No epoch of this sample is stored yet.");
    return histories;
  });
  chart.show(found, historyFigure);
}

const NO_IDS =
  "This run has no sample ids, so no histories or previews. Iterate over `log.track(loader, phase)`, or pass `ids=` to `log.add_batch`.";

const NO_PREVIEW =
  "Previews are stored for the samples that the views show first. tb_losscurves.add_previews adds more.";

const previewed = (tables) => tables.some((table) => preview([...table.values()]));

function card(sample, place, facts, tables, origin, epoch) {
  const details = detailsFor(sample.id, tables);
  const absent = previewed(tables) && h("span.preview.absent", { title: NO_PREVIEW }, "no preview");
  const name = sample.id != null && h("span.id", { title: sample.id }, clipped(sample.id, 36));
  return h(
    "button.sample",
    { onclick: () => openSample(sample.id, facts, origin), "data-key": `sample ${place}` },
    preview(details) ?? absent,
    h("span.about", name, factList(facts), sparkline(details, epoch)),
  );
}

export class Gallery {
  #head = h("div.head");
  #pager = h("div.controls");
  #cards = new Slot("div.cards");
  #note = h("p.note");
  #known = { origin: null, tables: [] };
  #rested = resting();

  element = h("section.card.gallery", this.#head, this.#cards.element, this.#note);

  /** `pending` gives a page of samples, `origin` is as for `detailsOf`, and `facts(sample)` gives a card's text. */
  show({ title, controls, pending, origin, epoch, turn, facts = sampleFacts }) {
    fill(this.#head, h("h2", h("span", { title }, title)), h("div.controls", controls), this.#pager);
    const isNew = this.#known.origin !== JSON.stringify(origin);
    const known = (this.#known = { origin: JSON.stringify(origin), tables: isNew ? [] : this.#known.tables });
    pending.catch(() => [this.#pager, this.#note].forEach((part) => fill(part)));

    this.#cards.show(pending, ({ samples, ...paging }) => {
      const ids = samples.flatMap((sample) => sample.id ?? []);
      const cards = () => {
        const texts = samples.flatMap((sample) => [
          sample.id ?? "",
          ...facts(sample).map(([name, value]) => (name === "Loss" ? "" : value)),
        ]);
        const hasText = known.tables.some((table) => [...table.values()].some((detail) => detail.text));
        this.#cards.element.classList.toggle("wide", hasText || texts.some((text) => text.length > NARROW_TEXT));
        return samples.map((sample, place) => card(sample, place, facts(sample), known.tables, origin, epoch));
      };
      const addDetails = async () => {
        known.tables = await detailsOf(origin, ids);
        if (known !== this.#known) return;
        fill(this.#cards.element, cards());
        this.element.style.minHeight = "";
      };
      fill(this.#pager, pager(paging, turn));
      fill(this.#note, samples.length > 0 && !ids.length && prose(NO_IDS));
      // Histories read every epoch, so they wait until the slider rests.
      if (ids.length) this.#rested().then(addDetails);
      // The page would jump if the cards shrank while their previews are on the way.
      this.element.style.minHeight = ids.length ? `${this.element.offsetHeight}px` : "";
      return samples.length ? cards() : notice("No sample fits this selection.");
    });
  }

  reveal() {
    this.element.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }
}
