// One language model, exported by Bosal, for Node and browsers. bosal.d.ts describes each call.

import { BosalError, Runtime, checkNames, encode } from "./bosal.runtime.js";
import { chunksOf } from "./bosal.sources.js";

export { BosalError };

export async function load(options = {}) {
  checkNames(options, ["module", "weights", "progress"]);
  const {
    module = new URL("bosal.wasm", import.meta.url),
    weights = new URL("weights.bin", import.meta.url),
    progress = () => {},
  } = options;
  if (typeof progress !== "function") throw new BosalError("invalid_argument", "progress must be a function.");
  const runtime = await Runtime.start(await compile(module));
  const total = runtime.manifest.weights_size;
  const address = runtime.allocate(total);
  let loaded = 0;
  progress(loaded, total);
  for await (const chunk of read(weights, "the weights")) {
    if (loaded + chunk.length > total) {
      const remedy = "Use the weights.bin that was exported with this bosal.wasm.";
      throw new BosalError("invalid_weights", `The weights are longer than the ${total} bytes expected. ${remedy}`);
    }
    runtime.heap.bytes(address + loaded, chunk.length).set(chunk);
    progress((loaded += chunk.length), total);
  }
  return new Model(runtime, runtime.call("load_memory", address, loaded) || runtime.fail());
}

async function* read(source, what) {
  try {
    yield* chunksOf(source);
  } catch (cause) {
    const place = typeof source === "string" || source instanceof URL ? ` at ${source}` : "";
    throw new BosalError("system_error", `Cannot read ${what}${place}: ${cause.message}.`, { cause });
  }
}

async function compile(source) {
  const chunks = [];
  for await (const chunk of read(source, "the module")) chunks.push(chunk);
  try {
    const module = await WebAssembly.compile(await new Blob(chunks).arrayBuffer());
    if (WebAssembly.Module.customSections(module, "bosal").length === 0) throw new Error("Bosal did not export it");
    return module;
  } catch (cause) {
    const needs = "It takes a whole bosal.wasm, and a browser or Node with WebAssembly SIMD.";
    throw new BosalError("system_error", `Cannot compile the module: ${cause.message}. ${needs}`, { cause });
  }
}

/** Lets messages and timers run. Browsers would stretch a timer of 0 ms to 4. */
function pause() {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    port1.onmessage = () => resolve(port1.close());
    port2.postMessage(null);
  });
}

class Model {
  #runtime;
  #model;
  #chats = new Set();

  constructor(runtime, model) {
    this.#runtime = runtime;
    this.#model = model;
    this.name = runtime.manifest.name;
  }

  chat(options = {}) {
    const runtime = this.#runtime;
    if (!runtime) throw new BosalError("invalid_argument", "The model is closed. Load it again.");
    const create = (address) => runtime.call("chat_new", this.#model, address) || runtime.fail();
    const chat = new Chat(runtime, runtime.withBytes(runtime.packOptions(options), create), this.#chats);
    this.#chats.add(chat);
    return chat;
  }

  /** Memory cannot shrink: all of it goes back once nothing refers to the runtime. */
  close() {
    for (const chat of this.#chats) chat.close();
    this.#runtime = undefined;
  }
}

class Chat {
  #runtime;
  #chat;
  #openChats;
  #underWay; // the reply, until it ends
  reply;

  constructor(runtime, chat, openChats) {
    this.#runtime = runtime;
    this.#chat = chat;
    this.#openChats = openChats;
  }

  async ask(text, ...others) {
    const pieces = this.stream(text, ...others);
    for (;;) {
      const { done, value } = await pieces.next();
      if (done) return value;
    }
  }

  async *stream(text, ...others) {
    if (others.length) throw new BosalError("invalid_argument", "A turn is only text. Give options to model.chat().");
    const runtime = this.#idle();
    runtime.withBytes(encode(text), (address, size) => runtime.run("begin", this.#chat, address, size));
    const reply = (this.#underWay = { text: "" });
    try {
      for (let piece; this.#underWay === reply && (piece = runtime.nextPiece(this.#chat)) !== null; await pause()) {
        reply.text += piece;
        if (piece) yield piece;
      }
      if (this.#underWay === reply && this.#finishReason() === "error") runtime.fail();
    } finally {
      if (this.#underWay === reply) this.stop();
    }
    return reply;
  }

  stop() {
    if (!this.#underWay) return;
    this.#runtime.run("cancel", this.#chat);
    this.reply = Object.assign(this.#underWay, {
      tokens: Array.from(this.#runtime.array(Int32Array, "reply_tokens", this.#chat) ?? []),
      prompt_tokens: this.#runtime.call("prompt_tokens", this.#chat),
      finish_reason: this.#finishReason(),
    });
    this.#underWay = undefined;
  }

  save() {
    const runtime = this.#idle();
    const write = (address, capacity) => runtime.call("save_memory", this.#chat, address, capacity) || runtime.fail();
    return runtime.withRoom(write(0, 0), (address, size) => runtime.heap.bytes(address, write(address, size)).slice());
  }

  restore(saved) {
    const runtime = this.#idle();
    const bytes = saved instanceof ArrayBuffer ? new Uint8Array(saved) : saved;
    if (!(bytes instanceof Uint8Array)) throw new BosalError("invalid_argument", "Restore the bytes that save() gave.");
    runtime.withBytes(bytes, (address, size) => runtime.run("restore_memory", this.#chat, address, size));
    this.reply = undefined;
  }

  close() {
    this.stop();
    this.#runtime?.call("chat_free", this.#chat);
    this.#runtime = undefined;
    this.#openChats.delete(this);
  }

  #idle() {
    if (!this.#runtime) throw new BosalError("invalid_argument", "The chat is closed. Start another.");
    if (this.#underWay) throw new BosalError("busy", "The chat is replying. Wait for that, or call stop().");
    return this.#runtime;
  }

  #finishReason() {
    return this.#runtime.manifest.finishes[this.#runtime.call("finish_reason", this.#chat)];
  }
}
