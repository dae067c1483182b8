"""From a plan's ops to launches of kernels."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu.caches import StateLayout
from bosal.backends.cpu.formats.base import CodeFormat
from bosal.backends.cpu.kernels import append, attention, experts, matmul, pages, panels, recurrent, rows, step
from bosal.backends.cpu.memory import record
from bosal.backends.cpu.program import MAX_ROWS, Program, stride_of
from bosal.backends.cpu.weights import Weights, padded_rows
from bosal.plan import ops
from bosal.plan.batch import PAGE
from bosal.plan.ops import Buffer, Floats, Plan

_ROUTING = "routing"

Statistics = dict[ops.Cache, NDArray[Any]]


def _floats(values: NDArray[Any], width: int | None = None) -> Floats:
    """Contiguous float32, with rows padded to `width`."""
    padded = np.zeros((*values.shape[:-1], width or values.shape[-1]), np.float32)
    padded[..., : values.shape[-1]] = values
    return padded


class Lowering:
    def __init__(
        self, plan: Plan, program: Program, weights: Weights, layout: StateLayout, statistics: Statistics
    ) -> None:
        self._plan, self._program, self._weights, self._target = plan, program, weights, weights.target
        self._layout, self._statistics, self._launch = layout, statistics, program.launch
        self._readers = Counter(op.cache for op in plan.ops if isinstance(op, ops.Attend))  # that are yet to come
        self._caches: dict[ops.Cache, tuple[NDArray[Any], Hashable]] = {}
        self._angles: dict[ops.Rotation, tuple[Buffer, Buffer]] = {}

    def run(self) -> None:
        for name in ("row_sequences", "runs"):
            self._program.step.set(**{name: self._program.array(name, MAX_ROWS + 1, np.int32)})
        self._launch("index", step.index_batch, writes=[step.STEP])()
        for op in self._plan.ops:
            self._add(op)
        self._program.finish()

    def _add(self, op: ops.Op) -> None:
        launch = self._launch
        match op:
            case ops.Embed():
                table = self._weights[op.table]
                embed = launch("embed", panels.embed, table.format)
                embed(output=op.output, table=table.record, scale=op.scale)
            case ops.Norm():
                norm = launch("norm", rows.norm, len(op.weight))
                norm(output=op.output, input=op.input, weight=_floats(op.weight), epsilon=op.epsilon)
            case ops.MatMul():
                self._multiply(op)
            case ops.Rope():
                self._rope(op)
            case ops.Append():
                self._append(op)
            case ops.Attend():
                self._attend(op)
            case ops.Gate():
                gate = launch("gate", rows.gate, op.activation, op.gate.width == 1)
                gate(output=op.output, input=op.input, gates=op.gate)
            case ops.Add():
                add = launch("add", rows.add, not op.output_scale)
                add(output=op.output, input=op.input, start=op.start, scale=op.scale, output_scale=op.output_scale)
            case ops.SoftCap():
                launch("soft cap", rows.soft_cap)(output=op.output, cap=op.cap)
            case ops.ScaleByPosition():
                launch("rope", rows.scale_by_position)(output=op.output, strength=op.strength, period=op.period)
            case ops.Dispatch():
                self._dispatch(op)
            case ops.Combine():
                combine = launch("route", experts.combine, reads=[_ROUTING])
                combine(output=op.output, input=op.input, choices=self._choices)
            case ops.Convolve():
                weight = _floats(op.weight.T, stride_of(op.output.width))
                convolve = launch("convolve", recurrent.convolve, len(weight))
                convolve(output=op.output, weight=weight, offset=self._layout.offsets[op])
            case ops.DeltaRule():
                self._delta_rule(op)
            case ops.KeepLogitRows():
                for buffer in op.buffers:
                    launch("index", step.keep_logit_rows)(output=buffer)
                self._program.keep_logit_rows()

    def _multiply(self, op: ops.MatMul) -> None:
        matrix, placed, passes = op.weight, self._weights[op.weight], 1
        format = placed.format
        if isinstance(format, CodeFormat):
            # Under 8-bit weights, rounding the activations loses as much as rounding the weights did, and a quarter of
            # that is lost in the last product. It runs on few rows and waits for memory, so a second pass is cheap.
            passes = 2 if op.output == self._plan.logits and format.name == "Q8_0" else 1
            if not self._program.pack(op.input, passes):
                self._add(ops.Add(op.input, op.input, output_scale=0))
                self._program.pack(op.input, passes)
        scratch, name = matmul.scratch_bytes(format, matrix.columns, self._target), f"matmul {format.name}"
        self._launch(name, matmul.matmul, format, passes, reads=[_ROUTING], scratch_bytes=scratch)(
            output=op.output,
            input=op.input,
            weight=placed.record,
            bias=None if op.bias is None else _floats(op.bias, padded_rows(matrix.rows, self._target)),
            accumulate=op.accumulate,
            groups=self._groups if matrix.experts > 1 else None,
            experts=matrix.experts,
        )

    def _rope(self, op: ops.Rope) -> None:
        rotation, adjacent = op.rotation, op.rotation.pairing == "adjacent"
        pairs = len(rotation.frequencies)
        if rotation not in self._angles:
            cosines, sines = (Buffer(f"{name} {len(self._angles)}", 2 * pairs) for name in ("cosines", "sines"))
            self._angles[rotation] = cosines, sines
            turns = np.zeros(stride_of(2 * pairs))
            turns[: 2 * pairs] = np.outer([-1, 1], rotation.frequencies / math.tau).ravel("F" if adjacent else "C")
            angles = self._launch("rope", rows.angles, writes=[cosines, sines])
            angles(cosines=cosines, sines=sines, turns=turns, magnitude=rotation.magnitude)
        cosines, sines = self._angles[rotation]
        rope = self._launch("rope", rows.rope, pairs, adjacent)
        rope(output=op.output, cosines=cosines, sines=sines, head_size=op.head_size)

    def _append(self, op: ops.Append) -> None:
        cache, placed = op.cache, self._layout.caches[op.cache]
        storage, fields = placed.storage, record(pages.CACHE, **placed.fields)
        spare = cache if self._readers[cache] > 1 else (storage, cache.heads)  # layers that finish in turn share them
        if storage.scheme.progressive:
            count = MAX_ROWS // PAGE * cache.heads
            fields.set(spare=self._program.array(spare, count, storage.recent.layout))
        if storage.scheme.coded:
            fields.set(statistics=self._statistics[cache])
        self._caches[cache] = fields, spare
        launch = self._launch("append", append.append, storage, writes=[cache, spare])
        launch(cache=fields, keys=op.keys, values=op.values)

    def _attend(self, op: ops.Attend) -> None:
        launch, storage, (cache, spare) = self._launch, self._layout.caches[op.cache].storage, self._caches[op.cache]
        heads, capped = op.queries.width // storage.head_size, op.soft_cap is not None
        key, scratch = (heads, storage.size), attention.scratch_bytes(storage, heads // op.cache.heads)
        partials = self._program.array(key, attention.SHARES * MAX_ROWS * heads, attention.partial(storage))
        reads = [op.cache, spare]
        attend = launch(
            "attention", attention.attend, storage, capped, reads=reads, writes=[key], scratch_bytes=scratch
        )
        attend(cache=cache, queries=op.queries, partials=partials, scale=op.scale, cap=op.soft_cap or 0.0)
        sinks = _floats(np.full(heads, -np.inf) if op.sinks is None else op.sinks)
        merge = launch("attention", attention.merge, storage, reads=[key])
        merge(cache=cache, output=op.output, partials=partials, sinks=sinks)
        self._readers[op.cache] -= 1
        if storage.scheme.progressive and not self._readers[op.cache]:
            launch("append", append.retire, storage, reads=[spare], writes=[op.cache])(cache=cache)

    def _dispatch(self, op: ops.Dispatch) -> None:
        launch, array, count, fanout = self._launch, self._program.array, op.scores.width, op.output.fanout
        choices = self._choices = array(("choices", fanout), MAX_ROWS * fanout, experts.CHOICE)
        groups = self._groups = array(("groups", count), count, matmul.GROUP)
        tokens = array(("tokens", fanout), MAX_ROWS * fanout, np.int32)
        places = array(("places", count), count, np.int32)
        scales = _floats(np.ones(count) if op.scales is None else op.scales)
        choose = launch("route", experts.choose, op.renormalise, writes=[_ROUTING, op.scores])
        choose(scores=op.scores, choices=choices, fanout=fanout, scales=scales)
        sort = launch("route", experts.sort, writes=[_ROUTING])
        sort(output=op.output, choices=choices, groups=groups, tokens=tokens, places=places, experts=count)
        launch("route", experts.dispatch, reads=[_ROUTING])(output=op.output, input=op.input, tokens=tokens)

    def _delta_rule(self, op: ops.DeltaRule) -> None:
        sizes = op.key_size, op.values.width // len(op.key_heads)
        scratch = recurrent.strip_layout(*sizes, self._target).itemsize
        self._launch("delta rule", recurrent.delta_rule, *sizes, scratch_bytes=scratch)(
            **{name: getattr(op, name) for name in ("output", "queries", "keys", "values", "alpha", "beta", "epsilon")},
            decay=_floats(op.decay),
            alpha_bias=_floats(op.alpha_bias),
            key_heads=np.array(op.key_heads, np.int32),
            offset=self._layout.offsets[op],
        )
