// The entry point of the offline report. It answers the views' requests from answers stored in the page.

import { start } from "./app.js";

// A window only refines a curve, so the stored one serves whatever its value.
const REFINEMENT = "window";
const MISSING = "This report does not hold that. Open the runs in TensorBoard to see everything.";

async function unpack() {
  const bytes = Uint8Array.from(atob(document.getElementById("answers").textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function key(route, params) {
  const entries = Object.entries(params).filter(([name, value]) => value != null && name !== REFINEMENT);
  return JSON.stringify([route, entries.sort(([a], [b]) => (a < b ? -1 : 1))]);
}

const entries = await unpack();
const answers = new Map(entries.map(([route, params, answer]) => [key(route, params), answer]));
const storedFor = (wanted) =>
  entries.filter(([route]) => route === wanted).map(([, params, answer]) => ({ params, answer }));

function stored(route, params) {
  const answer = answers.get(key(route, params));
  if (!answer || answer.unavailable) throw new Error(answer?.unavailable ?? MISSING);
  return answer;
}

function overview({ member = null, rank = null, grouped = false }) {
  const holdsMember = ({ params, answer }) =>
    member === null
      ? answer.is_first
      : params.member === member || (params.member !== "" && answer.runs.some((run) => run.name === member));
  const all = storedFor("overview");
  const fitting = all.filter((each) => each.params.grouped === (grouped && each.answer.has_seeds) && holdsMember(each));
  return (fitting.find(({ params }) => JSON.stringify(params.rank) === JSON.stringify(rank)) ?? fitting[0] ?? all[0])
    .answer;
}

const everyCurve = ({ metric, axis, member, grouped = false }) =>
  storedFor("curves")
    .filter(({ params }) => params.metric === metric && params.axis === axis && params.grouped === grouped)
    .filter(({ params }) => !grouped || params.member === member)
    .flatMap(({ answer }) => answer.curves);

function details({ run, phase, ids, like }) {
  const { samples, alike } = stored("details", { run, phase: stored("records", { run, phase }).phase });
  return { samples: alike.includes(like) ? samples.filter((sample) => ids.includes(sample.id)) : [] };
}

// These are cut from stored answers that cover several requests.
const DERIVED = {
  overview,
  details,
  curves: ({ runs, phases, ...rest }) => ({
    curves: everyCurve(rest).filter((curve) => runs.includes(curve.run) && phases.includes(curve.phase)),
  }),
  outlines(params) {
    const roles = new Map(overview(params).roles);
    const worth = (curve) => ["train", "val"].indexOf(roles.get(curve.phase));
    const curves = everyCurve(params).toSorted((a, b) => worth(a) - worth(b));
    return { curves: [...new Map(curves.map((curve) => [curve.run, curve])).values()] };
  },
};

const request = async (route, params) => (DERIVED[route] ? DERIVED[route](params) : stored(route, params));

function holds(route, params) {
  if (route !== "details") return answers.has(key(route, params));
  const { run, phase, ids } = params;
  return Boolean(answers.get(key(route, { run, phase }))?.samples?.some((sample) => ids.includes(sample.id)));
}

const app = start({ request, holds, isReport: true, overview: request("overview", {}), plotly: null, page: window });
const dark = matchMedia("(prefers-color-scheme: dark)");
dark.addEventListener("change", () => app.setDark(dark.matches));
app.setDark(dark.matches);
