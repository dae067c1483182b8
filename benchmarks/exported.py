"""Python, exported C and WebAssembly under Node, in turns: `python benchmarks/exported.py MODEL.gguf...`

Needs the `export` extra, cc, node and an idle machine. Each engine answers greedily, with an empty cache and no drafts.
Decoding is timed as a long reply less a reply of one token.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np

import bosal
from bosal.export.header import OPTIONS

STORY = "Write a very long story about a lighthouse."
NODE_SCRIPT = """
import { createInterface } from "node:readline";
import { load } from "./bosal.js";
const model = await load();
for await (const line of createInterface({ input: process.stdin })) {
  const [text, max_tokens] = JSON.parse(line), chat = model.chat({ max_tokens }), start = performance.now();
  const reply = await chat.ask(text);
  console.log(JSON.stringify([(performance.now() - start) / 1000, reply.prompt_tokens, reply.tokens.length]));
  chat.close();
}
"""

# Given a text and the most tokens: the seconds taken, and the tokens in the prompt and in the reply.
Engine = Callable[[str, int], tuple[float, int, int]]


def in_python(model: bosal.Model) -> Engine:
    def ask(text: str, max_tokens: int) -> tuple[float, int, int]:
        start = time.perf_counter()
        usage = model.chat(text, max_tokens=max_tokens, temperature=0, speculate=False, reuse_prefix=False).usage
        return time.perf_counter() - start, usage.prompt_tokens, usage.completion_tokens

    return ask


def in_c(folder: Path, threads: int, stack: ExitStack) -> Engine:
    library, chats = ctypes.CDLL(folder / "bosal.so"), {}
    library.bosal_load.restype = library.bosal_chat_new.restype = c_void_p
    library.bosal_error.restype = ctypes.c_char_p
    model, blank = c_void_p(library.bosal_load(bytes(folder / "weights.bin"))), bytes(folder / "blank.chat")
    stack.callback(library.bosal_free, model)

    def ask(text: str, max_tokens: int) -> tuple[float, int, int]:
        if max_tokens not in chats:  # kept, so that its memory is as warm as Python's
            options = np.zeros((), OPTIONS)
            options["max_tokens"], options["threads"] = max_tokens, threads
            chats[max_tokens] = c_void_p(library.bosal_chat_new(model, options.tobytes()))
            stack.callback(library.bosal_chat_free, chats[max_tokens])
            library.bosal_save(chats[max_tokens], blank)
        chat, count = chats[max_tokens], c_size_t()
        failed, start = library.bosal_restore(chat, blank), time.perf_counter()
        if failed or library.bosal_stream(chat, text.encode(), None, None):
            raise RuntimeError(library.bosal_error().decode())
        seconds = time.perf_counter() - start
        library.bosal_reply_tokens(chat, byref(count))
        return seconds, library.bosal_prompt_tokens(chat), count.value

    return ask


def in_node(folder: Path, stack: ExitStack) -> Engine:
    (folder / "timer.mjs").write_text(NODE_SCRIPT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    node = stack.enter_context(subprocess.Popen(["node", folder / "timer.mjs"], **pipes))

    def ask(text: str, max_tokens: int) -> tuple[float, int, int]:
        print(json.dumps([text, max_tokens]), file=node.stdin, flush=True)
        return json.loads(node.stdout.readline())

    return ask


def rates(engine: Engine, document: str, steps: int) -> tuple[float, float]:
    """Of prefill and of decode, in tokens a second."""
    time.sleep(0.05)  # the other engines' threads stop spinning
    reading, prompt_tokens, _ = engine(document, 1)
    (first, _, _), (whole, _, tokens) = engine(STORY, 1), engine(STORY, steps + 1)
    return prompt_tokens / reading, (tokens - 1) / (whole - first)


def compare(path: Path, given: argparse.Namespace) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = stack.enter_context(bosal.load(path, kv=given.kv, threads=given.threads))
        threads = model.info()["threads"]
        bosal.export_model(path, folder, kv=given.kv)
        subprocess.run(["cc", "-shared", "bosal.o", "-lpthread", "-o", "bosal.so"], cwd=folder, check=True)
        engines = {("Python", threads): in_python(model)}
        engines |= {("C", count): in_c(folder, count, stack) for count in dict.fromkeys((threads, 1))}
        if given.node:
            bosal.export_model(path, folder / "web", target="wasm", kv=given.kv)
            engines["Node", 1] = in_node(folder / "web", stack)
        document = model.detokenize(model.tokenize(f"{STORY} " * given.prefill)[: given.prefill])
        rounds = [
            {name: rates(engine, document, given.steps) for name, engine in engines.items()}
            for _ in range(given.rounds + 1)
        ][1:]  # the first warms them up
    for name in engines:
        base = ("C", 1) if name[0] == "Node" else ("Python", threads)
        speeds = [f"{statistics.median(each[name][work] for each in rounds):.1f}" for work in (0, 1)]
        ratios = [f"{statistics.median(each[name][work] / each[base][work] for each in rounds):.2f}" for work in (0, 1)]
        cells = path.stem, *map(str, name), *speeds, f"{' and '.join(ratios)} of {base[0]} on {base[1]}"
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--kv", default="f16")
    parser.add_argument("--prefill", type=int, default=512, help="tokens in the long prompt, besides the template's")
    parser.add_argument("--steps", type=int, default=64, help="tokens decoded")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--node", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    print("| Model | Engine | Threads | Prefill tok/s | Decode tok/s | Median ratios |\n|---|---|---|---|---|---|")
    for model_path in arguments.models:
        compare(model_path, arguments)
