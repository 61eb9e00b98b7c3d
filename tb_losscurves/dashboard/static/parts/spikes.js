// The training loss by step, with its spikes. A click lists that step's samples.

import { axisTitle, Chart } from "./chart.js";
import { adder } from "./controls.js";
import { fill, h } from "./dom.js";
import { count, number, plural, runLabel } from "./format.js";
import { askAbout } from "./picker.js";
import { source } from "./source.js";
import { runColour } from "./theme.js";

function blame({ cause, samples }) {
  if (cause === "sample") return `${plural(samples, "sample")} to blame`;
  return cause === "whole batch" ? "the whole batch rose" : "its samples were not stored";
}

function figure({ x, y, spikes }, { run, phase }, selected, colours) {
  const line = { x, y, mode: "lines", line: { color: runColour(run, colours), width: 1 } };
  const top = Math.max(...y.filter((loss) => loss !== null));
  const marks = {
    name: "spike",
    x: spikes.map((spike) => spike.step),
    y: spikes.map((spike) => (typeof spike.loss === "number" ? spike.loss : top)),
    text: spikes.map((spike) => `Step ${count(spike.step)}: <b>${number(spike.loss)}</b>, ${blame(spike)}`),
    mode: "markers",
    marker: {
      color: colours.bad,
      size: 11,
      symbol: spikes.map(({ loss }) => (typeof loss === "number" ? "circle" : "x")),
    },
    hovertemplate: "%{text}<extra></extra>",
    showlegend: true,
  };
  const hover = source.isReport
    ? { hoverinfo: "skip" }
    : { hovertemplate: "Step %{x}: <b>%{y:.4~g}</b><extra></extra>" };
  const rule = {
    type: "line",
    x0: selected,
    x1: selected,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: colours.muted, width: 1 },
  };
  return {
    data: [{ ...line, ...hover, showlegend: false }, marks],
    layout: {
      xaxis: { title: axisTitle("Step") },
      yaxis: { title: axisTitle("Loss") },
      shapes: selected == null ? [] : [rule],
      uirevision: `${run} ${phase}`,
    },
    caption: `${spikes.length ? plural(spikes.length, "spike") : "No spike"}. Click a ${source.isReport ? "spike" : "step"} to see its samples.`,
  };
}

export function spikePanel(choose) {
  let isHeld = null;
  const chart = new Chart({ plotly_click: ({ points: [{ x }] }) => isHeld(x) && choose(x) });
  chart.element.classList.add("low");
  const [element, controls] = [h("div.view"), h("span")];

  function update(focus, selected) {
    const { run, phase } = focus;
    fill(element, focus.trains && chart.element);
    if (!focus.trains) return;
    isHeld = (step) => source.holds("step_samples", { run, phase, step, page: 0 });
    const pending = askAbout(focus, "spikes");
    const option = (spike) => [spike.step, `Step ${count(spike.step)}: ${blame(spike)}`, !isHeld(spike.step)];
    pending.then(
      ({ spikes }) => fill(controls, adder("Spike", spikes.map(option), choose)),
      () => fill(controls),
    );
    chart.label(`Loss by step of ${runLabel(run)}`, { controls });
    chart.show(pending, (answer, colours) => figure(answer, focus, selected, colours), [selected, runColour(run)]);
  }

  return { element, update };
}
