// Whatever a user, a model or a tool wrote is added as a text node, and never parsed as HTML.
const byId = (id) => document.getElementById(id);
const agents = new Map(); // By route.
const questions = new Map(); // By the pending's id.
let source = null; // The stream of the run being followed.
let following = null; // That run's token.
let bubble = null; // The answer being written.
let syncs = 0;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const addMessage = ({ role, text }) => byId("log").appendChild(element("p", role, text));

function showStatus(status) {
  byId("status").textContent = status ?? (source ? "Working" : questions.size ? "Waiting for you" : "Ready");
  byId("stop").disabled = !source;
}

const show = {
  messages: (event) => event.messages.forEach(addMessage),
  text({ text }) {
    bubble ??= addMessage({ role: "assistant", text: "" });
    bubble.append(text);
  },
  said({ retracted }) {
    if (retracted) bubble?.remove();
    bubble = null;
  },
  agent({ route, name, status }) {
    if (!agents.has(route)) {
      const node = { state: element("span", "state"), calls: element("div", "calls"), below: element("ul", "") };
      const parent = route ? agents.get(route.split("-").slice(0, -1).join("-")).below : byId("tree");
      parent.append(element("li", "", element("b", "", name), node.state, node.calls, node.below));
      agents.set(route, node);
    }
    const { state } = agents.get(route);
    state.textContent = state.dataset.status = status;
  },
  call({ route, name }) {
    const { calls } = agents.get(route);
    calls.append(calls.hasChildNodes() ? ", " : "called ", name);
  },
  asked({ id, tool, arguments: given }) {
    if (questions.has(id)) return;
    const details = Object.entries(given).map(([name, value]) => `${name} ${JSON.stringify(value)}`);
    const [approve, decline] = [element("button", "", "Approve"), element("button", "plain", "Decline")];
    approve.onclick = () => post("answer", { id, approved: true });
    decline.onclick = () => post("answer", { id, approved: false });
    const ask = element("p", "", "Allow ", element("b", "", tool), ` with ${details.join(", ")}?`);
    questions.set(id, byId("questions").appendChild(element("div", "question", ask, approve, decline)));
  },
  answered({ id }) {
    questions.get(id)?.remove();
    questions.delete(id);
  },
  end({ status }) {
    if (status === "failed") byId("problem").textContent = "Something went wrong. Please try again.";
    sync();
  },
};

// Draws the stored history. With `run`, that is the history before the run, whose events give the rest.
async function sync(run = "") {
  const mine = ++syncs;
  source?.close();
  source = following = bubble = null;
  let state;
  try {
    state = await (await fetch(`state?run=${run}`, { cache: "no-store" })).json();
  } catch {
    showStatus("Reconnecting");
    return setTimeout(() => mine === syncs && sync(), 1000);
  }
  if (mine !== syncs) return;
  byId("log").replaceChildren();
  state.messages.forEach(addMessage);
  for (const id of questions.keys()) show.answered({ id });
  state.asked.forEach(show.asked);
  if (state.run) follow(state.run);
  showStatus();
}

function follow(run) {
  agents.clear();
  byId("tree").replaceChildren();
  following = run;
  source = new EventSource(`events/${run}`);
  source.onopen = () => showStatus();
  source.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    show[event.type](event);
  };
  // The browser rejoins by itself, with the Last-Event-ID. It gives up if the run is gone, as after a restart.
  source.onerror = () => (source.readyState === EventSource.CLOSED ? sync() : showStatus("Reconnecting"));
}

async function post(path, body) {
  byId("problem").textContent = "";
  try {
    const headers = { "content-type": "application/json" };
    const reply = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(await reply.text());
    const { run } = await reply.json();
    if (run && run !== following) sync(run);
    return true;
  } catch (error) {
    byId("problem").textContent = error instanceof TypeError ? "The server cannot be reached." : error.message;
    return false;
  }
}

byId("composer").onsubmit = async (event) => {
  event.preventDefault();
  const box = byId("text");
  const text = box.value.trim();
  box.value = "";
  if (text && !(await post("say", { text }))) box.value = `${text} ${box.value}`.trim();
};
byId("stop").onclick = () => post("stop", {});
sync();
