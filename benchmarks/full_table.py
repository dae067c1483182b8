"""The whole comparison with llama.cpp, as a table and a chart. From the project's root:

    python -m benchmarks.full_table FOLDER --chart docs/performance.svg

The folder holds the files that TABLE names. This takes about half an hour on two cores, and needs matplotlib.
"""

import argparse
from pathlib import Path

from benchmarks.against_llama_cpp import HEADER, Result, compare
from benchmarks.make_shapes import CODE_BOOKS

BASIC = "prefill=512 sequences=1"
MAIN = "prefill=512 prefill=2048 sequences=1"
INTERFACES = "perplexity=512 ndjson=1 ndjson=8 http=1 http=8 cli=48"
TABLE = {
    "shape1b-q4_k_m": f"prefill=8 prefill=32 prefill=128 {MAIN} "
    + " ".join(f"sequences={count}" for count in (2, 4, 8, 16, 32))
    + f" depth=16384 {INTERFACES}",
    **{f"shape1b-{type}": MAIN for type in ("q5_k_m", "q3_k_m", "q4_0", "q8_0")},
    **{f"shape1b-{type}": BASIC for type in ("q2_k", "q6_k", "iq4_xs")},
    **{f"llama-3.2-1b-{type.lower()}": "prefill=128 sequences=1" for type in CODE_BOOKS},
    "smol360-q8_0": f"prefill=8 {MAIN} sequences=8 cli=48",
    **{f"smol360-{type}": BASIC for type in ("iq4_nl", "f16", "bf16")},
    "smol135-q8_0": f"prefill=8 {BASIC} sequences=32 depth=8000 {INTERFACES}",
    **{f"{name}-q4_k_m": BASIC for name in ("qwen3-4b", "gemma-3-1b", "qwen3-30b-a3b", "qwen3.5-4b")},
}


def chart(file: Path, results: list[Result]) -> None:
    """Each model's longest prefill of up to 512 tokens, and its decode."""
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    models = list(dict.fromkeys(result.model for result in results))
    figure, axes = pyplot.subplots(figsize=(7.5, 1 + 0.3 * len(models)), layout="constrained")
    for name, works, shift, colour in (
        ("Prefill", ("Prefill 128", "Prefill 512"), -0.2, "#1d4ed8"),
        ("Decode", ("Decode",), 0.2, "#c2410c"),
    ):
        ratios = {models.index(result.model) + shift: result.ratio for result in results if result.work in works}
        bars = axes.barh(list(ratios), list(ratios.values()), 0.4, color=colour, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(yticks=range(len(models)), yticklabels=models, ylim=(len(models) - 0.5, -0.5))
    axes.set(xlabel="Bosal's speed over llama.cpp's")
    axes.legend()
    figure.savefig(file, metadata={"Creator": None, "Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    print(HEADER)
    results = []
    for name, works in TABLE.items():
        for result in compare(given.folder / f"{name}.gguf", works.split(), given.rounds):
            print(result, flush=True)
            results.append(result)
    if given.chart:
        chart(given.chart, results)
