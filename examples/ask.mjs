// bosal export smollm2 --target wasm --out web && cp ask.mjs web && node web/ask.mjs "Name a colour."
import { load } from "./bosal.js";

const model = await load();
const chat = model.chat({ max_tokens: 100 });
for await (const piece of chat.stream(process.argv[2] ?? "What is the capital of France?")) {
  process.stdout.write(piece);
}
console.log();
model.close();
