// Reads a URL, a path, a Blob or bytes, a piece at a time.

export async function* chunksOf(source) {
  if (source instanceof Uint8Array) yield source;
  else if (source instanceof ArrayBuffer) yield new Uint8Array(source);
  else if (source instanceof Blob) yield* streamed(source.stream());
  else if (typeof source !== "string" && !(source instanceof URL)) throw new Error("give a URL, a path or bytes");
  else if (globalThis.process?.versions?.node && !/^(https?|blob|data):/i.test(source)) yield* file(source);
  else yield* download(source);
}

async function* file(source) {
  const { createReadStream } = await import("node:fs");
  yield* createReadStream(/^file:/i.test(source) ? new URL(source) : source, { highWaterMark: 1 << 20 });
}

async function* download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  yield* streamed(response.body);
}

/** Safari cannot iterate over a stream. */
async function* streamed(stream) {
  const reader = stream.getReader();
  try {
    for (let chunk; !(chunk = await reader.read()).done; ) yield chunk.value;
  } finally {
    await reader.cancel();
  }
}
