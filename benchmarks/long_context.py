"""Speed deep in a context, under several KV schemes and llama.cpp's f16 cache, in turns. From the project's root:

    python -m benchmarks.long_context MODEL.gguf --tokens 7680

Needs the `reference` extra and an idle machine. Decode is timed from the prompt's end.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import bosal
from benchmarks.peer import CHUNK, LlamaCpp, seconds

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, default=7680)
    parser.add_argument("--steps", type=int, default=48)
    parser.add_argument("--kv", nargs="+", default=["f16", "q8", "turbo4"])
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    models = {scheme: bosal.load(given.model, kv=scheme) for scheme in given.kv}
    peer = LlamaCpp(given.model, models[given.kv[0]].info()["threads"], given.tokens + given.steps + CHUNK, 1)
    prompt = np.random.default_rng(0).integers(100, 40_000, given.tokens).tolist()
    options = {"max_tokens": given.steps + 1, "ignore_eos": True, "speculate": False, "reuse_prefix": False}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in (*models, "llama.cpp f16")}
    for _ in range(given.rounds):
        for scheme, model in models.items():
            timings = model.generate(prompt, **options).timings
            times[scheme].append((timings.prefill_seconds, timings.decode_seconds))
        prefill, decode = partial(peer.prefill, [prompt]), partial(peer.decode, [prompt], given.steps)
        times["llama.cpp f16"].append((seconds(prefill), seconds(decode)))

    print("| Cache | Prefill | Decode |\n|---|---|---|")
    for name, turns in times.items():
        speeds = np.array([given.tokens, given.steps]) / np.median(turns, axis=0)
        ratios = np.median(np.divide(times["llama.cpp f16"], turns), axis=0)
        print(f"| {name} |", " | ".join(f"{s:.1f} tok/s, {r:.2f}x" for s, r in zip(speeds, ratios, strict=True)), "|")
