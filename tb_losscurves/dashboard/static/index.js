// The module that TensorBoard loads into the tab's frame. It joins the views to the server and to TensorBoard.

async function request(route, params) {
  let response;
  try {
    response = await fetch(`api/${route}?${new URLSearchParams({ q: JSON.stringify(params) })}`);
  } catch {
    throw new Error("TensorBoard does not answer. Check that it is still running, then press its reload button.");
  }
  if (response.status === 500) throw new Error("This could not be worked out. TensorBoard's terminal shows why.");
  if (!response.ok) throw new Error(await response.text());
  const answer = await response.json();
  if (answer.unavailable) throw new Error(answer.unavailable);
  return answer;
}

function load(tag, attributes) {
  return new Promise((resolve, reject) => {
    const element = Object.assign(document.createElement(tag), attributes);
    element.onload = resolve;
    element.onerror = () => reject(new Error(`${attributes.src ?? attributes.href} did not load. Reload the page.`));
    document.head.append(element);
  });
}

function onTensorBoardReload(listener) {
  const channel = new MessageChannel();
  channel.port1.onmessage = ({ data }) => {
    const { type, id, isReply } = JSON.parse(data);
    if (isReply) return;
    channel.port1.postMessage(JSON.stringify({ type, id, payload: null, error: null, isReply: true }));
    if (type === "experimental.DataReloaded") listener();
  };
  parent.postMessage("experimental.bootstrap", "*", [channel.port2]);
}

function followDarkMode(listener) {
  const { body } = parent.document;
  const tell = () => listener(body.classList.contains("dark-mode"));
  if (parent !== window) new MutationObserver(tell).observe(body, { attributeFilter: ["class"] });
  tell();
}

export async function render() {
  const overview = request("overview", {});
  const plotly = load("script", { src: "plotly.min.js" });
  const [{ start }] = await Promise.all([import("./app.js"), load("link", { rel: "stylesheet", href: "style.css" })]);
  const app = start({ request, holds: () => true, overview, plotly, page: parent });
  followDarkMode(app.setDark);
  onTensorBoardReload(app.reload);
}
