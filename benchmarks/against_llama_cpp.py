"""Bosal and llama.cpp in turns on one file. From the project's root:

    python -m benchmarks.against_llama_cpp MODEL.gguf prefill=512 sequences=1 sequences=8

The kinds of work are the methods of `Contest`. Needs the `reference` extra and an idle machine. Bosal is timed by the
wall clock, with its default sampler and without speculation. llama.cpp is timed on llama_decode alone.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bosal
from benchmarks.interfaces import Work, over_http, over_pipe
from benchmarks.peer import CHUNK, LlamaCpp, seconds
from bosal.api.calibration import calibration_tokens
from bosal.api.vocabulary import Vocabulary
from bosal.backends.cpu.limits import Probe

STEPS = 48  # tokens that each sequence generates
OPTIONS = {"ignore_eos": True, "speculate": False, "reuse_prefix": False}
HEADER = "| Model | Work | Bosal | llama.cpp | Ratio | Of the limit |\n|---|---|---|---|---|---|"
CHAT_SCRIPT = """
import sys, llama_cpp
path, prompt, tokens, threads = *sys.argv[1:3], *map(int, sys.argv[3:])
model = llama_cpp.Llama(path, n_threads=threads, n_threads_batch=threads, verbose=False)
messages, bias = [{"role": "user", "content": prompt}], {model.token_eos(): -100}
for chunk in model.create_chat_completion(messages, max_tokens=tokens, logit_bias=bias, stream=True):
    print(chunk["choices"][0]["delta"].get("content", ""), end="", flush=True)
"""


class Result(NamedTuple):
    model: str
    work: str
    ours: str
    theirs: str
    ratio: float
    share: str  # of the machine's limit that Bosal reaches

    def __str__(self) -> str:
        return f"| {self.model} | {self.work} | {self.ours} | {self.theirs} | {self.ratio:.2f}x | {self.share} |"


class Contest:
    def __init__(self, path: Path, model: bosal.Model, peer: LlamaCpp, rounds: int) -> None:
        self._path, self._model, self._peer, self._rounds = path, model, peer, rounds
        self._probe, self._random = Probe(model.info()["threads"]), np.random.default_rng(0)

    def prefill(self, tokens: int) -> Iterator[Result]:
        yield self._generate(f"Prefill {tokens:,}", self._model.generate_many, 1, tokens, 1, limit=(tokens, 1))

    def sequences(self, count: int) -> Iterator[Result]:
        name = "Decode" if count == 1 else f"Decode, {count} sequences"
        yield self._generate(name, self._model.generate_many, count, 1, STEPS, limit=(count, count))

    def depth(self, tokens: int) -> Iterator[Result]:
        """The prompt is read only once, and each round decodes from its end."""
        prompts, options = self._prompts(1, tokens + 1), OPTIONS | {"reuse_prefix": True}

        def ours(steps: int) -> float:
            return seconds(lambda: self._model.generate(prompts[0], max_tokens=steps, **options))

        def turn() -> tuple[float, float]:
            self._peer.forget(tokens)
            return ours(STEPS), seconds(lambda: self._peer.decode([prompts[0][:tokens]], STEPS))

        read = ours(1), seconds(lambda: self._peer.prefill(prompts))
        yield self._result(f"Prefill {tokens:,} (one round)", [read], tokens)
        yield self._result(f"Decode after {tokens:,}", self._turns(turn), STEPS)

    def perplexity(self, tokens: int) -> Iterator[Result]:
        """llama.cpp only computes the logits."""
        sample = calibration_tokens(Vocabulary(self._model.tokenizer, self._model.info()["vocabulary"]))
        text = self._model.detokenize(sample[:tokens])
        ids = self._model.tokenize(text)[:-1]

        def turn() -> tuple[float, float]:
            return seconds(lambda: self._model.perplexity(text)), seconds(lambda: self._peer.prefill([ids], True))

        yield self._result("Perplexity", self._turns(turn), len(ids))

    def ndjson(self, count: int) -> Iterator[Result]:
        with over_pipe(self._path) as work:
            yield self._generate(f"NDJSON, {count} × (64 in, {STEPS} out)", work, count, 64, STEPS)

    def http(self, count: int) -> Iterator[Result]:
        with over_http(self._path) as work:
            yield self._generate(f"HTTP, {count} × (64 in, {STEPS} out)", work, count, 64, STEPS)

    def cli(self, tokens: int) -> Iterator[Result]:
        """A new process for each reply, against a llama-cpp-python script."""
        prompt, threads = "Name a colour.", self._model.info()["threads"]
        ours = "-m", "bosal", "run", self._path, prompt, "--max-tokens", tokens, "--ignore-eos", "--no-speculate"
        theirs = "-c", CHAT_SCRIPT, self._path, prompt, tokens, threads
        runs = self._turns(lambda: (_process_seconds(*ours), _process_seconds(*theirs)))
        for name, moment in (("CLI, start to first token", 0), (f"CLI, start to exit, {tokens} out", 1)):
            yield self._result(name, [(our[moment], their[moment]) for our, their in runs])

    def _prompts(self, count: int, length: int) -> list[list[int]]:
        return self._random.integers(100, min(self._model.info()["vocabulary"], 40_000), (count, length)).tolist()

    def _turns(self, turn: Callable[[], tuple]) -> list[tuple]:
        return [turn() for _ in range(self._rounds)]

    def _generate(
        self, name: str, work: Work, count: int, length: int, steps: int, limit: tuple[int, int] | None = None
    ) -> Result:
        """`limit` has the tokens and logit rows of a step. The machine's limits are measured again in each round."""

        def turn(length: int = length, steps: int = steps) -> tuple[float, float]:
            prompts = self._prompts(count, length)
            ours = seconds(lambda: work(prompts, max_tokens=steps, **OPTIONS))
            return ours, seconds(lambda: self._peer.generate(prompts, steps))

        turn(min(length, 64), min(steps, 4))  # warms both up
        turns = self._turns(lambda: (limit and self._probe.measure(), *turn()))
        result = self._result(name, [times for _, *times in turns], count * (length + steps - 1))
        if limit is None:
            return result
        demand = np.array(self._model.demand(*limit)) * steps
        shares = np.median([demand / ours / limits for limits, ours, _ in turns], axis=0)
        limits, nearest = np.median([limits for limits, _, _ in turns], axis=0) / 1e9, shares.argmax()
        return result._replace(share=f"{shares[nearest]:.0%} of {limits[nearest]:,.0f} {('GB/s', 'G/s')[nearest]}")

    def _result(self, name: str, turns: list, tokens: int | None = None) -> Result:
        medians = [statistics.median(times) for times in zip(*turns, strict=True)]
        figures = [f"{tokens / each:,.{int(tokens < 100 * each)}f}" if tokens else f"{each:.2f} s" for each in medians]
        return Result(self._path.stem, name, *figures, statistics.median(their / our for our, their in turns), "")


def _process_seconds(*command: object) -> tuple[float, float]:
    """Until its first output, and until its end."""
    start = time.perf_counter()
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *map(str, command)], **pipes) as process:
        printed = process.stdout.read(1)
        first = time.perf_counter() - start
        process.stdout.read()
    if process.returncode or not printed:
        raise RuntimeError(f"{command} failed")
    return first, time.perf_counter() - start


def compare(path: Path, works: list[str], rounds: int) -> Iterator[Result]:
    """A work is the name of one of Contest's methods, `=` and its argument."""
    jobs = [(kind, int(size)) for kind, size in (work.split("=") for work in works)]
    seats = max([1, *(size for kind, size in jobs if kind in ("sequences", "ndjson", "http"))])
    context = max(seats * (64 + STEPS), *(size for _, size in jobs)) + CHUNK
    model = bosal.load(path, max_sequences=seats)
    with model, closing(LlamaCpp(path, model.info()["threads"], context, seats)) as peer:
        contest = Contest(path, model, peer, rounds)
        for kind, size in jobs:
            yield from getattr(contest, kind)(size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("works", nargs="*", default=["prefill=512", "sequences=1", "sequences=8"])
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    print(HEADER)
    for result in compare(given.model, given.works, given.rounds):
        print(result, flush=True)
