// The chat page. What the user or the model writes enters the document only as text nodes.

const [title, reset, log, status, alert, progress, form, input, send] = [
  "title", "reset", "log", "status", "alert", "progress", "form", "input", "send",
].map((id) => document.getElementById(id));

const ENDINGS = {
  cancelled: "Stopped.",
  max_tokens: "The reply reached its length limit.",
  context: "This chat is full. Start a new one.",
};
const COMPOSING = 229; // the key code by which alone Safari marks the Enter that ends an IME composition

// A worker takes on the page's Content-Security-Policy only if it starts from a blob.
const starter = `import ${JSON.stringify(new URL("worker.js", import.meta.url))};`;
const worker = new Worker(URL.createObjectURL(new Blob([starter], { type: "text/javascript" })), { type: "module" });

let ready = false;
let turn; // the question and the answer that is being written

function refresh() {
  send.textContent = turn ? "Stop" : "Send";
  send.disabled = !ready;
  reset.disabled = !ready || Boolean(turn);
  log.setAttribute("aria-busy", Boolean(turn)); // screen readers then read a reply whole
}

function addMessage(speaker, text) {
  const message = document.getElementById(speaker).content.firstElementChild.cloneNode(true);
  message.querySelector("p").append(text);
  return log.appendChild(message);
}

function ask() {
  const text = input.value;
  if (!ready || turn || !text.trim()) return;
  turn = { text, question: addMessage("question", text), answer: addMessage("answer", "") };
  input.value = alert.textContent = "";
  status.textContent = "Replying…";
  worker.postMessage({ command: "ask", text });
  refresh();
  log.scrollTop = log.scrollHeight;
}

function stop() {
  if (!turn) return;
  status.textContent = "Stopping…";
  worker.postMessage({ command: "stop" });
}

/** The model has not kept the turn, so the question goes back to be edited. */
function withdraw() {
  input.value = [turn.text, input.value].filter(Boolean).join("\n");
  turn.question.remove();
  turn.answer.remove();
}

const events = {
  progress({ loaded, total }) {
    const megabytes = (bytes) => (bytes / 1e6).toFixed(total < 1e7 ? 1 : 0);
    Object.assign(progress, { hidden: false, max: total, value: loaded });
    progress.nextElementSibling.textContent = `${megabytes(loaded)} of ${megabytes(total)} MB`;
  },

  ready({ name }) {
    document.title = title.textContent = name;
    progress.parentElement.hidden = true;
    ready = true;
    status.textContent = "Ready. The model runs on this device, and nothing that you write leaves it.";
  },

  piece({ piece }) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    turn.answer.querySelector("p").lastChild.appendData(piece);
    if (following) log.scrollTop = log.scrollHeight;
  },

  done({ reply: { tokens, finish_reason }, seconds }) {
    const count = `${tokens.length} token${tokens.length === 1 ? "" : "s"}`;
    if (finish_reason === "cancelled" && tokens.length === 0) withdraw();
    status.textContent = ENDINGS[finish_reason] ?? `${count} in ${seconds.toFixed(1)} s.`;
    turn = undefined;
  },

  failed({ message }) {
    if (turn) withdraw();
    progress.parentElement.hidden = true;
    status.textContent = "";
    alert.textContent = message;
    turn = undefined;
  },
};

function receive(data) {
  events[data.event](data);
  if (data.event !== "piece") refresh();
}

worker.onmessage = ({ data }) => receive(data);
worker.onerror = () => receive({ event: "failed", message: "The worker did not start. Serve all the exported files." });

form.addEventListener("submit", (event) => {
  event.preventDefault();
  (turn ? stop : ask)();
  input.focus();
});

input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === COMPOSING) return;
  event.preventDefault();
  ask();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.isComposing) stop();
});

reset.addEventListener("click", () => {
  worker.postMessage({ command: "reset" });
  log.replaceChildren();
  status.textContent = "New chat.";
  alert.textContent = "";
  input.focus();
});

status.textContent = "Loading the model…";
worker.postMessage({ command: "load" });
