"""Compares a target's primitives with their portable definitions, on this CPU and with this LLVM."""

from collections.abc import Iterator
from typing import Annotated

import llvmlite.binding as llvm
import numpy as np

from bosal.jit import cache, compiler
from bosal.jit.control import loop
from bosal.jit.emitter import current_target
from bosal.jit.kernel import Int, kernel, source_digest
from bosal.jit.maths import fma
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets.portable import MIDDLE, Target
from bosal.jit.types import F16, F32, I8, I32, U16, U32
from bosal.jit.values import Value, constant, select

Words = Annotated[Pointer, U32]

_TRIALS = 64
_WORDS = 8  # in one sum of bytes
_CODES = ((15, 8), (63, 32), (255, 128))  # the largest and the zero: targets sum small and large codes differently
_ROOM = 256  # words, for what one trial reads or writes


def _product(codes: Pointer, activations: Pointer, scales: Value) -> Iterator[Value]:
    """One block of a panel by one token, for each range of codes."""
    target, correction = current_target(), Variable(constant(0, I32))
    with loop(4 * _WORDS) as i:
        correction.value -= activations.cast(I8)[i].to(I32) * MIDDLE
    for largest, zero in _CODES:
        total = target.byte_sum(largest, zero, correction.value.splat(target.lanes))
        for word in range(_WORDS):
            total.add(codes[word] & largest * 0x01010101, target.spread(activations, word))
        yield total.total()
    yield fma(total.total().to(F32), scales, scales)


def _results(given: Pointer) -> Iterator[Value]:
    target = current_target()
    vectors = (given + _WORDS).vectors(target.lanes)
    bits = vectors[0]
    halves = select((bits & 0x7C00).equals(0x7C00), bits & 0xFC00, bits).to(U16).view(F16)  # NaN has many spellings
    yield halves.to(F32)
    yield (bits.view(I32).to(F32) * abs(halves.to(F32)) * 2.0**-24).to(F16).view(U16).to(U32)
    yield target.lookup([37 * entry % 256 for entry in range(16)], bits & 0x0F0F0F0F)
    yield from target.gather(np.arange(128, dtype=np.uint16) * 509, [bits & 0x007F007F])
    yield target.permute(given.load(0, 8), given.load(8, 8).view(I32) & 7)
    yield from _product(vectors, given, (bits & 0xBBFF).to(U16).view(F16).to(F32))


@kernel
def exercise(*, inputs: Words, outputs: Words, trials: Int) -> None:
    with loop(0, trials * _ROOM, _ROOM) as first:
        place = outputs + first
        for result in _results(inputs + first):
            place.store(0, result.view(U32))
            place += result.type.lanes


def _outputs(target: Target) -> bytes:
    inputs = (np.arange(_TRIALS * _ROOM * U32.itemsize, dtype=np.uint64) ** 3 % 65521).astype(np.uint8)
    trials = inputs.reshape(_TRIALS, -1)
    trials[:2] = 0xFF
    activations = trials[:, : 4 * _WORDS].view(np.int8)
    activations[:2] = [[127], [-127]]  # with the largest codes, these push every sum to its limit
    activations.clip(-127, out=activations)
    outputs = np.zeros_like(inputs)
    exercise.compile(target=target).bind(inputs=inputs, outputs=outputs, trials=_TRIALS)()
    return outputs.tobytes()


def agrees(target: Target, twin: Target) -> bool:
    """A pass is remembered on disk. A failure is not, so that it cannot outlast its cause."""
    key = f"checked {llvm.get_host_cpu_name()} {compiler.identity(target)} {source_digest(__file__)}"
    if cache.read(key):
        return True
    same = _outputs(target) == _outputs(twin)
    if same:
        cache.write(key, b"passed")
    return same
