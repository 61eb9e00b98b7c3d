// The axis range that leaves out a loss that blew up. A test holds figures/blow_ups.py to the same answer.

const BLOW_UP = 10; // times the curve's first value
const WILD_START = 1000; // times the usual first value

/** `lines` are each curve's finite values. Null if none blew up. */
export function rangeWithoutBlowUps(lines) {
  const ends = lines.filter((values) => values.length).map((values) => [values[0], Math.max(...values)]);
  const usual = ends.map(([start]) => start).sort((a, b) => a - b)[Math.floor((ends.length - 1) / 2)];
  if (!(usual > 0)) return null;
  const low = Math.min(...lines.map((values) => Math.min(...values)));
  const sane = ends.filter(([start]) => start <= WILD_START * usual);
  const high = Math.max(...sane.map(([start, peak]) => (peak <= BLOW_UP * Math.max(start, usual) ? peak : 2 * start)));
  if (high <= low || ends.every(([, peak]) => peak <= 2 * high)) return null;
  return [low - 0.05 * (high - low), high + 0.1 * (high - low)];
}
