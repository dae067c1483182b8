"""IQ1, IQ2 and IQ3: each run of 4 or 8 weights is an index into a code book, with signs or a small shift."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu.formats.base import LOW_BITS, NIBBLES, PAIRS, WORDS, Block, CodeFormat, add_where_set, real
from bosal.jit.emitter import current_target
from bosal.jit.types import F16, F32, U16
from bosal.jit.values import Value

# For each 8 weights of a part: their code book indices, and a bit for each that negates it, or all bits to shift them.
Entries = Callable[[Block, Value, int], tuple[list[Value], Value]]


def _format(
    name: str,
    fields: list[tuple[str, str, int]],
    entries: Entries,
    scales: Callable[[Block], Iterator[Value]],
    zero: int,
    span: int,
) -> CodeFormat:
    def codes(block: Block, part: Value) -> Iterator[Value]:
        import gguf  # only when a kernel is compiled

        source = getattr(gguf.quants, name)
        source.init_grid()
        levels, ranks = np.unique(source.grid.reshape(source.grid_shape), return_inverse=True)
        # An entry has a nibble for each byte of a word. That holds the rank of one level, or two ranks if there are 8.
        ranks = ranks.reshape(len(ranks), -1, 4)
        nibbles = ranks[:, 0] | (ranks[:, 1] << 2 if ranks.shape[1] > 1 else 0)
        book = (nibbles << [0, 8, 4, 12]).sum(axis=1).astype(np.uint16)
        levels = np.resize(levels, 8)
        # IQ1 adds or takes away an eighth, so its codes count eighths. The others set the sign.
        shifts = name.startswith("IQ1")
        plain, marked = (8 * levels + 1, 8 * levels - 1) if shifts else (levels, -levels)
        by_nibble = [zero + int(level) for level in (*plain, *marked)]
        eighths = [entries(block, part, eighth) for eighth in range(4)]
        words = _words(book, [index for indices, _ in eighths for index in indices])
        for word, ((_, marks), half) in zip(words, itertools.product(eighths, range(2)), strict=True):
            word = word | marks & 8 * LOW_BITS if shifts else add_where_set(word, 8, marks, 4 * half)
            yield current_target().lookup(by_nibble, word)

    return CodeFormat(name, fields, 256, codes, scales, largest=2 * zero, zero=zero, span=span, unpack_from=12)


def _words(book: NDArray[np.uint16], indices: list[Value]) -> Iterator[Value]:
    """The words of ranks that a part's four or eight entries hold."""
    pairs = [first | second << 16 for first, second in zip(indices[::2], indices[1::2], strict=True)]
    for both in current_target().gather(book, pairs):
        for entry in (both & 0xFFFF, both >> 16):
            spread = entry | entry << 12
            yield from (spread & NIBBLES,) if len(indices) == WORDS else (spread & PAIRS, spread >> 2 & PAIRS)


def _with_parity(signs: Value) -> Value:
    """Seven sign bits are stored, and the eighth makes their count even."""
    signs &= 0x7F
    parity = signs ^ signs << 4
    parity ^= parity << 2
    return signs | (parity ^ parity << 1) & 0x80


def _odd(factor: Value, numbers: Iterator[Value]) -> Iterator[Value]:
    return (factor * real(2 * number + 1) for number in numbers)


def _nibble_scales(block: Block, count: int, unit: float) -> Iterator[Value]:
    return _odd(block["d"] * unit, (block["scales", i // 8] >> i % 8 * 4 & 15 for i in range(count)))


def _iq1_s(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    high = block["qh", part]
    return [block["qs", 4 * part + eighth] | (high >> 3 * eighth & 7) << 8], 0 - (high >> 15)


def _iq1_s_scales(block: Block) -> Iterator[Value]:
    return _odd(block["d"] / 8, (block["qh", part] >> 12 & 7 for part in range(8)))


def _iq1_m(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    high = block["qh", part] >> 4 * eighth
    return [block["qs", 4 * part + eighth] | (high & 7) << 8], 0 - (high >> 3 & 1)


def _iq1_m_scales(block: Block) -> Iterator[Value]:
    words = [block["scales", word] for word in range(4)]
    d = words[0] >> 12 | words[1] >> 12 << 4 | words[2] >> 12 << 8 | words[3] >> 12 << 12
    return _odd(d.to(U16).view(F16).to(F32) / 8, (word >> 3 * i & 7 for word in words for i in range(4)))


def _iq2_xxs(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    return [block["qs", 2 * part] >> 8 * eighth & 0xFF], _with_parity(block["qs", 2 * part + 1] >> 7 * eighth)


def _iq2_xxs_scales(block: Block) -> Iterator[Value]:
    return _odd(block["d"] / 8, (block["qs", 2 * part + 1] >> 28 for part in range(8)))


def _iq2_xs(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    entry = block["qs", 4 * part + eighth]
    return [entry & 0x1FF], _with_parity(entry >> 9)


def _iq2_s(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    index = block["qs", 4 * part + eighth] | (block["qh", part] >> 2 * eighth & 3) << 8
    return [index], block["signs", 4 * part + eighth]


def _iq2_scales(block: Block) -> Iterator[Value]:
    return _nibble_scales(block, 16, 1 / 8)


def _iq3_xxs(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    indices = [block["qs", 8 * part + word] for word in (2 * eighth, 2 * eighth + 1)]
    return indices, _with_parity(block["signs", part] >> 7 * eighth)


def _iq3_xxs_scales(block: Block) -> Iterator[Value]:
    return _odd(block["d"] / 4, (block["signs", part] >> 28 for part in range(8)))


def _iq3_s(block: Block, part: Value, eighth: int) -> tuple[list[Value], Value]:
    high = block["qh", part]
    indices = [block["qs", 8 * part + word] | (high >> word & 1) << 8 for word in (2 * eighth, 2 * eighth + 1)]
    return indices, block["signs", 4 * part + eighth]


def _iq3_s_scales(block: Block) -> Iterator[Value]:
    return _nibble_scales(block, 8, 1.0)


_D, _QS, _QH, _SIGNS = ("d", "f2", 1), ("qs", "u1", 32), ("qh", "u1", 8), ("signs", "u1", 32)

FORMATS = (
    _format("IQ1_S", [_D, _QS, ("qh", "u2", 8)], _iq1_s, _iq1_s_scales, zero=9, span=32),
    _format("IQ1_M", [_QS, ("qh", "u2", 8), ("scales", "u2", 4)], _iq1_m, _iq1_m_scales, zero=9, span=16),
    _format("IQ2_XXS", [_D, ("qs", "u4", 16)], _iq2_xxs, _iq2_xxs_scales, zero=43, span=32),
    _format("IQ2_XS", [_D, ("qs", "u2", 32), ("scales", "u4", 2)], _iq2_xs, _iq2_scales, zero=43, span=16),
    _format("IQ2_S", [_D, _QS, _SIGNS, _QH, ("scales", "u4", 2)], _iq2_s, _iq2_scales, zero=43, span=16),
    _format("IQ3_XXS", [_D, ("qs", "u1", 64), ("signs", "u4", 8)], _iq3_xxs, _iq3_xxs_scales, zero=62, span=32),
    _format("IQ3_S", [_D, ("qs", "u1", 64), _QH, _SIGNS, ("scales", "u4", 1)], _iq3_s, _iq3_s_scales, zero=15, span=32),
)
