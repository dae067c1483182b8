"""How kernels see a plan's buffers: rows of float32, and for quantized products, the same rows packed to int8."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np

from bosal.backends.cpu.formats.base import PART, WORDS
from bosal.jit.control import loop, task_index, when
from bosal.jit.emitter import current_target
from bosal.jit.maths import ROUNDER, ceil_div, fma, max_lanes, maximum, minimum, sum_lanes
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets.portable import MIDDLE
from bosal.jit.types import F32, I8, I32, I64
from bosal.jit.values import Index, Value, constant

# A row has room past its width for a whole tile of a product, so kernels work in whole vectors. `count` is the address
# of the number of tokens. `packed` is 0 unless the kernel that writes the rows must also pack them. A second
# pass packs what the first one's rounding lost, into the block after it.
BUFFER = np.dtype([(name, "i8") for name in ("data", "stride", "width", "fanout", "count", "packed", "passes")])
Rows = Annotated[Pointer, BUFFER]
WholeRows = Annotated[Pointer, BUFFER, "written through each_row"]

# 32 values as scale × codes, with a byte sum's corrections for the first 16 codes, for the last 16 and for all, and
# minus the sum of all.
PACKED = np.dtype([("codes", "u4", WORDS), ("scale", "f4"), ("halves", "i4", 2), ("whole", "i4"), ("real_sum", "f4")])

_MOST_ROW_TASKS = 64


def row_count(buffer: Pointer) -> Value:
    return Pointer.at(buffer["count"], I64)[0] * buffer["fanout"]


def row_of(buffer: Pointer, row: Index) -> Pointer:
    return Pointer.at(buffer["data"], F32) + row * buffer["stride"]


def packed_row_of(buffer: Pointer, row: Index) -> Pointer:
    return Pointer.at(buffer["packed"], PACKED) + row * (buffer["width"] // PART * buffer["passes"])


def row_tasks(buffer: Pointer) -> Value:
    return minimum(row_count(buffer), _MOST_ROW_TASKS)


@contextmanager
def each_row(output: Pointer) -> Iterator[Value]:
    """The rows of this task, for a kernel that writes whole rows and returns `row_tasks(output)`."""
    task, tasks, rows = task_index(), row_tasks(output), row_count(output)
    with when(task < tasks), loop(ceil_div(task * rows, tasks), ceil_div((task + 1) * rows, tasks)) as row:
        yield row
        with when(output["packed"].differs(0)):
            values, packed, passes = row_of(output, row).vectors(PART), packed_row_of(output, row), output["passes"]
            with loop(output["width"] // PART) as part:
                rest = Variable(values[part])
                with loop(part * passes, (part + 1) * passes) as block:
                    rest.value -= pack(rest.value, packed + block)


@contextmanager
def each_vector(buffer: Pointer) -> Iterator[Value]:
    """The columns at which the vectors of a row start."""
    with loop(0, buffer["width"], current_target().lanes) as column:
        yield column


def pack(x: Value, block: Pointer) -> Value:
    """Gives the values that the block stands for."""
    # As integers, magnitudes keep their order and NaN is the largest, so that it reaches the scale.
    largest = max_lanes(abs(x).view(I32)).view(F32)
    rounded = fma(x, 127 / maximum(largest, 1e-30), ROUNDER)
    codes, scale = rounded.view(I32) - constant(ROUNDER, F32).view(I32), largest * (1 / 127)
    halves = [-sum_lanes(codes.shuffle(range(first, first + PART // 2))) for first in (0, PART // 2)]
    block.field("codes").cast(I8).store(0, codes)
    block.field("halves")[0], block.field("halves")[1] = (half * MIDDLE for half in halves)
    block["scale"], block["whole"] = scale, (halves[0] + halves[1]) * MIDDLE
    block["real_sum"] = (halves[0] + halves[1]).to(F32)
    return (rounded - ROUNDER) * scale
