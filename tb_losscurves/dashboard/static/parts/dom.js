// Building the page. Strings only ever become text nodes, so users' names cannot turn into markup.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function build(element, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(content));
  return element;
}

/** `h("p.note", {title: "..."}, "text", child)`. The attributes are optional. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = build(document.createElement(tag), content);
  element.classList.add(...classes);
  return element;
}

export const svg = (tag, ...content) => build(document.createElementNS("http://www.w3.org/2000/svg", tag), content);

/** Replace the children. Keyboard focus moves to the new element with the same `data-key`. */
export function fill(parent, ...content) {
  const children = present(content);
  const { childNodes } = parent;
  if (children.length === childNodes.length && children.every((child, i) => child === childNodes[i])) return;
  const focused = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...children);
  if (focused) parent.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
}

/** A message, with what stands between backticks set as code. */
export const prose = (text) => text?.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", part) : part));

export const notice = (message, kind = "empty") => h(`p.notice.${kind}`, { role: "status" }, prose(message));

export const swatch = (colour) => h("span.swatch", { style: `background: ${colour}` });

export const painted = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

export function download(href, filename) {
  h("a", { href, download: filename.replace(/[^\p{L}\p{N}.-]+/gu, "_") }).click();
}

/** A part of the page that waits for data. It keeps its old content meanwhile, and ignores overtaken answers. */
export class Slot {
  #turn = 0;

  constructor(selector = "div", waiting = "Loading…") {
    this.element = h(selector, notice(waiting, "loading"));
  }

  /** `render` turns the awaited value into the slot's children. A failure shows its message instead. */
  async show(pending, render) {
    const turn = ++this.#turn;
    this.element.setAttribute("aria-busy", "true");
    const [outcome] = await Promise.allSettled([pending]);
    if (turn !== this.#turn) return;
    this.element.removeAttribute("aria-busy");
    fill(this.element, outcome.status === "fulfilled" ? render(outcome.value) : notice(outcome.reason.message));
  }
}

/** One lasting object for each key, so that charts keep their zoom while others come and go. */
export function keyed(create) {
  let items = new Map();
  return (keys) => {
    const previous = items;
    items = new Map(keys.map((key) => [key, previous.get(key) ?? create(key)]));
    for (const [key, item] of previous) if (!items.has(key)) item.dispose();
    return [...items.values()];
  };
}
