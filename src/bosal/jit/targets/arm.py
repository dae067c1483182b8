"""AArch64."""

import ctypes
import sys
from collections.abc import Sequence

from llvmlite import ir

from bosal.jit.emitter import active
from bosal.jit.memory import Pointer
from bosal.jit.targets.portable import ByteSum, HardwareHalves
from bosal.jit.types import I8, I16, I32, U8
from bosal.jit.values import Value, constant, intrinsic

_YIELD = 1  # among the hint instructions
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20
_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43


def has_dot_products() -> bool:
    """Asks the system, since LLVM's list of the host's features leaves this one out."""
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE))
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(_AT_HWCAP)) & _HWCAP_ASIMDDP)
    return sys.platform == "darwin"  # every Arm Mac has them


class _SignedSum(ByteSum):
    """NEON multiplies signed bytes, so codes that use the top bit have 128 taken off."""

    def __init__(self, largest: int, zero: int, correction: Value) -> None:
        self.centre = 128 if largest > 127 else 0
        super().__init__(self.centre or largest, zero - self.centre, correction)

    def signed(self, codes: Value) -> Value:
        return (codes ^ self.centre * 0x01010101).view(I8)


class DotSum(_SignedSum):
    def add(self, codes: Value, activations: Value) -> None:
        name = "aarch64.neon.sdot.v4i32.v16i8"
        self.sum = intrinsic(name, self.sum.type, self.sum, self.signed(codes), activations.view(I8))


class LongSum(_SignedSum):
    """Sums each byte's products as int16, and adds up a lane's four only when one more step could overflow."""

    narrow: Value | None = None
    steps = 0

    def add(self, codes: Value, activations: Value) -> None:
        products = self.signed(codes).to(I16) * activations.view(I8).to(I16)
        self.narrow = products if self.narrow is None else self.narrow + products
        self.steps += 1
        if (self.steps + 1) * self.largest * 127 >= 2**15:
            self.total()

    def total(self) -> Value:
        if self.narrow is not None:
            halves = (self.narrow.shuffle(range(first, first + 8)) for first in (0, 8))
            pairs = (intrinsic("aarch64.neon.saddlp.v4i32.v8i16", I32.vector(4), half) for half in halves)
            self.sum += intrinsic("aarch64.neon.addp.v4i32", I32.vector(4), *pairs)
            self.narrow, self.steps = None, 0
        return self.sum


class Neon(HardwareHalves):
    name = "neon"
    architecture = "aarch64"
    panels = streams = 4
    fuses = True
    byte_sum: type[ByteSum] = LongSum

    def lookup(self, table: Sequence[int], indices: Value) -> Value:
        entries = constant(list(table), U8)
        return intrinsic("aarch64.neon.tbl1.v16i8", entries.type, entries, indices.view(U8)).view(indices.type.scalar)

    def relax(self) -> None:
        active.get().intrinsic("llvm.aarch64.hint", ir.VoidType(), constant(_YIELD, I32).llvm)


class NeonDot(Neon):
    name = "neon-dotprod"
    features: tuple[str, ...] = ("dotprod",)
    byte_sum = DotSum

    def spread(self, words: Pointer, index: int) -> Value:
        """sdot takes any lane of a register, so that one load serves four words."""
        return words.vectors(4)[index // 4].shuffle([index % 4] * 4)
