"""What each KV scheme loses, beside llama.cpp's q4_0 cache. From the project's root:

    python -m benchmarks.kv_quality TEXT MODEL.gguf... [--tokens 2048 8192] [--harder] [--pass-key N] [--plot FILE]

The loss is the mean KL divergence from the same engine's f16 cache, over the second half of the text's first tokens.
Needs the `reference` extra, and matplotlib for the plot.
"""

import argparse
import tempfile
from pathlib import Path

import gguf
import numpy as np

import bosal
from benchmarks.peer import LlamaCpp
from bosal.backends.cpu.caches import cache_sizes
from bosal.plan.batch import PAGE
from bosal.plan.schemes import Scheme
from tests.support.forward import mean_kl, plan_of

SCHEMES = ("q8", "turbo5", "q8/turbo4", "delta4", "turbo4", "q4", "delta3", "turbo3", "delta2", "turbo2")
PEER = "llama.cpp q4_0"
SAMPLED_ROWS = 512


def harder_model(source: Path, path: Path, kind: str) -> Path:
    """A Llama file with 64-wide heads, given keys of a kind that quantizes badly, and nearly the same function.

    "key-bias" adds ±60 to the four channels that turn slowest. "qk-norm" makes it a Qwen3 file whose norms scale one
    pair of key channels in eight by 8, and those of the queries by an eighth.
    """
    reader, family = gguf.GGUFReader(source), "qwen3" if kind == "qk-norm" else "llama"
    writer = gguf.GGUFWriter(path, family)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key.replace("llama.", f"{family}."), field.contents(), *field.types)
    uneven = np.where(np.arange(64) % 8 == 5, 8, 1).astype(np.float32)
    for tensor in reader.tensors:
        data, name = np.array(tensor.data), tensor.name.removesuffix(".weight")
        if kind == "qk-norm" and name.endswith(("attn_q", "attn_k")):
            data = data.reshape(-1, 32, 2, data.shape[1]).swapaxes(1, 2).reshape(data.shape)  # Qwen pairs the halves
            writer.add_tensor(f"{name}_norm.weight", 1.7 * (uneven if name.endswith("k") else 1 / uneven))
        if kind == "key-bias" and name.endswith("attn_k"):
            writer.add_tensor(f"{name}.bias", np.resize(np.float32([0] * 60 + [60, -60] * 2), len(data)))
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def losses(path: Path, text: str, lengths: list[int]) -> dict[int, dict[str, float]]:
    rows = np.array([range(length // 2, length, max(1, length // 2 // SAMPLED_ROWS)) for length in lengths])
    logits = {}
    for scheme in ("f16", *SCHEMES):
        with bosal.load(path, kv=scheme, context=max(lengths)) as model:
            tokens, threads = model.tokenize(text)[: max(lengths)], model.info()["threads"]
            logits[scheme] = model.logits(tokens)[rows]
    for scheme in ("f16", "q4_0"):
        peer = LlamaCpp(path, threads, max(lengths), 1, kv=scheme)
        logits[f"llama.cpp {scheme}"] = peer.logits(tokens, rows)
        peer.close()
    bases = dict.fromkeys(SCHEMES, "f16") | {PEER: "llama.cpp f16"}
    return {
        length: {name: mean_kl(logits[base][index], logits[name][index]) for name, base in bases.items()}
        for index, length in enumerate(lengths)
    }


def pass_keys(path: Path, text: str, scheme: str, length: int) -> list[bool]:
    """Whether a number that is hidden at each of five depths is recalled at the end."""
    with bosal.load(path, kv=scheme) as model:
        filler, found = model.tokenize(text)[:length], []
        for depth, key in zip((0.1, 0.3, 0.5, 0.7, 0.9), (48213, 90577, 31864, 67092, 25938), strict=True):
            hidden = model.tokenize(f"\n\nThe pass key is {key}. Remember it. {key} is the pass key.\n\n")
            question, place = model.tokenize("\n\nWhat is the pass key? The pass key is"), int(depth * length)
            prompt = filler[:place] + hidden + filler[place:] + question
            found.append(str(key) in model.generate(prompt, max_tokens=8, temperature=0).text)
    return found


def bits_per_value(path: Path, scheme: str, tokens: int) -> float:
    plan = plan_of(path)
    (page, slot), (plain, _) = (cache_sizes(plan, Scheme.parse(name)) for name in (scheme, "f16"))
    return 16 * (page + slot * PAGE / tokens) / plain


def plot(file: Path, path: Path, length: int, loss: dict[str, float]) -> None:
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(6.4, 3.8), layout="constrained")
    for name, divergence in loss.items():
        bits = 4.5 if name == PEER else bits_per_value(path, name, length)
        axes.plot(bits, divergence, "s" if name == PEER else "o", color="#c2410c" if name == PEER else "#1d4ed8")
        axes.annotate(
            name,
            (bits, divergence),
            (-20, 0) if name == "q4" else (7, -8 if "delta" in name else 0),
            textcoords="offset points",
        )
    axes.set(xlabel="Bits for each cached value, window included", ylabel="KL divergence from an f16 cache")
    axes.set(yscale="log", xlim=(2, 9), title=f"{path.stem}, {length:,} tokens")
    axes.grid(alpha=0.3)
    figure.savefig(file, metadata={"Creator": None, "Date": None})


def main(given: argparse.Namespace, folder: Path) -> None:
    text, first = given.text.read_text(encoding="utf-8-sig")[: 10 * max(given.tokens)], given.models[0]
    jobs = [(path, given.tokens) for path in given.models]
    for kind in ("key-bias", "qk-norm") if given.harder else ():
        jobs.append((harder_model(first, folder / f"{first.stem}-{kind}.gguf", kind), given.tokens[:1]))
    print("| Model | Tokens |", " | ".join([*SCHEMES, PEER]), "|\n" + "|---" * (len(SCHEMES) + 3) + "|")
    for path, lengths in jobs:
        results = losses(path, text, lengths)
        for length, loss in results.items():
            print(f"| {path.stem} | {length:,} |", " | ".join(f"{kl:.4f}" for kl in loss.values()), "|", flush=True)
        if given.plot and path == first:
            plot(given.plot, path, lengths[-1], results[lengths[-1]])
    for scheme in ("f16", "turbo4", "turbo3", "turbo2") if given.pass_key else ():
        print(f"Pass keys of {first.stem} under {scheme}: {pass_keys(first, text, scheme, given.pass_key)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--tokens", nargs="+", type=int, default=[2048, 8192], help="ascending")
    parser.add_argument("--harder", action="store_true", help="also two variants of the first model")
    parser.add_argument("--pass-key", type=int, metavar="TOKENS", help="also hide keys in a text this long")
    parser.add_argument("--plot", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        main(parser.parse_args(), Path(scratch))
