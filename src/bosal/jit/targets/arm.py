"""AArch64."""

from collections.abc import Sequence

from llvmlite import ir

from bosal.jit.emitter import active
from bosal.jit.targets.portable import ByteSum, HardwareHalves
from bosal.jit.types import I8, I32, U8
from bosal.jit.values import Value, constant, intrinsic

_YIELD = 1  # among the hint instructions


class DotSum(ByteSum):
    """sdot takes both operands signed, so codes that need the top bit are centred first."""

    def __init__(self, largest: int, zero: int, negated_sum: Value) -> None:
        self.centre = zero if largest > 127 else 0
        super().__init__(largest, zero - self.centre, negated_sum)

    def add(self, codes: Value, activations: Value) -> None:
        operands = codes.view(I8) - self.centre, activations.view(I8)
        self.sum = intrinsic("aarch64.neon.sdot.v4i32.v16i8", self.sum.type, self.sum, *operands)


class Neon(HardwareHalves):
    name = "neon"
    architecture = "aarch64"
    accumulators = 16
    panels, streams = 4, 1
    fuses = True

    def lookup(self, table: Sequence[int], indices: Value) -> Value:
        entries = constant(list(table), U8)
        return intrinsic("aarch64.neon.tbl1.v16i8", entries.type, entries, indices.view(U8)).view(indices.type.scalar)

    def relax(self) -> None:
        active.get().intrinsic("llvm.aarch64.hint", ir.VoidType(), constant(_YIELD, I32).llvm)


class NeonDot(Neon):
    name = "neon-dotprod"
    features: tuple[str, ...] = ("dotprod",)
    byte_sum: type[ByteSum] = DotSum
