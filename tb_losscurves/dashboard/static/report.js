// The entry point of the offline report. It answers the views' requests from answers stored in the page.

import { start } from "./app.js";

// These only refine an answer, so the stored one serves whatever their values.
const REFINEMENTS = new Set(["window", "like"]);
const MISSING = "This report does not hold that. Open the runs in TensorBoard to see everything.";

async function unpack() {
  const bytes = Uint8Array.from(atob(document.getElementById("answers").textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function key(route, params) {
  const entries = Object.entries(params).filter(([name, value]) => value != null && !REFINEMENTS.has(name));
  return JSON.stringify([route, entries.sort(([a], [b]) => (a < b ? -1 : 1))]);
}

const answers = new Map((await unpack()).map(([route, params, answer]) => [key(route, params), answer]));

// A request for several runs or samples is cut from one stored answer that covers them all.
const SUBSETS = {
  curves: ({ runs, phases, ...rest }) => ({
    curves: stored("curves", rest).curves.filter((curve) => runs.includes(curve.run) && phases.includes(curve.phase)),
  }),
  details: ({ ids, like, ...rest }) => {
    const wanted = new Set(answers.has(key("unlike", { ...rest, other: like })) ? [] : ids);
    return { samples: stored("details", rest).samples.filter((sample) => wanted.has(sample.id)) };
  },
};

function stored(route, params) {
  const answer = answers.get(key(route, params));
  if (!answer || answer.unavailable) throw new Error(answer?.unavailable ?? MISSING);
  return answer;
}

const request = async (route, params) => (SUBSETS[route] ? SUBSETS[route](params) : stored(route, params));
const app = start({ request, overview: request("overview", {}), plotly: () => null });
const dark = matchMedia("(prefers-color-scheme: dark)");
dark.addEventListener("change", () => app.setDark(dark.matches));
app.setDark(dark.matches);
