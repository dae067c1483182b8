"""How kernels see a weight matrix: repacked into panels, or still in the file's mapping."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from bosal.backends.cpu.formats.base import PART, WORDS, Block, CodeFormat, FloatFormat, Format, RowBlock
from bosal.backends.cpu.kernels.buffers import WholeRows, each_row, row_of, row_tasks
from bosal.backends.cpu.kernels.step import Step, entry
from bosal.jit.control import loop, when
from bosal.jit.emitter import current_target
from bosal.jit.kernel import Float, Int, kernel
from bosal.jit.maths import minimum
from bosal.jit.memory import Pointer, local_array
from bosal.jit.types import F32, I64, U8, Type
from bosal.jit.values import Index, Value, constant

# `first`, `run` and `stride` are the plan's. A unit is the target's number of panels. An expert takes `units` of them,
# and its last row fills what is left over. `repacked` has a byte for each panel, set once it stands in `panels`: that
# can happen while a step runs, and until then the panel is read from `source`.
_FIELDS = ("source", "panels", "repacked", "blocks", "rows", "units", "first", "run", "stride")
MATRIX = np.dtype([(name, "i8") for name in _FIELDS])
Weights = Annotated[Pointer, MATRIX]


def streams_of(format: Format) -> int:
    """Float sums form one long chain for each panel, and need the other panels to hide its latency."""
    return current_target().panels if isinstance(format, FloatFormat) else current_target().streams


def unit_panels(format: Format, matrix: Pointer, unit: Value) -> tuple[Value, Value]:
    """The unit's first panel, and the step to the next. Each of several streams runs through a share of the rows."""
    return (unit, matrix["units"]) if streams_of(format) > 1 else (unit * current_target().panels, constant(1, I64))


def _panel_number(matrix: Pointer, expert: Index, panel: Value) -> Value:
    return expert * matrix["units"] * current_target().panels + panel


def panel_of(format: Format, matrix: Pointer, expert: Index, panel: Value) -> Pointer:
    first = Pointer.at(matrix["panels"], format.layout(current_target().lanes))
    return first + _panel_number(matrix, expert, panel) * matrix["blocks"]


def _flag(matrix: Pointer, expert: Index, panel: Value) -> Pointer:
    return Pointer.at(matrix["repacked"], U8) + _panel_number(matrix, expert, panel)


def is_repacked(matrix: Pointer, expert: Index, panel: Value) -> Value:
    """If a unit's last panel is, so are the others."""
    return _flag(matrix, expert, panel).atomic_load().differs(0)


def _source_row(format: Format, matrix: Pointer, expert: Index, row: Value) -> Pointer:
    row = expert * matrix["rows"] + minimum(row, matrix["rows"] - 1)
    source_row = matrix["first"] + row // matrix["run"] * matrix["stride"] + row % matrix["run"]
    return Pointer.at(matrix["source"], format.layout(1)) + source_row * matrix["blocks"]


def interleave(format: Format, matrix: Pointer, expert: Value, panel: Value, output: Pointer) -> None:
    """Copies one panel's rows from the file."""
    lanes, blocks = current_target().lanes, matrix["blocks"]
    together = 4  # rows, so that a store is a small vector
    with loop(0, lanes, together) as lane:
        rows = [_source_row(format, matrix, expert, panel * lanes + lane + row) for row in range(together)]
        with loop(blocks) as block:
            for name, dtype, count in format.fields:
                element = Type("u", 8 * np.dtype(dtype).itemsize)
                sources = [(row + block).field(name).cast(element) for row in rows]
                target = (output + block).field(name).cast(element) + lane
                width = min(count & -count, 16 // element.itemsize)
                with loop(0, count, width) as first:
                    loaded = [source.load(first, width) for source in sources]
                    for source in sources:
                        (source + first).advance(4 * blocks * format.layout(1).itemsize).prefetch()
                    for index, column in enumerate(_transposed(loaded)):
                        target.store((first + index) * lanes, column)


def _transposed(rows: list[Value]) -> list[Value]:
    width = rows[0].type.lanes
    if width == 1:
        column = rows[0].splat(len(rows))
        for lane, row in enumerate(rows):
            column = column.replace(lane, row)
        return [column]
    low, high = (rows[pair].shuffle(range(2 * width), rows[pair + 1]) for pair in (0, 2))
    return [low.shuffle(range(index, 4 * width, width), high) for index in range(width)]


@kernel
def repack(format: Format, *, matrix: Weights, start: Int, stop: Int) -> None:
    """Units are counted through all the experts."""
    with loop(start, stop) as unit, loop(current_target().panels) as member:
        first, step = unit_panels(format, matrix, unit % matrix["units"])
        expert, panel = unit // matrix["units"], first + member * step
        interleave(format, matrix, expert, panel, panel_of(format, matrix, expert, panel))
        _flag(matrix, expert, panel).atomic("xchg", 1)


class Factors:
    """A block's scales and offsets, decoded once so that a loop over its parts can index them.

    Those of a single part are decoded only when they are needed, so that they take no registers until then.
    """

    def __init__(self, format: CodeFormat, block: Block) -> None:
        self._spans = PART // format.span
        decoders = (("scales", format.scales), ("offsets", format.offsets))
        self._values = {name: decode(block) for name, decode in decoders if decode}
        self._arrays = {}
        for name, values in self._values.items() if format.parts > 1 else ():
            self._arrays[name] = local_array(F32.vector(block.lanes), format.size // format.span)
            for index, value in enumerate(values):
                self._arrays[name][index] = value

    def spans(self, part: Value) -> Iterator[dict[str, Value]]:
        for span in range(self._spans):
            stored = {name: array[part * self._spans + span] for name, array in self._arrays.items()}
            yield stored or {name: next(values) for name, values in self._values.items()}


@kernel
def embed(format: Format, *, step: Step, output: WholeRows, table: Weights, scale: Float) -> Value:
    lanes = current_target().lanes
    with each_row(output) as row:
        token, values = entry(step, "tokens", row), row_of(output, row)
        repacked = is_repacked(table, 0, token // lanes)
        for place, first, rows in (
            (repacked, panel_of(format, table, 0, token // lanes), lanes),
            (~repacked, _source_row(format, table, 0, token), 1),
        ):
            with when(place), loop(table["blocks"]) as index:
                _dequantize(format, RowBlock(first + index, rows, token % rows), values + index * format.size, scale)
    return row_tasks(output)


def _dequantize(format: Format, block: Block, values: Pointer, scale: Value) -> None:
    if isinstance(format, FloatFormat):
        values[0] = format.value(block)[0] * scale
        return
    assert isinstance(format, CodeFormat)
    factors = Factors(format, block)
    with loop(format.parts) as part:
        spans = list(factors.spans(part))
        for word, codes in enumerate(format.codes(block, part)):
            factor = spans[4 * word // format.span]
            weights = (codes[0].view(U8).to(F32) - format.zero) * factor["scales"][0]
            if format.offsets:
                weights -= factor["offsets"][0]
            values.vectors(4)[part * WORDS + word] = weights * scale
