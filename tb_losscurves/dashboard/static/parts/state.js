// What the user has chosen. Null means "choose for me".
// Each browser tab keeps its own choices for each log folder, and a new one starts from the latest.

const LINK_KEY = "p.loss_curves.state";

const DEFAULTS = {
  view: "curves",
  member: null, // a run of the experiment on show, or "" for all runs
  rank: null,
  colours: [],
  groupColours: [],
  curves: {
    ticked: null,
    tickedGroups: null,
    filter: "",
    grouped: false,
    metrics: null,
    terms: null,
    phases: null,
    axis: null,
    log: null,
    clip: true,
    others: true,
    superseded: false,
    smoothing: 0,
    sort: null,
    hparam: null,
    outcome: "best",
  },
  samples: { runs: null, focus: null, phase: null, epoch: "last", selection: null, column: null, page: 0 },
  predictions: { runs: null, focus: null, phase: null, epoch: "last", selection: null, output: 0, page: 0 },
  compare: { a: null, b: null, phase: null, at: null, change: "broken", target: null, page: 0 },
};
const PARTS = ["curves", "samples", "predictions", "compare"];

export const state = structuredClone(DEFAULTS);

let storageKey = null;
let followedLink = null;
let listener = null;

export function onChange(callback) {
  listener = callback;
}

function adopt(saved) {
  for (const [name, usual] of Object.entries(structuredClone(DEFAULTS))) {
    if (PARTS.includes(name)) Object.assign(state[name], usual, saved[name]);
    else state[name] = saved[name] ?? usual;
  }
}

export function restore(folderKey) {
  storageKey = `tb_losscurves.2.${folderKey}`;
  try {
    const saved = JSON.parse(sessionStorage.getItem(storageKey) ?? localStorage.getItem(storageKey)) ?? {};
    adopt(saved);
    followedLink = saved.followedLink;
  } catch {
    // A browser may forbid storage. The choices then last until the page is closed.
  }
}

export function save() {
  try {
    sessionStorage.setItem(storageKey, JSON.stringify({ ...state, followedLink }));
    // A new tab opens on the experiment that was written last.
    localStorage.setItem(storageKey, JSON.stringify({ ...state, member: null }));
  } catch {
    // As in restore.
  }
}

/** Change the state, or one view's part of it, and redraw. */
export function set(changes, part = state) {
  Object.assign(part, changes);
  save();
  listener();
}

/** Go to a view, so that the browser's Back button returns. */
export function go(view) {
  if (view !== state.view) {
    history.replaceState({ view: state.view }, "");
    history.pushState({ view }, "");
  }
  set({ view });
}

/** What was chosen among one experiment's runs means nothing in another. */
export function showExperiment(member) {
  const { grouped, smoothing } = state.curves;
  adopt({ view: state.view, member, colours: state.colours, curves: { grouped, smoothing } });
  set({});
}

/** An address that carries the choices. `shown` holds those that the view made for the user. */
export function linkTo(address, shown) {
  const changed = (name) =>
    Object.fromEntries(
      Object.entries({ ...state[name], ...(name === state.view && shown) }).filter(
        ([key, value]) => value !== DEFAULTS[name][key],
      ),
    );
  const { view, member, rank } = state;
  const choices = { view, member, rank, curves: changed("curves"), [view]: changed(view) };
  return `${address.split("#")[0]}#loss_curves&${LINK_KEY}=${encodeURIComponent(JSON.stringify(choices))}`;
}

/** A link is followed once, so that reloading its page keeps what the user has changed since. */
export function followLink(hash) {
  const link = new URLSearchParams(hash.slice(1)).get(LINK_KEY);
  if (!link || link === followedLink) return;
  followedLink = link;
  try {
    adopt(JSON.parse(link));
  } catch {
    throw new Error("This link was cut short or changed, so the tab opens as usual.");
  } finally {
    save();
  }
}

/** What a gallery lists: its title, the request's parameters, and the run, phase or epoch that it holds for. */
export const selection = (name, query, within = {}) => ({ name, query, within });

export const stepSelection = ({ run, phase }, step) => selection(`Samples of step ${step}`, { step }, { run, phase });

/** The saved choice if it is still on offer, else the first preference that is, else the first on offer. */
export const pick = (offered, ...preferences) => preferences.find((item) => offered.includes(item)) ?? offered[0];
