"""The primitives that a target supplies, defined in plain vector arithmetic that any CPU runs."""

import math
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from bosal.jit.emitter import builder
from bosal.jit.memory import Pointer, table
from bosal.jit.types import F16, F32, I8, I32, I64, U8, U16, U32, U64
from bosal.jit.values import Value, constant, intrinsic, select

HOST = llvm.get_process_triple()
MIDDLE = 128  # of the codes that a byte holds


def architecture_of(triple: str) -> str:
    return triple.split("-")[0].replace("arm64", "aarch64")


class ByteSum:
    """An exact Σ (code − zero) × activation for each lane, fed four terms at a time.

    Codes are unsigned bytes up to `largest`, and activations are signed bytes within ±127. `correction` is −MIDDLE
    times the sum of all the activations that will be fed, so a sum whose zero is MIDDLE starts from it as it is.
    """

    def __init__(self, largest: int, zero: int, correction: Value) -> None:
        self.largest = largest
        step = math.gcd(zero, MIDDLE)
        self.sum = (correction >> (MIDDLE // step).bit_length() - 1) * (zero // step)

    def add(self, codes: Value, activations: Value) -> None:
        """Each 32-bit lane of both operands holds four bytes."""
        for byte in range(4):
            code = (codes >> 8 * byte & 0xFF).view(I32)
            self.sum += code * (activations.view(I32) << 24 - 8 * byte >> 24)

    def total(self) -> Value:
        return self.sum


class Target:
    """An instance makes code for one triple: by default this process's, or Linux on its own architecture."""

    name = "portable"
    architecture = architecture_of(HOST)
    features: tuple[str, ...] = ()  # as LLVM names them; the target runs on any CPU that has them all
    cpu = "generic"
    lanes = 4  # of 32 bits, in a vector register
    accumulators = 8  # vector registers that a tile fills with sums, leaving enough for its operands
    panels = 2  # vectors of rows that a product takes together; at most 64 rows
    streams = 1  # far-apart places in memory that a thread reads at once: 1, or one for each panel
    unpacked_tokens = 4, 4  # in a tile of two decoded panels, with one scale for 32 weights and with two
    fuses = False  # has a fused multiply-add
    byte_sum: type[ByteSum] = ByteSum

    def __init__(self, triple: str | None = None) -> None:
        at_home = self.architecture == architecture_of(HOST)
        self.triple = triple or (HOST if at_home else f"{self.architecture}-unknown-linux-gnu")
        self.architecture = architecture_of(self.triple)

    def __repr__(self) -> str:
        return self.name

    def spread(self, words: Pointer, index: int) -> Value:
        """One 32-bit element in every lane. The array's length is a multiple of 4."""
        return words[index].splat(self.lanes)

    def lookup(self, table: Sequence[int], indices: Value) -> Value:
        """Replaces each byte, which is below 16, by that entry of the table."""
        indices_by_byte = indices.view(U8)
        choices = [constant(entry, indices_by_byte.type) for entry in table]
        for bit in range(4):
            odd = (indices_by_byte << 7 - bit).view(I8) < 0
            choices = [select(odd, high, low) for low, high in zip(choices[::2], choices[1::2], strict=True)]
        return choices[0].view(indices.type.scalar)

    def gather(self, entries: NDArray[np.uint16], indices: Sequence[Value]) -> list[Value]:
        """Replaces each 16 bits of each vector by that entry. The number of entries is a power of two, from 64 on."""
        stored, results = table(entries), []
        for vector in indices:
            result = constant(0, vector.view(U16).type)
            for lane in range(result.type.lanes):
                result = result.replace(lane, stored[vector.view(U64)[lane // 4] >> lane % 4 * 16 & 0xFFFF])
            results.append(result.view(U32))
        return results

    def permute(self, vector: Value, indices: Value) -> Value:
        """The lanes at `indices`, of a vector of eight 32-bit lanes."""
        result = vector
        for lane in range(8):
            result = result.replace(lane, vector[indices[lane]])
        return result

    def widen_half(self, half: Value) -> Value:
        bits = half.view(U16).to(U32)
        magnitude = bits & 0x7FFF
        normal = (magnitude << 13) + select(magnitude >= 0x7C00, 224 << 23, 112 << 23).to(U32)
        subnormal = (magnitude.view(I32).to(F32) * 2.0**-24).view(U32)
        return (select(magnitude < 0x400, subnormal, normal) | (bits & 0x8000) << 16).view(F32)

    def narrow_half(self, value: Value) -> Value:
        """Rounds to the nearest, and ties to even."""
        bits = value.view(U32)
        magnitude = bits & 0x7FFFFFFF
        normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
        subnormal = (abs(value) + 0.5).view(U32) - 0x3F000000  # the sum's last bit is worth 2⁻²⁴
        beyond = select(magnitude > 0x7F800000, 0x7E00, 0x7C00).to(U32)
        half = select(magnitude >= 143 << 23, beyond, select(magnitude < 113 << 23, subnormal, normal))
        return (half | bits >> 16 & 0x8000).to(U16).view(F16)

    def relax(self) -> None:
        """Marks a turn of a loop that waits for another thread."""

    def ticks(self) -> Value:
        """A counter that rises steadily, at any rate."""
        return intrinsic("readcyclecounter" if self.architecture == "x86_64" else "readsteadycounter", I64)


def _halves(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


class HardwareHalves(Target):
    """A base for targets on which LLVM converts halves with an instruction, not a call."""

    def widen_half(self, half: Value) -> Value:
        result = F32.vector(half.type.lanes)
        return Value(result, builder().fpext(builder().bitcast(half.llvm, _halves(result.lanes)), result.llvm))

    def narrow_half(self, value: Value) -> Value:
        result = F16.vector(value.type.lanes)
        return Value(result, builder().bitcast(builder().fptrunc(value.llvm, _halves(result.lanes)), result.llvm))
