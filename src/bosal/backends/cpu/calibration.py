"""What a compressed cache must know of a model: where its keys and values lie, and how its queries weigh them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu.kernels.pages import FIRST_EXACT, Storage
from bosal.backends.cpu.kernels.rotation import gain, statistics_layout
from bosal.backends.cpu.memory import allocate
from bosal.backends.cpu.program import MAX_ROWS
from bosal.backends.cpu.stepper import Stepper
from bosal.plan import ops
from bosal.plan.batch import PAGE, Batch
from bosal.plan.ops import Buffer, Plan

TOKENS = 1024
_HORIZON = 8192  # keys turn with their position, and their means must hold over this many
_MOST_EQUALISATION = 16.0  # either way, for channels that the text leaves silent

# For each cache in turn, [4, heads, head size]: mean and variance of keys, mean square of queries, mean of values.
Moments = NDArray[np.float32]


def _watching(plan: Plan, count: int) -> tuple[Plan, dict[ops.Cache, list[Buffer]]]:
    """The plan up to the last attention, keeping a copy of each cache's keys, values and queries.

    The copies are turned further, as if the `count` tokens lay spread over the horizon.
    """
    steps: list[ops.Op] = []
    ropes: dict[Buffer, ops.Rope] = {}
    copies: dict[ops.Cache, list[Buffer]] = {}
    for op in plan.ops:
        if isinstance(op, ops.KeepLogitRows):
            break
        steps.append(op)
        if isinstance(op, ops.Rope):
            ropes[op.output] = op
        elif isinstance(op, ops.MatMul):
            ropes.pop(op.output, None)
        elif isinstance(op, ops.Append | ops.Attend):
            for buffer in (op.keys, op.values) if isinstance(op, ops.Append) else (op.queries,):
                copies.setdefault(op.cache, []).append(copy := Buffer(f"copy {len(steps)}", buffer.width))
                steps.append(ops.Add(copy, buffer, output_scale=0))
                if rope := ropes.get(buffer):
                    further = ops.Rotation(rope.rotation.frequencies * (_HORIZON / count - 1), rope.rotation.pairing)
                    steps.append(replace(rope, output=copy, rotation=further))
    return Plan((*steps, ops.KeepLogitRows(())), plan.logits), copies


def measure(plan: Plan, tokens: Sequence[int], start: Callable[[Plan], Stepper]) -> Moments:
    tokens = tokens[:TOKENS]
    watching, copies = _watching(plan, len(tokens))
    sums = {buffer: np.zeros((2, buffer.width)) for buffers in copies.values() for buffer in buffers}
    stepper = start(watching)
    try:
        for first in range(0, len(tokens), MAX_ROWS):
            chunk = tokens[first : first + MAX_ROWS]
            fields: Any = chunk, range(first, first + len(chunk)), [0, len(chunk)], [range(TOKENS // PAGE)], [0], []
            stepper.run(Batch(*(np.array(field, np.int32) for field in fields)))
            for buffer, total in sums.items():
                # The first tokens are unlike any others, and are kept unquantized.
                rows = stepper.floats(buffer)[0 if first else FIRST_EXACT : len(chunk)].astype(np.float64)
                total += rows.sum(axis=0), np.square(rows).sum(axis=0)
    finally:
        stepper.close()
    moments = []
    for cache, (keys, values, *queries) in copies.items():
        means = {each: sums[each] / max(1, len(tokens) - FIRST_EXACT) for each in (keys, values, *queries)}
        squares = np.mean([means[each][1].reshape(cache.heads, -1, cache.head_size) for each in queries], axis=(0, 2))
        moments += [means[keys][0], means[keys][1] - means[keys][0] ** 2, squares.ravel(), means[values][0]]
    return np.nan_to_num(np.concatenate(moments, dtype=np.float32), posinf=0, neginf=0)


def statistics(storages: dict[ops.Cache, Storage], moments: Moments) -> dict[ops.Cache, NDArray[Any]]:
    """Channel i of the keys is multiplied by (E q² / var k)^¼, which makes the error in the scores least."""
    result = {}
    for cache, storage in storages.items():
        own, moments = np.split(moments, [4 * cache.heads * cache.head_size])
        key_mean, key_variance, query_square, value_mean = own.reshape(4, cache.heads, cache.head_size)
        ratio = np.log(np.maximum(query_square, 1e-20) / np.maximum(key_variance, 1e-20)) / 4
        equaliser = np.exp(ratio - np.median(ratio, axis=1, keepdims=True))
        equaliser = equaliser.clip(1 / _MOST_EQUALISATION, _MOST_EQUALISATION)
        # Python's and NumPy's generators may change, and a hash may not.
        noise = np.frombuffer(hashlib.shake_128(b"signs").digest(cache.head_size), np.int8)
        signs = np.where(noise < 0, -1, 1) / gain(storage.size)
        fields = {"key_mean": key_mean, "key_factor": signs * equaliser, "query_factor": signs / equaliser}
        layout = statistics_layout(storage.size)
        result[cache] = heads = allocate(cache.heads * layout.itemsize).view(layout)
        for name, values in (fields | {"value_mean": value_mean, "value_factor": signs}).items():
            heads[name][:, : cache.head_size] = values
    return result
