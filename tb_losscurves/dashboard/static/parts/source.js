// Where answers come from: the server in the tab, the page itself in a report.

const REMEMBERED = 100;
const REST_MS = 200;
const answers = new Map();

/** `holds(route, params)` says whether a request can be answered, so that what a report lacks takes no clicks. */
export const source = {};

export const connect = (given) => Object.assign(source, given);

export const forgetAnswers = () => answers.clear();

/** Asking again gives the very same object until the next reload, which lets charts skip redrawing. */
export function ask(route, params) {
  const key = JSON.stringify([route, params]);
  const answer = answers.get(key) ?? source.request(route, params);
  answers.delete(key);
  answers.set(key, answer);
  if (answers.size > REMEMBERED) answers.delete(answers.keys().next().value);
  return answer;
}

/** For costly questions. Of calls in quick succession, as when a slider moves, only the last one's promise resolves. */
export function resting() {
  let timer = null;
  return () => {
    const wait = timer === null ? 0 : REST_MS;
    clearTimeout(timer);
    return new Promise((resolve) => {
      timer = setTimeout(resolve, wait);
    });
  };
}
