"""What a weight format is, and the layout that kernels read it in.

A panel is as many rows as a vector has lanes. It holds the file's own blocks with each element widened to a vector, one
lane for each row. So a decoder reads like the format's definition and works on a whole panel at once, a product needs
no horizontal sums, and a panel takes exactly the bytes that its rows take in the file.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bosal.jit.emitter import current_target
from bosal.jit.memory import Pointer
from bosal.jit.types import F16, F32, I32, U8, U32
from bosal.jit.values import Index, Value, constant, select

PART = 32  # weights that meet one block of activations
WORDS = PART // 4  # a word is four byte codes, in one lane
NIBBLES = 0x0F0F0F0F
PAIRS = 0x03030303
LOW_BITS = 0x01010101


class Block:
    """One block of a panel. `block["qs", i]` is element i of that field for every row: float32, or else uint32."""

    def __init__(self, pointer: Pointer) -> None:
        self.pointer = pointer
        self.lanes = current_target().lanes

    def load(self, name: str, index: Index) -> Value:
        return self.pointer.field(name).vectors(self.lanes)[index]

    def __getitem__(self, key: str | tuple[str, Index]) -> Value:
        value = self.load(*((key, 0) if isinstance(key, str) else key))
        return value.to(F32 if value.type.scalar in (F16, F32) else U32)


class RowBlock(Block):
    """One row's block in every lane. The row is lane `lane` of `rows` that are interleaved: a file has 1."""

    def __init__(self, pointer: Pointer, rows: int, lane: Index) -> None:
        super().__init__(pointer)
        self.rows, self.lane = rows, lane

    def load(self, name: str, index: Index) -> Value:
        return self.pointer.field(name)[index * self.rows + self.lane].splat(self.lanes)


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    fields: list[Any] = field(repr=False)  # of a block in the file, as a NumPy record
    size: int = field(repr=False)  # weights in a block

    def layout(self, rows: int) -> np.dtype[Any]:
        """A block of this many interleaved rows."""
        return np.dtype([(name, type, (count, rows)) for name, type, count in self.fields])


@dataclass(frozen=True, eq=False)
class FloatFormat(Format):
    value: Callable[[Block], Value] = field(repr=False)


@dataclass(frozen=True, eq=False)
class CodeFormat(Format):
    """weight = scale × (code − zero) − offset, where a code is a byte from 0 to `largest`.

    `codes(block, part)` yields the 8 words of one part, in order. `scales(block)` and `offsets(block)` yield one vector
    for each `span` weights of the block.
    """

    codes: Callable[[Block, Value], Iterator[Value]] = field(repr=False)
    scales: Callable[[Block], Iterator[Value]] = field(repr=False)
    largest: int
    zero: int = 0
    span: int = PART
    offsets: Callable[[Block], Iterator[Value]] | None = field(default=None, repr=False)
    paired: bool = field(default=False, repr=False)  # each two parts share their bytes
    unpack_from: int = field(default=48, repr=False)  # tokens, from which it pays to decode the weights only once

    @property
    def parts(self) -> int:
        return self.size // PART

    def unpacked(self) -> "CodeFormat":
        """The same weights with nothing left to decode, a part to a block."""
        spans = PART // self.span
        fields = [("codes", "u4", WORDS), ("scales", "f4", spans), ("offsets", "f4", spans if self.offsets else 0)]
        return CodeFormat(
            f"{self.name} unpacked",
            fields,
            PART,
            codes=lambda block, _: (block["codes", word] for word in range(WORDS)),
            scales=lambda block: (block["scales", span] for span in range(spans)),
            offsets=self.offsets and (lambda block: (block["offsets", span] for span in range(spans))),
            largest=self.largest,
            zero=self.zero,
            span=self.span,
        )


def real(integer: Value) -> Value:
    """A small integer, signed or not, as a float."""
    return integer.view(I32).to(F32)


def add_where_set(codes: Value, amount: int, bits: Value, first: int) -> Value:
    """Adds `amount` to byte i of each word where bit `first + i` of `bits` is set."""
    lanes = bits.type.lanes
    holder = bits.view(U8).shuffle(4 * lane + first // 8 for lane in range(lanes) for _ in range(4))
    mask = constant([1 << first % 8 + byte for byte in range(4)] * lanes, U8)
    return select((holder & mask).equals(mask), codes.view(U8) + amount, codes.view(U8)).view(U32)
