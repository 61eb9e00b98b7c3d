// What the user has chosen. It is kept in the browser, apart for each log folder. Null means "choose for me".

export const state = {
  view: "curves",
  colours: [],
  groupColours: [],
  curves: {
    ticked: null,
    tickedGroups: null,
    filter: "",
    grouped: false,
    metrics: null,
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
  samples: { runs: null, focus: null, phase: null, epoch: "last", bin: null, page: 0 },
  predictions: { runs: null, focus: null, phase: null, epoch: "last", cell: null, output: 0, page: 0 },
  compare: { a: null, b: null, phase: null, at: "best", change: "broken", target: null, page: 0 },
};

let storageKey = null;
let listener = null;

export function onChange(callback) {
  listener = callback;
}

export function restore(folderKey) {
  storageKey = `tb_losscurves.1.${folderKey}`;
  try {
    Object.assign(state, JSON.parse(localStorage.getItem(storageKey)));
  } catch {
    // A browser may forbid storage. The choices then last until the page is closed.
  }
}

export function save() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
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

/** The saved choice if it is still on offer, else the first preference that is, else the first on offer. */
export const pick = (offered, ...preferences) => preferences.find((item) => offered.includes(item)) ?? offered[0];
