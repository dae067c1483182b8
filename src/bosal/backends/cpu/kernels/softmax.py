"""One page's turn in an online softmax, for a list of queries: scores, weights, and then the weighted values.

Float16 is multiplied as floats. Codes are multiplied as they are stored, by the tiles that multiply weights, against
queries and weights that are rounded to int8.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bosal.backends.cpu.formats.base import PART
from bosal.backends.cpu.formats.codings import format_for
from bosal.backends.cpu.kernels.buffers import PACKED, pack
from bosal.backends.cpu.kernels.pages import Form
from bosal.backends.cpu.kernels.tiles import Unit, add_codes
from bosal.jit.control import loop, tiles
from bosal.jit.emitter import current_target
from bosal.jit.maths import exp, fma, lane_numbers, max_lanes, maximum, reduce, tanh
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import F32, I32, U32
from bosal.jit.values import Index, Value, constant, select
from bosal.plan.batch import PAGE
from bosal.plan.schemes import Coding

_FLOAT_TILE_ROWS = 4
_CACHE_LINE = 64


def query_state(size: int) -> np.dtype[Any]:
    """`shift` is what centring the keys took from every score."""
    fields: list[Any] = [("scores", "f4", PAGE), ("sums", "f4", 16), ("query", "f4", size), ("output", "f4", size)]
    fields += [("largest", "f4"), ("rescale", "f4"), ("shift", "f4"), ("position", "i4")]
    fields += [("packed_query", PACKED, size // PART), ("packed_scores", PACKED, PAGE // PART)]
    return np.dtype([*fields, ("unused", "u1", -np.dtype(fields).itemsize % _CACHE_LINE)])


@dataclass
class Queries:
    """`count` of `query_state`."""

    states: Pointer
    count: Value
    window: Value
    cap: Value | None

    def visit(self, form: Form, page: Pointer, first: Index, seen: tuple[Index, Index], ahead: Pointer) -> None:
        """The page starts at position `first`, and only places in the range `seen` count. `ahead` is read next."""
        keys, values, scheme = page.field("keys"), page.field("values"), form.scheme
        if scheme.keys.bits == 16:
            self._float_product("scores", "query", keys, form.positions, form.size, ahead=values)
        else:
            self._code_product("scores", "packed_query", scheme.keys, keys, PAGE, form.size, ahead=values)
        with loop(self.count) as member:
            state = self.states + member
            scores = state.field("scores").load(0, PAGE)
            if scheme.keys.bits < 16:
                scores *= keys.field("scales").load(0, PAGE).to(F32)
            if scheme.keys.delta:
                scores = _running_sums(scores)
            self._find_largest(state, scores, first, seen)
        # In a loop of their own, the CPU overlaps more of these long chains.
        with loop(self.count) as member:
            state = self.states + member
            weights = _weigh(state)
            if scheme.values.bits == 16:
                state.field("scores").store(0, weights)
            else:  # a place that is not in use may hold any scale
                weights = select(weights.equals(0), 0.0, weights * values.field("scales").load(0, PAGE).to(F32))
                for part in range(PAGE // PART):
                    pack(weights.shuffle(range(part * PART, (part + 1) * PART)), state.field("packed_scores") + part)
        if scheme.values.bits == 16:
            self._float_product("output", "scores", values, form.size, seen[1], ahead)
        else:
            self._code_product("output", "packed_scores", scheme.values, values, form.size, PAGE, ahead)

    def _find_largest(self, state: Pointer, scores: Value, first: Index, seen: tuple[Index, Index]) -> None:
        """Leaves the scores less their largest. A page that the query cannot see changes nothing in its softmax."""
        places = lane_numbers(PAGE)
        if self.cap is not None:
            scores = self.cap * tanh((scores + state["shift"]) * (1 / self.cap))
        visible = ((state["position"] - first).to(I32) - places).view(U32) < self.window
        if isinstance(seen[1], int):
            visible &= places < seen[1]
        if isinstance(seen[0], Value):
            visible &= places >= seen[0]
        scores = select(visible, scores, -math.inf)
        largest = maximum(max_lanes(scores), state["largest"])
        state.field("scores").store(0, scores - largest)
        state["largest"], state["rescale"] = largest, state["largest"] - largest

    def _float_product(self, result: str, left: str, half: Pointer, width: int, depth: Index, ahead: Pointer) -> None:
        """For each query, result = left[:depth] × half[:depth, :width]."""
        right, widest = half.field("data"), current_target().accumulators // _FLOAT_TILE_ROWS * current_target().lanes
        whole = width - width % widest
        for first_member, members in tiles(0, self.count, _FLOAT_TILE_ROWS):
            tile = [self.states + first_member + member for member in range(members)]
            for start, stop, lanes in ((0, whole, widest), (whole, width, width - whole)):
                if start == stop:
                    continue
                with loop(start, stop, lanes) as column:
                    sums = [_start(state, result, column, lanes) for state in tile]
                    with loop(depth) as k:
                        for line in range(0, lanes, _CACHE_LINE // right.element.itemsize):
                            (ahead.cast(right.element) + (k * width + column + line)).prefetch()
                        stored = right.load(k * width + column, lanes).to(F32)
                        for state, total in zip(tile, sums, strict=True):
                            total.value = fma(stored, state.field(left)[k], total.value)
                    for state, total in zip(tile, sums, strict=True):
                        state.field(result).store(column, total.value)

    def _code_product(
        self, result: str, left: str, coding: Coding, half: Pointer, width: int, depth: int, ahead: Pointer
    ) -> None:
        """The same, where `half` is panels of `width` rows in all."""
        target, format, together = current_target(), format_for(coding), 2
        lanes, parts = target.lanes, depth // PART
        unit = Unit(format, half.field("data").cast(format.layout(lanes)), parts, parts, cached=True)
        with loop(0, half.element.itemsize, _CACHE_LINE) as line:
            ahead.advance(line).prefetch()
        for first_member, members in tiles(0, self.count, target.accumulators // together):
            tile = [self.states + first_member + member for member in range(members)]
            with loop(0, width // lanes, together) as first_panel:
                panels = [first_panel + panel for panel in range(together)]
                cells = list(itertools.product(range(together), range(members)))
                totals = {(p, member): _start(tile[member], result, panels[p] * lanes, lanes) for p, member in cells}
                add_codes(totals, unit, panels, [state.field(left) for state in tile], passes=1)
                for (panel, member), total in totals.items():
                    tile[member].field(result).store(panels[panel] * lanes, total.value)


def _weigh(state: Pointer) -> Value:
    lanes = current_target().lanes
    weights, rescale = exp(state.field("scores").load(0, PAGE)), exp(state["rescale"])
    sums = state.field("sums").vectors(lanes)
    sums[0], state["rescale"] = fma(sums[0], rescale, reduce(weights, Value.__add__, lanes)), rescale
    return weights


def _running_sums(x: Value) -> Value:
    lanes, zeros = x.type.lanes, constant(0, x.type)
    for distance in (1 << power for power in range(lanes.bit_length() - 1)):
        x += zeros.shuffle(range(lanes - distance, 2 * lanes - distance), x)
    return x


def _start(state: Pointer, result: str, column: Value, lanes: int) -> Variable:
    """Scores start from nothing, and the output from its rescaled self."""
    if result == "output":
        return Variable(state.field(result).load(column, lanes) * state["rescale"])
    return Variable(constant(0, F32.vector(lanes)))
