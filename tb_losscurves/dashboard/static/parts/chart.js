// A plotly chart in a card, with a title, a caption and export buttons.

import { button } from "./controls.js";
import { download, fill, h, Slot } from "./dom.js";
import { literal } from "./format.js";
import { source } from "./source.js";
import { LIGHT, theme } from "./theme.js";

// Plotly's own toolbar stays off: it has a button that uploads the chart.
const CONFIG = { displayModeBar: false, showTips: false, typesetMath: false, doubleClick: "autosize" };
const FONT = "Roboto, system-ui, 'Segoe UI', Helvetica, Arial, sans-serif";
const EXPORT = { width: 900, height: 540 };
const LEGEND_ROW = 23;

function styled(layout, colours) {
  const axis = {
    gridcolor: colours.line,
    linecolor: colours.faint,
    zeroline: false,
    ticks: "",
    ticklabelstandoff: 4,
    automargin: true,
    exponentformat: "power",
    minexponent: 5,
    title: { standoff: 8 },
    spikecolor: colours.muted,
    spikethickness: -1,
  };
  const defaults = {
    font: { family: FONT, size: 12, color: colours.muted },
    paper_bgcolor: colours.card,
    plot_bgcolor: colours.card,
    margin: { l: 44, r: 10, t: 8, b: 42 },
    hoverlabel: { bgcolor: colours.card, bordercolor: colours.faint, font: { color: colours.ink }, align: "left" },
    xaxis: axis,
    yaxis: { ...axis, nticks: 9 },
  };
  return { template: { layout: defaults }, showlegend: false, hovermode: "closest", ...layout };
}

export const axisTitle = (text) => ({ text: literal(text) });

/** A log axis whose ticks are labelled in full. Plotly's default labels 0.2 and 20 alike, as "2". */
export const LOG_AXIS = { type: "log", minorloglabels: "complete", tickformat: ".4~g", nticks: 5 };

/** Whether these values are better seen on a log axis. */
export const spansDecades = (values) => Math.min(...values) > 0 && Math.max(...values) >= 30 * Math.min(...values);

export class Chart {
  #plot = h("div.plot", { role: "img" });
  #heading = h("h2");
  #controls = h("div.controls");
  #caption = h("figcaption");
  #slot;
  #handlers;
  #figure = null;
  #title = "";
  #drawnFrom = [];
  #resizing = new ResizeObserver(() => this.#fit());

  /** `handlers` maps plotly's event names to functions. */
  constructor(handlers = {}, waiting = undefined) {
    this.#handlers = handlers;
    this.#slot = new Slot("div.canvas", waiting);
    const exports = ["svg", "png"].map((format) =>
      button(format.toUpperCase(), () => this.#export(format), { title: `Download as ${format.toUpperCase()}` }),
    );
    const head = h("div.head", this.#heading, this.#controls, h("div.exports", exports));
    this.element = h("figure.card.chart", head, this.#slot.element, this.#caption);
    this.#resizing.observe(this.#plot);
  }

  label(title, { mark = null, controls = null } = {}) {
    this.#title = title;
    this.#plot.setAttribute("aria-label", title);
    fill(this.#heading, mark, h("span", { title }, title));
    fill(this.#controls, controls);
  }

  /**
   * Draw `figure(answer, colours)`, which gives {data, layout, caption, note}, once `pending` gives the answer.
   * The caption stands under the chart, and the note under an export's title.
   * Nothing is redrawn while the answer, the theme and `options` stay the same.
   */
  show(pending, figure, options = null) {
    const ready = Promise.resolve(pending).then(async (answer) => {
      await source.plotly;
      return answer;
    });
    ready.catch(() => {
      this.#drawnFrom = [];
      fill(this.#caption);
    });
    return this.#slot.show(ready, (answer) => {
      const inputs = [theme, JSON.stringify(options), ...[answer].flat()];
      if (inputs.some((input, i) => input !== this.#drawnFrom[i])) {
        this.#drawnFrom = inputs;
        this.#figure = (colours) => figure(answer, colours);
        fill(this.#slot.element, this.#plot);
        this.#draw();
      }
      return this.#plot;
    });
  }

  get xRange() {
    return this.#plot.layout.xaxis.range;
  }

  get yRange() {
    return this.#plot.layout.yaxis.range;
  }

  /** Fade the traces of every run but this one. Null restores them. */
  highlight(run) {
    for (const trace of this.#plot.data ?? []) {
      this.#plot.querySelector(`.trace${trace.uid}`)?.classList.toggle("faded", run !== null && trace.run !== run);
    }
  }

  dispose() {
    this.#resizing.disconnect();
    if (this.#plot.data) Plotly.purge(this.#plot);
  }

  #draw() {
    const { data, layout, caption } = this.#figure(theme);
    const first = !this.#plot.data;
    fill(this.#caption, caption);
    data.forEach((trace, i) => Object.assign(trace, { uid: `t${i}` }));
    Plotly.react(this.#plot, data, { ...styled(layout, theme), ...this.#size() }, CONFIG);
    if (first) for (const [name, handler] of Object.entries(this.#handlers)) this.#plot.on(name, handler);
  }

  #size() {
    return { width: this.#plot.clientWidth || undefined, height: this.#plot.clientHeight || undefined };
  }

  #fit() {
    const { width, height } = this.#size();
    const { layout } = this.#plot;
    if (layout && width && (layout.width !== width || layout.height !== height)) this.#draw();
  }

  /** The file is light whatever the theme, keeps the zoom, and carries the title and legend that the page draws. */
  async #export(format) {
    const { data, layout, note } = this.#figure(LIGHT);
    for (const axis of ["xaxis", "yaxis"]) {
      const { range, autorange } = this.#plot.layout[axis];
      if (!autorange) layout[axis] = { ...layout[axis], range, autorange: false };
    }
    const titled = {
      ...styled(layout, LIGHT),
      title: { text: literal(this.#title), font: { color: LIGHT.ink, size: 17 }, subtitle: { text: note || "" } },
      font: { size: 14, color: LIGHT.ink },
      margin: { l: 72, r: 24, t: note ? 84 : 56, b: 56 },
      showlegend: data.some((trace) => trace.showlegend),
    };
    const scale = format === "png" ? 2 : 1;
    const entries = data.filter((trace) => trace.showlegend).length;
    const size = { ...EXPORT, height: Math.max(EXPORT.height, (entries + 7) * LEGEND_ROW) };
    download(await Plotly.toImage({ data, layout: titled }, { format, scale, ...size }), `${this.#title}.${format}`);
  }
}
