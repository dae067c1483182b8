"""Causal attention over the pages of a cache, in any scheme.

Positions are dealt in stripes to a few shares, by absolute position. `attend` walks each share's pages in order and
`merge` joins the shares in order, so threads can divide one long sequence and the result never depends on the batch.
"""

import functools
import math
from typing import Any

import numpy as np

from bosal.backends.cpu.formats.base import PART
from bosal.backends.cpu.kernels.buffers import Rows, WholeRows, each_row, pack, row_count, row_of, row_tasks
from bosal.backends.cpu.kernels.pages import FIRST_EXACT, Cache, HeadPages, Storage
from bosal.backends.cpu.kernels.rotation import load_parts, rotate, statistic, store_parts
from bosal.backends.cpu.kernels.softmax import Queries, query_state
from bosal.backends.cpu.kernels.step import RUN, Step, entry
from bosal.jit.control import loop, loop_while, task_index, when, worker_index
from bosal.jit.emitter import current_target
from bosal.jit.kernel import ByteArray, Float, FloatArray, Int, kernel
from bosal.jit.maths import ceil_div, exp, fma, maximum, minimum, sum_lanes
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.types import F32
from bosal.jit.values import Value, constant, select
from bosal.plan.batch import PAGE

SHARES = 4
_STRIPE = 4  # pages
_NO_SCORE = -1e30  # finite, so that the difference of two is 0


def partial(storage: Storage) -> np.dtype[Any]:
    """One share's softmax for one query: the weighted sum of values, the largest score, and the sum of weights."""
    return np.dtype([("output", "f4", storage.size), ("largest", "f4"), ("sum", "f4"), ("shift", "f4")])


def scratch_bytes(storage: Storage, group: int) -> int:
    return query_state(storage.size).itemsize * group * RUN


def _shares_up_to(position: Value) -> Value:
    return minimum(position // (_STRIPE * PAGE) + 1, SHARES)


@kernel
def attend(
    storage: Storage,
    capped: bool,
    *,
    step: Step,
    cache: Cache,
    queries: Rows,
    partials: ByteArray,
    scale: Float,
    cap: Float,
    scratch: ByteArray,
    scratch_stride: Int,
    threads: Int,
) -> Value:
    """A task is one share of one cache head, for the queries of one run that read that head.

    If that leaves threads without a task, each head's group of queries is cut up among them.
    """
    heads, shares, runs = queries["width"] // storage.head_size, _shares_up_to(step["last_position"]), step["run_count"]
    whole_group, walks = heads // cache["heads"], cache["heads"] * shares * runs
    cuts = minimum(ceil_div(threads, walks), whole_group)
    tasks = walks * cuts
    lanes = math.gcd(storage.size, current_target().lanes)
    with when(task_index() < tasks):
        walk, cut = task_index() // cuts, task_index() % cuts
        head, share, run = walk // (shares * runs), walk // runs % shares, walk % runs
        first_head, last_head = (head * whole_group + whole_group * bound // cuts for bound in (cut, cut + 1))
        group = last_head - first_head
        start, stop = entry(step, "runs", run), entry(step, "runs", run + 1)
        pages = HeadPages(storage, step, cache, entry(step, "row_sequences", start), head)
        first_position = entry(step, "positions", start)
        last_position, count = first_position + stop - start - 1, (stop - start) * group
        states = (scratch + worker_index() * scratch_stride).cast(query_state(storage.size))
        with when(share < _shares_up_to(last_position)):
            with loop(count) as member:
                query = row_of(queries, start + member // group) + (first_head + member % group) * storage.head_size
                _begin(pages, states + member, query, scale, first_position + member // group)
            visitors = Queries(states, count, cache["window"], cap if capped else None)
            _walk(pages, visitors, share, maximum(first_position - cache["window"] + 1, 0), last_position)
            with loop(count) as member:
                state, query_head = states + member, first_head + member % group
                place = (share * row_count(queries) + start + member // group) * heads + query_head
                result = partials.cast(partial(storage)) + place
                result["largest"], result["shift"] = state["largest"], 0 if capped else state["shift"]
                result["sum"] = sum_lanes(state.field("sums").load(0, current_target().lanes))
                with loop(0, storage.size, lanes) as i:
                    result.field("output").store(i, state.field("output").load(i, lanes))
    return tasks


def _begin(pages: HeadPages, state: Pointer, query: Pointer, scale: Value, position: Value) -> None:
    storage, lanes = pages.storage, math.gcd(pages.storage.size, current_target().lanes)
    state["largest"], state["position"], state["shift"] = _NO_SCORE, position, 0
    state.field("sums").vectors(current_target().lanes)[0] = 0
    with loop(0, storage.size, lanes) as i:
        state.field("output").store(i, constant(0, F32.vector(lanes)))
        if not storage.scheme.coded:
            state.field("query").store(i, query.load(i, lanes) * scale)
    if storage.scheme.coded:
        parts = [part * scale for part in load_parts(storage, query)]
        means, factors = (statistic(storage, pages.cache, pages.head, name) for name in ("key_mean", "query_factor"))
        state["shift"] = sum_lanes(functools.reduce(Value.__add__, map(Value.__mul__, parts, means)))
        store_parts(state.field("query"), storage.size, rotate(list(map(Value.__mul__, parts, factors))))
        with when(position >= (2 * PAGE if storage.scheme.progressive else 0)), loop(storage.size // PART) as part:
            pack(state.field("query").vectors(PART)[part], state.field("packed_query") + part)


def _walk(pages: HeadPages, queries: Queries, share: Value, first_position: Value, last_position: Value) -> None:
    storage, last = pages.storage, last_position // PAGE

    def in_share(page: Value) -> Value:
        """The first page of this share from `page` on."""
        behind = (share + SHARES - page // _STRIPE % SHARES) % SHARES
        return select(behind.equals(0), page, (page // _STRIPE + behind) * _STRIPE)

    index = Variable(in_share(first_position // PAGE))
    with loop_while(lambda: index.value <= last):
        page, following = index.value, in_share(index.value + 1)
        first, ahead = page * PAGE, pages.stored(minimum(following, last))
        filled = minimum(last_position + 1 - first, PAGE)
        if storage.scheme.progressive:
            with when(page + 1 < last):
                with when(page.equals(0)):
                    queries.visit(storage.first, pages.first(), 0, (0, FIRST_EXACT), pages.stored(page))
                queries.visit(storage.stored, pages.stored(page), first, (FIRST_EXACT - first, filled), ahead)
            with when(page + 1 >= last):
                queries.visit(storage.recent, pages.recent(page), first, (0, filled), pages.recent(last))
        else:
            queries.visit(storage.stored, pages.stored(page), first, (0, filled), ahead)
        index.value = following


@kernel
def merge(
    storage: Storage, *, step: Step, cache: Cache, output: WholeRows, partials: ByteArray, sinks: FloatArray
) -> Value:
    heads, lanes = output["width"] // storage.head_size, math.gcd(storage.size, current_target().lanes)
    weights = local_array(F32, SHARES)
    with each_row(output) as row, loop(heads) as head:
        shares, stride = _shares_up_to(entry(step, "positions", row)), row_count(output) * heads
        results = partials.cast(partial(storage)) + (row * heads + head)
        sink = sinks[head] - results["shift"]
        largest, attended = Variable(sink), Variable(0.0)
        with loop(shares) as share:
            largest.value = maximum(largest.value, (results + share * stride)["largest"])
        with loop(shares) as share:
            weights[share] = exp((results + share * stride)["largest"] - largest.value)
            attended.value = fma(weights[share], (results + share * stride)["sum"], attended.value)
        inverse = 1 / (attended.value + exp(sink - largest.value))
        target = row_of(output, row) + head * storage.head_size
        merged = local_array(F32, storage.size) if storage.scheme.coded else target
        with loop(0, storage.size, lanes) as i:
            value = Variable(constant(0, F32.vector(lanes)))
            with loop(shares) as share:
                term = (results + share * stride).field("output").load(i, lanes)
                value.value = fma(term, weights[share], value.value)
            merged.store(i, value.value * inverse)
        if storage.scheme.coded:
            cache_head = head // (heads // cache["heads"])
            means, factors = (statistic(storage, cache, cache_head, name) for name in ("value_mean", "value_factor"))
            parts = rotate([merged.vectors(PART)[part] for part in range(storage.size // PART)])
            restored = map(fma, parts, factors, (mean * (attended.value * inverse) for mean in means))
            store_parts(target, storage.head_size, list(restored))
    return row_tasks(output)
