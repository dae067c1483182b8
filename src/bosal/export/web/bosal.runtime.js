// One instance of bosal.wasm, and the passing of text, bytes, options and errors to and from it.

import { Heap } from "./bosal.heap.js";

const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** For each type of field in bosal_options: what it takes, a test of that, and how it is stored. */
const FIELDS = {
  int32: ["a 32-bit integer", (x) => Number.isInteger(x) && x === (x | 0), (view, x) => view.setInt32(0, x, true)],
  float32: ["a finite number", Number.isFinite, (view, x) => view.setFloat32(0, x, true)],
  uint64: [
    "an integer from 0 to 2^64 - 1",
    (x) => (Number.isSafeInteger(x) || typeof x === "bigint") && x >= 0 && x < 2n ** 64n,
    (view, x) => view.setBigUint64(0, BigInt(x), true),
  ],
};

export class BosalError extends Error {
  name = "BosalError";

  constructor(code, message, options) {
    super(message, options);
    this.code = code;
  }
}

export function checkNames(options, names) {
  if (typeof options !== "object" || options === null || options.constructor?.name !== "Object") {
    throw new BosalError("invalid_argument", `Options are a plain object with any of: ${names.join(", ")}.`);
  }
  for (const name of Object.keys(options)) {
    if (!names.includes(name)) {
      throw new BosalError("invalid_argument", `There is no option "${name}". Choose from: ${names.join(", ")}.`);
    }
  }
}

export function encode(text) {
  if (typeof text !== "string") throw new BosalError("invalid_argument", "The text must be a string.");
  if (!text.isWellFormed()) {
    throw new BosalError("invalid_argument", "The text has a lone surrogate. Cut strings between whole characters.");
  }
  return encoder.encode(text);
}

export class Runtime {
  static async start(module) {
    const runtime = new Runtime();
    const env = {
      allocate: (size) => runtime.heap.allocate(size >>> 0),
      release: (address, size) => runtime.heap.release(address >>> 0, size >>> 0),
    };
    runtime.manifest = JSON.parse(decoder.decode(WebAssembly.Module.customSections(module, "bosal")[0]));
    runtime.exports = (await WebAssembly.instantiate(module, { env })).exports;
    runtime.heap = new Heap(runtime.exports.memory);
    return runtime;
  }

  /** WebAssembly returns signed numbers, and addresses go up to 4 GB. */
  call(name, ...values) {
    return this.exports[`bosal_${name}`](...values) >>> 0;
  }

  /** For the functions that return a status. */
  run(name, ...values) {
    if (this.call(name, ...values) !== 0) this.fail();
  }

  /** Throws the module's last failure. */
  fail() {
    const message = this.heap.bytes(this.call("error"));
    const code = this.manifest.statuses[this.call("error_status")];
    throw new BosalError(code, decoder.decode(message.subarray(0, message.indexOf(0))));
  }

  allocate(size) {
    const address = this.heap.allocate(size);
    if (address) return address;
    throw new BosalError("system_error", `No room is left for ${size} bytes. Close chats or use a smaller model.`);
  }

  withRoom(size, use) {
    const address = this.allocate(size);
    try {
      return use(address, size);
    } finally {
      this.heap.release(address, size);
    }
  }

  withBytes(bytes, use) {
    return this.withRoom(bytes.length, (address, size) => {
      this.heap.bytes(address, size).set(bytes);
      return use(address, size);
    });
  }

  /** For the functions that return an array and write its length. The view lasts until the next call. */
  array(Type, name, chat) {
    return this.withRoom(4, (length) => {
      const address = this.call(name, chat, length);
      const { buffer } = this.exports.memory;
      return address ? new Type(buffer, address, new Uint32Array(buffer, length, 1)[0]) : null;
    });
  }

  nextPiece(chat) {
    const piece = this.array(Uint8Array, "next", chat);
    return piece && decoder.decode(piece);
  }

  /** The bytes of a bosal_options. */
  packOptions(options) {
    checkNames(options, Object.keys(this.manifest.options));
    const bytes = new Uint8Array(this.manifest.options_size);
    for (const [name, { type, offset }] of Object.entries(this.manifest.options)) {
      const [expected, accepts, store] = FIELDS[type];
      if (options[name] === undefined) continue;
      if (!accepts(options[name])) throw new BosalError("invalid_argument", `${name} must be ${expected}.`);
      store(new DataView(bytes.buffer, offset), options[name]);
    }
    return bytes;
  }
}
