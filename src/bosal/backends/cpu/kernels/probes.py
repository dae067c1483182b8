"""Loops that do nothing but read memory, or multiply bytes, as fast as the machine lets them."""

import functools

from bosal.jit.control import loop
from bosal.jit.emitter import current_target
from bosal.jit.kernel import Int, IntArray, kernel
from bosal.jit.maths import sum_lanes
from bosal.jit.memory import Variable
from bosal.jit.targets.portable import MIDDLE
from bosal.jit.types import I32, U32
from bosal.jit.values import Value, constant

WORDS = 8  # of four products, that each sum takes in a turn
_LINE = 16  # 32-bit values
_LOOK_AHEAD = 2048  # values, over all the streams


@kernel
def read(streams: int, *, values: IntArray, count: Int) -> Value:
    """The sum of the values, which are read as far-apart streams of whole cache lines."""
    length, total = count // streams, Variable(constant(0, I32.vector(_LINE)))
    with loop(0, length, _LINE) as i:
        for stream in (values + (length * number + i) for number in range(streams)):
            (stream + _LOOK_AHEAD // streams).prefetch()
            total.value += stream.load(0, _LINE)
    return sum_lanes(total.value)


@kernel
def multiply(*, values: IntArray, turns: Int) -> Value:
    """Each turn gives every accumulator WORDS products of 4-bit codes, from the first few kilobytes of the values."""
    target = current_target()
    totals = [Variable(constant(0, I32.vector(target.lanes))) for _ in range(target.accumulators)]
    with loop(turns) as turn:
        words = values.cast(U32) + turn % 2 * _LINE  # so that no product is the same as in the turn before
        sums = [target.byte_sum(15, MIDDLE, total.value) for total in totals]
        for word in range(WORDS):
            codes = [words.vectors(target.lanes)[2 * word + panel] for panel in range(2)]
            for first in range(0, len(sums), 2):
                four = words[first * WORDS + word].splat(target.lanes)
                for each, vector in zip(sums[first : first + 2], codes, strict=True):
                    each.add(vector, four)
        for total, each in zip(totals, sums, strict=True):
            total.value = each.total()
    return sum_lanes(functools.reduce(Value.__add__, (total.value for total in totals)))
