"""x86-64 from AVX2 on."""

from collections.abc import Sequence

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from bosal.jit.emitter import active, builder
from bosal.jit.memory import table
from bosal.jit.targets.portable import ByteSum, HardwareHalves
from bosal.jit.types import I8, I16, I32, U8, U16, U32
from bosal.jit.values import Value, constant, intrinsic, select


def _pin(value: Value) -> Value:
    """Keeps LLVM from reassociating a chain of sums into a tree, which spills."""
    signature = ir.FunctionType(value.type.llvm, [value.type.llvm])
    return Value(value.type, builder().asm(signature, "", "=v,0", [value.llvm], side_effect=True))


class PairSum(ByteSum):
    """Sums products in pairs as int16, and widens only when one more step could overflow."""

    def __init__(self, largest: int, zero: int, correction: Value) -> None:
        # Two products of a whole byte saturate int16. Those codes are centred, and lend their sign to the activation.
        self.centre = zero if largest > 128 else 0
        super().__init__(128 if self.centre else largest, zero - self.centre, correction)
        self.narrow: Value | None = None
        self.steps = 0

    def add(self, codes: Value, activations: Value) -> None:
        codes, activations = codes.view(I8), activations.view(I8)
        if self.centre:
            codes -= self.centre
            codes, activations = abs(codes), intrinsic("x86.avx2.psign.b", codes.type, activations, codes)
        pairs = intrinsic("x86.avx2.pmadd.ub.sw", I16.vector(16), codes, activations)
        self.narrow = _pin(pairs if self.narrow is None else self.narrow + pairs)
        self.steps += 1
        if (self.steps + 1) * 2 * self.largest * 127 >= 2**15:
            self.sum = _pin(self.total())

    def total(self) -> Value:
        if self.narrow is not None:
            self.sum += intrinsic("x86.avx2.pmadd.wd", I32.vector(8), self.narrow, constant(1, self.narrow.type))
            self.narrow, self.steps = None, 0
        return self.sum


class QuadSum(ByteSum):
    def add(self, codes: Value, activations: Value) -> None:
        name = f"x86.avx512.vpdpbusd.{32 * codes.type.lanes}"
        self.sum = _pin(intrinsic(name, self.sum.type, self.sum, codes.view(U8), activations.view(I8)))


class Avx2(HardwareHalves):
    name = "avx2"
    architecture = "x86_64"
    features: tuple[str, ...] = ("avx2", "fma", "f16c", "bmi", "bmi2")
    cpu = "x86-64"
    lanes = 8
    panels = streams = 4
    fuses = True
    byte_sum: type[ByteSum] = PairSum
    shuffle = "x86.avx2.pshuf.b"

    def lookup(self, table: Sequence[int], indices: Value) -> Value:
        entries = constant(list(table) * (self.lanes // 4), U8)
        return intrinsic(self.shuffle, entries.type, entries, indices.view(U8)).view(indices.type.scalar)

    def permute(self, vector: Value, indices: Value) -> Value:
        return intrinsic("x86.avx2.permd", I32.vector(8), vector.view(I32), indices).view(vector.type.scalar)

    def relax(self) -> None:
        active.get().intrinsic("llvm.x86.sse2.pause", ir.VoidType())


class AvxVnni(Avx2):
    name = "avx-vnni"
    features = (*Avx2.features, "avxvnni")
    byte_sum = QuadSum


class Avx512(Avx2):
    name = "avx512-vnni"
    features = (*Avx2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")
    lanes = 16
    accumulators = 16
    panels, streams = 2, 1
    unpacked_tokens = 6, 4
    byte_sum = QuadSum
    shuffle = "x86.avx512.pshuf.b.512"

    def gather(self, entries: NDArray[np.uint16], indices: Sequence[Value]) -> list[Value]:
        """Each permutation looks among 64 entries, which is quicker than the gather instruction."""
        vectors, stored = [each.view(U16) for each in indices], table(entries).vectors(32)

        def among(first: int, count: int) -> list[Value]:
            if count == 64:
                low, high = (_pin(stored[first // 32 + half]) for half in range(2))  # loaded once for all the vectors
                return [intrinsic("x86.avx512.vpermi2var.hi.512", each.type, low, each, high) for each in vectors]
            half = count // 2
            found = zip(vectors, among(first, half), among(first + half, half), strict=True)
            return [select((each & half).equals(0), lower, upper) for each, lower, upper in found]

        return [each.view(U32) for each in among(0, len(entries))]
