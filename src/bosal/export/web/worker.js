// Runs the page's model, so that the page stays responsive. Each "ask" ends in one "done" or one "failed".

import { load } from "./bosal.js";

const OPTIONS = { repeat_penalty: 1.1, max_tokens: 1024 };
const PROGRESS_MS = 50;

let model, chat;

const commands = {
  async load() {
    let reported = -Infinity;
    model = await load({
      progress(loaded, total) {
        if (loaded < total && performance.now() - reported < PROGRESS_MS) return;
        reported = performance.now();
        postMessage({ event: "progress", loaded, total });
      },
    });
    commands.reset();
    postMessage({ event: "ready", name: model.name });
  },

  async ask({ text }) {
    const start = performance.now();
    for await (const piece of chat.stream(text)) postMessage({ event: "piece", piece });
    postMessage({ event: "done", reply: chat.reply, seconds: (performance.now() - start) / 1000 });
  },

  stop() {
    chat.stop();
  },

  reset() {
    chat?.close();
    chat = model.chat(OPTIONS);
  },
};

onmessage = async ({ data }) => {
  try {
    await commands[data.command](data);
  } catch (error) {
    postMessage({ event: "failed", message: error.message });
  }
};
