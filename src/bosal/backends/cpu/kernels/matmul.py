"""The one matrix product, for every weight format and any number of tokens.

A task is a few units of panels by all tokens. A unit that is only in the file is first repacked into scratch memory.
"""

import itertools
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bosal.backends.cpu.formats.base import PART, CodeFormat, FloatFormat, Format
from bosal.backends.cpu.kernels.buffers import Rows, packed_row_of, row_count, row_of
from bosal.backends.cpu.kernels.panels import Weights, interleave, is_repacked, panel_of, streams_of, unit_panels
from bosal.backends.cpu.kernels.tiles import Unit, add_codes, add_floats
from bosal.jit.control import loop, task_index, tiles, when, worker_index
from bosal.jit.emitter import current_target
from bosal.jit.kernel import ByteArray, FloatArray, Int, kernel
from bosal.jit.maths import ceil_div, maximum, minimum
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets.portable import Target
from bosal.jit.types import F32
from bosal.jit.values import Value, constant, select

# Consecutive dispatched rows that go to one expert. Unused groups have no rows.
GROUP = np.dtype([(name, "i8") for name in ("expert", "start", "stop")])
Groups = Annotated[Pointer, GROUP]

_TASK_BYTES = 2 << 20  # of weights, times tokens
_TASKS_PER_THREAD = 8  # at the least, so that threads finish together


def scratch_bytes(format: Format, columns: int, target: Target) -> int:
    """Room for one unit repacked, and then for the same unpacked."""
    forms = (format, format.unpacked()) if isinstance(format, CodeFormat) else (format,)
    return sum(form.layout(target.lanes).itemsize * (columns // form.size) for form in forms) * target.panels


@kernel
def matmul(
    format: Format,
    passes: int,
    *,
    output: Rows,
    input: Rows,
    weight: Weights,
    bias: FloatArray,
    accumulate: Int,
    groups: Groups,
    experts: Int,
    threads: Int,
    scratch: ByteArray,
    scratch_stride: Int,
) -> Value:
    """`bias` and `groups` may be null."""
    target, units, blocks, rows = current_target(), weight["units"], weight["blocks"], row_count(output)
    layout, group_count = format.layout(target.lanes), minimum(experts, rows)
    unit_bytes = blocks * layout.itemsize * target.panels
    fair = units * group_count // (threads * _TASKS_PER_THREAD)
    task_units = maximum(minimum(_TASK_BYTES * group_count // maximum(unit_bytes * rows, 1), fair), 1)
    group_tasks = ceil_div(units, task_units)
    with when(task_index() < group_count * group_tasks):
        expert, start, stop = Variable(0), Variable(0), Variable(rows)
        with when(groups.address.differs(0)):
            group = groups + task_index() // group_tasks
            expert.value, start.value, stop.value = group["expert"], group["start"], group["stop"]
        own = scratch + worker_index() * scratch_stride
        first_unit = task_index() % group_tasks * task_units
        with when(start.value < stop.value), loop(first_unit, minimum(first_unit + task_units, units)) as index:
            first, step = unit_panels(format, weight, index)
            repacked = is_repacked(weight, expert.value, first + (target.panels - 1) * step)
            with when(~repacked), loop(target.panels) as panel:
                interleave(format, weight, expert.value, first + panel * step, own.cast(layout) + panel * blocks)
            address = select(repacked, panel_of(format, weight, expert.value, first).address, own.address)
            unit = Unit(format, Pointer.at(address, layout), select(repacked, step, 1) * blocks, blocks)
            own_bias = bias + expert.value * units * target.panels * target.lanes
            flags = bias.address.differs(0), accumulate.differs(0)
            product = _Product(output, input, passes, first, step, own_bias, *flags)
            product.cover(unit, start.value, stop.value, own + unit_bytes)
    return group_count * group_tasks


@dataclass
class _Product:
    """The output columns of one unit, whose panels are number `first`, `first + step` and so on."""

    output: Pointer
    input: Pointer
    passes: int
    first: Value
    step: Value
    bias: Pointer
    biased: Value
    accumulates: Value

    def cover(self, unit: Unit, start: Value, stop: Value, scratch: Pointer) -> None:
        target = current_target()
        if isinstance(unit.format, CodeFormat):
            count, tokens = stop - start, target.unpacked_tokens[unit.format.span < PART]
            unpacked_stop = select(count < unit.format.unpack_from, start, stop - count % tokens)
            with when(start < unpacked_stop):
                unpacked = unit.unpack(scratch)
                with loop(start, unpacked_stop, tokens) as first_token:
                    unit.fetch_next((first_token - start) // tokens, count // tokens)
                    self._tiles(unpacked, first_token, tokens, 2)
            start = unpacked_stop
        for first_token, tokens in tiles(start, stop, target.accumulators // 2):
            self._tiles(unit, first_token, tokens, streams_of(unit.format))

    def _tiles(self, unit: Unit, first_token: Value, tokens: int, together: int) -> None:
        lanes = current_target().lanes
        while together * tokens > current_target().accumulators:
            together //= 2
        with loop(0, current_target().panels, together) as first_panel:
            panels = [first_panel + panel for panel in range(together)]
            cells = itertools.product(range(together), range(tokens))
            totals = {cell: Variable(constant(0, F32.vector(lanes))) for cell in cells}
            columns = [(self.first + panel * self.step) * lanes for panel in panels]
            rows = [row_of(self.output, first_token + token) for token in range(tokens)]
            for row, column in itertools.product(rows, columns) if unit.cached else ():
                (row + column).prefetch()
            if isinstance(unit.format, FloatFormat):
                add_floats(totals, unit, panels, [row_of(self.input, first_token + token) for token in range(tokens)])
            else:
                inputs = [packed_row_of(self.input, first_token + token) for token in range(tokens)]
                add_codes(totals, unit, panels, inputs, self.passes)
            with when(self.biased):
                for (panel, _), total in totals.items():
                    total.value += self.bias.load(columns[panel], lanes)
            with when(self.accumulates):
                for (panel, token), total in totals.items():
                    total.value += rows[token].load(columns[panel], lanes)
            for (panel, token), total in totals.items():
                rows[token].store(columns[panel], total.value)
