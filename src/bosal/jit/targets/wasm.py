"""WebAssembly with SIMD128. It has no relaxed instruction, so every machine computes the same bits."""

from collections.abc import Sequence

from llvmlite import ir

from bosal.jit.emitter import ADDRESS, active
from bosal.jit.memory import Pointer
from bosal.jit.targets.portable import ByteSum, Target
from bosal.jit.types import F32, I16, I32, I64, U8, U32, Type
from bosal.jit.values import Value, constant, intrinsic, select

_LOW_BYTES, _HIGH_BYTES = 0x00FF00FF, 0xFF00FF00


def _dot(left: Value, right: Value) -> Value:
    return intrinsic("wasm.dot", I32.vector(4), left.view(I16), right.view(I16))


def _sink(type: Type) -> Pointer:
    """Memory that nothing reads. V8 makes all loads first and then spills them, but moves none across a store."""
    module = active.get().module
    sink = ir.GlobalVariable(module, type.llvm, module.get_unique_name("sink"))
    sink.initializer, sink.linkage, sink.type = type.llvm(None), "private", ADDRESS
    return Pointer(type, sink)


class HalfWordSum(ByteSum):
    """The only dot product is of int16. Even and odd bytes take one each, in which one operand stays in the high byte.

    That spares a shift, and makes the sum 256 times as large, which leaves room for 256 terms.
    """

    def __init__(self, largest: int, zero: int, correction: Value) -> None:
        self.centre = 128 if largest > 127 else 0
        super().__init__(largest, zero - self.centre, correction)
        self.scaled, self.sink = constant(0, self.sum.type), _sink(self.sum.type)

    def add(self, codes: Value, activations: Value) -> None:
        codes, pairs = codes.view(U32), activations.view(I16)
        if self.centre:
            codes ^= 0x80808080
            self.scaled += _dot(codes.view(I16) << 8, pairs << 8 >> 8)
        else:
            self.scaled += _dot(codes & _LOW_BYTES, pairs << 8)
        self.scaled += _dot(codes & _HIGH_BYTES, pairs >> 8)
        self.sink[0] = self.scaled

    def total(self) -> Value:
        return self.sum + (self.scaled >> 8)


class Wasm(Target):
    name = "wasm-simd128"
    architecture = "wasm32"
    features: tuple[str, ...] = ("simd128",)
    panels = 4
    streams = 1  # with no prefetch instruction, more would starve the formats that read a block out of order
    byte_sum: type[ByteSum] = HalfWordSum

    def __init__(self) -> None:
        super().__init__("wasm32-unknown-unknown")

    def lookup(self, table: Sequence[int], indices: Value) -> Value:
        entries = constant(list(table), U8)
        return intrinsic("wasm.swizzle", entries.type, entries, indices.view(U8)).view(indices.type.scalar)

    def widen_half(self, half: Value) -> Value:
        """No step is subnormal, which some CPUs take a hundred cycles over."""
        bits = half.view(I16).to(I32).view(U32)
        magnitude = (bits << 13 | 0xF0000000).view(F32) * -(2.0**-112)
        subnormal = magnitude + magnitude - 2.0**-14  # without the leading 1: the lesser where there is none
        return (select(subnormal < magnitude, subnormal, magnitude).view(U32) | bits & 1 << 31).view(F32)

    def ticks(self) -> Value:
        """A module has no clock."""
        return constant(0, I64)
