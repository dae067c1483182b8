"""Many callers keep one model busy with mixed work: `python benchmarks/soak.py MODEL.gguf --minutes 20`

Each request must end in exactly one terminal event, and give the tokens that it gave before. The cache is small, so
prefixes are evicted and sequences are preempted. The report shows whether memory stays flat.
"""

import argparse
import json
import random
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import psutil

import bosal

CALLERS = 8
CONTEXT = 1024
REPEATED = 200  # requests with these numbers come back, and the others are new each time
PATIENCE_SECONDS = 300
WORDS = ["the", "river", "runs", "past", "a", "mill", "and", "seven", "naïve", "geese", "龘", "wait", "there", "."]


def request(model: bosal.Model, number: int) -> bosal.Request:
    """The same request for the same number. Prompts share a few openings, and repeat themselves to invite drafts."""
    draw = random.Random(number)
    opening = random.Random(draw.randrange(4)).choices(WORDS, k=draw.choice([0, 10, 60]))
    text = " ".join(opening + draw.choices(WORDS, k=8) * draw.choice([1, 1, 1, 3, 3, 10, 100]))
    tokens = model.tokenize(text)[: CONTEXT * 3 // 4]
    prompt = draw.choice([{"prompt": tokens}, {"messages": model.detokenize(tokens)}])
    record = {"type": "object", "properties": {f"key{number}": {"type": "integer"}}, "required": [f"key{number}"]}
    steering = [
        {"temperature": 0, "ignore_eos": True},
        {"temperature": 0, "ignore_eos": True, "max_tokens": 150},
        {"logprobs": 3, "repeat_penalty": 1.2, "stop": "mill"},
        {"ban": ["the", f"river {number}"], "logit_bias": {" geese": 2}},
        {"json_schema": record},
        {"regex": f"{number}[a-z ]{{20}}"},
        {"choices": ["yes", "no", str(number)]},
        {"grammar": f'root ::= ("{number}" [0-9] ",")+'},
    ]
    return bosal.Request(**{"seed": number, "max_tokens": 24} | prompt | draw.choice(steering))


class Soak:
    def __init__(self, model: bosal.Model) -> None:
        self.model = model
        self.counts: Counter[str] = Counter()
        self.stopping = threading.Event()
        self._outputs: dict[int, list[int]] = {}
        self._lock = threading.Lock()

    def call(self, seed: int) -> None:
        draw = random.Random(seed)
        while not self.stopping.is_set():
            number = draw.randrange(REPEATED if draw.random() < 0.7 else 2**31)
            draw.choice([self._stream, self._stream, self._cancel, self._drop, self._bulk])(number, draw)

    def _request(self, number: int, draw: random.Random) -> bosal.Request:
        neutral = {"speculate": draw.random() < 0.8, "reuse_prefix": draw.random() < 0.8}
        self._count(submitted=1)
        return request(self.model, number).model_copy(update=neutral)

    def _stream(self, number: int, draw: random.Random, cancel_after: int | None = None) -> None:
        stream, events = self.model.submit(self._request(number, draw)), []
        while not events or isinstance(events[-1], bosal.Token):
            if len(events) == cancel_after:
                stream.cancel()
            assert stream.wait(PATIENCE_SECONDS), f"Request {number} is lost."
            events.append(next(stream))
        completion = stream.result()
        assert not stream.arrived(), f"Request {number} went on after its end."
        assert [event.token for event in events[:-1]] == completion.tokens
        assert "".join(event.text for event in events[:-1]) == completion.text
        self._compare(number, completion)

    def _cancel(self, number: int, draw: random.Random) -> None:
        self._stream(number, draw, cancel_after=draw.randrange(6))

    def _drop(self, number: int, draw: random.Random) -> None:
        self.model.submit(self._request(number, draw)).wait(draw.random() / 20)
        self._count(dropped=1)

    def _bulk(self, first: int, draw: random.Random) -> None:
        results = list(self.model.complete_many(self._request(first + index, draw) for index in range(3)))
        assert sorted(index for index, _ in results) == [0, 1, 2]
        for index, result in results:
            assert isinstance(result, bosal.Completion), result
            self._compare(first + index, result)

    def _compare(self, number: int, completion: bosal.Completion) -> None:
        tokens, cancelled = completion.tokens, completion.finish_reason == "cancelled"
        if (earlier := self._outputs.get(number)) is not None:
            assert tokens == (earlier[: len(tokens)] if cancelled else earlier), f"Request {number} changed its output."
        elif number < REPEATED and not cancelled:
            self._outputs[number] = tokens
        self._count(answered=1, cancelled=cancelled, compared=earlier is not None)
        self._count(drafted=completion.usage.drafted_tokens, accepted=completion.usage.accepted_tokens)

    def _count(self, **counts: int) -> None:
        with self._lock:
            self.counts.update(counts)


def soak(path: str, seconds: float, requests: int = 0, kv: str = "f16", contexts: int = 2) -> dict[str, Any]:
    """Runs for at least this long, and for at least this many requests."""
    cache_bytes = contexts * bosal.info(path, context=CONTEXT)["cache_memory"][kv]
    process, megabytes = psutil.Process(), []
    with bosal.load(path, threads=1, context=CONTEXT, kv=kv, cache_bytes=cache_bytes) as model:
        run, end = Soak(model), time.monotonic() + seconds
        with ThreadPoolExecutor(CALLERS) as pool:
            calls = [pool.submit(run.call, seed) for seed in range(CALLERS)]
            try:
                while len(megabytes) < 10 or time.monotonic() < end or run.counts["submitted"] < requests:
                    for failed in wait(calls, seconds / 100).done:
                        failed.result()
                    megabytes.append(process.memory_info().rss / 1e6)
            finally:
                run.stopping.set()
        for call in calls:
            call.result()
        # Cancellations are taken in order, so every dropped stream has ended before this request does.
        model.generate([0], max_tokens=0)
        stats = model.stats()
    assert stats.requests - 1 == run.counts["submitted"] == run.counts["answered"] + run.counts["dropped"]
    assert stats.running == stats.queued == stats.pages_used == 0
    tenths = [megabytes[len(megabytes) * tenth // 10 : len(megabytes) * (tenth + 1) // 10] for tenth in range(10)]
    return {**run.counts, **vars(stats), "megabytes_by_tenth": [round(statistics.median(part), 1) for part in tenths]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--kv", default="f16")
    parser.add_argument("--contexts", type=int, default=2, help="How many whole contexts the cache holds.")
    arguments = parser.parse_args()
    report = soak(arguments.model, arguments.minutes * 60, kv=arguments.kv, contexts=arguments.contexts)
    print(json.dumps(report, indent=2))
