"""What each interface and feature costs beside plain Python calls: `python -m benchmarks.overheads MODEL.gguf`

Each is timed in turns with the same generation through the Python API. Needs an idle machine.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np

import bosal
from benchmarks.interfaces import Work, over_http, over_pipe
from bosal.request import Options
from bosal.sampling.samplers import Samplers

ROUNDS, TOKENS = 15, 64
OPTIONS = {"max_tokens": TOKENS, "ignore_eos": True, "seed": 1, "speculate": False, "reuse_prefix": False}
PROMPT = "People:"
PERSON = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
SCHEMA = {"type": "array", "items": PERSON | {"required": ["name", "age"]}, "minItems": TOKENS}
SAMPLERS = {
    "greedy": {"temperature": 0},
    "default": {},
    "top-p alone": {"top_k": 0, "min_p": 0},
    "default, penalties and 20 logprobs": {"repeat_penalty": 1.1, "frequency_penalty": 0.1, "logprobs": 20},
}


def seconds(work: Work, streams: int) -> float:
    time.sleep(0.01)
    start = time.perf_counter()
    work([PROMPT] * streams, **OPTIONS)
    return time.perf_counter() - start


def time_samplers(model: bosal.Model, width: int = 128_256) -> None:
    """On random logits, which are the flattest that a sampler meets."""
    samplers, rows = Samplers(model.tokenizer, width), np.random.default_rng(0).standard_normal((8, width), np.float32)
    for name, options in SAMPLERS.items():
        sampler, start = samplers.create(Options(**options)), time.perf_counter()
        for step in range(1000):
            sampler.accept(sampler.sample(rows[step % len(rows)])[0])
        print(f"| Sampler on {width:,} logits, {name} | {time.perf_counter() - start:.3f} ms a token |")


def main(path: str) -> None:
    with bosal.load(path) as model, over_pipe(path) as pipe, over_http(path) as server:
        plain, structured = model.generate_many, partial(model.generate_many, json_schema=SCHEMA)
        print("| Work | Result |\n|---|---|")
        for name, work in {"JSON schema": structured, "NDJSON": pipe, "HTTP": server}.items():
            for streams in (1, 8):
                shares = [seconds(plain, streams) / seconds(work, streams) for _ in range(ROUNDS + 1)][1:]
                print(f"| {name}, {streams} at once | {statistics.median(shares):.1%} of plain Python's speed |")
        time_samplers(model)


if __name__ == "__main__":
    main(sys.argv[1])
