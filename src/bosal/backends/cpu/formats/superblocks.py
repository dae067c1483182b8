"""The formats whose blocks of 256 weights have small integer scales under one float: K-quants and IQ4_XS."""

from collections.abc import Iterator

from bosal.backends.cpu.formats.base import LOW_BITS, NIBBLES, PAIRS, WORDS, Block, CodeFormat, real
from bosal.backends.cpu.formats.simple import iq4_codes
from bosal.jit.values import Value


def _two_bits(block: Block, part: Value, name: str = "qs") -> Iterator[Value]:
    return (block[name, part // 4 * WORDS + word] >> part % 4 * 2 & PAIRS for word in range(WORDS))


def _four_bits(block: Block, part: Value) -> Iterator[Value]:
    return (block["qs", part // 2 * WORDS + word] >> part % 2 * 4 & NIBBLES for word in range(WORDS))


def _with_high_bit(lows: Iterator[Value], place: int, block: Block, part: Value) -> Iterator[Value]:
    return (low | (block["qh", word] >> part & LOW_BITS) << place for word, low in enumerate(lows))


def _three_bits(block: Block, part: Value) -> Iterator[Value]:
    return _with_high_bit(_two_bits(block, part), 2, block, part)


def _five_bits(block: Block, part: Value) -> Iterator[Value]:
    return _with_high_bit(_four_bits(block, part), 4, block, part)


def _six_bits(block: Block, part: Value) -> Iterator[Value]:
    for word, high in enumerate(_two_bits(block, part, "qh")):
        low = block["qs", (part // 4 * 2 + part % 2) * WORDS + word] >> part // 2 % 2 * 4 & NIBBLES
        yield low | high << 4


def _times_bytes(factor: Value, words: list[Value], less: int = 0) -> Iterator[Value]:
    return (factor * real((word >> 8 * byte & 0xFF) - less) for word in words for byte in range(4))


def _q2_scales(block: Block) -> Iterator[Value]:
    return _times_bytes(block["d"], [block["scales", word] & NIBBLES for word in range(4)])


def _q2_offsets(block: Block) -> Iterator[Value]:
    return _times_bytes(block["dmin"], [block["scales", word] >> 4 & NIBBLES for word in range(4)])


def _q3_scales(block: Block) -> Iterator[Value]:
    high = block["scales", 2]
    words = [block["scales", i % 2] >> i // 2 * 4 & NIBBLES | (high >> 2 * i & PAIRS) << 4 for i in range(4)]
    return _times_bytes(block["d"], words, less=32)


def _six_bit_factors(factor: Value, block: Block, which: int) -> Iterator[Value]:
    """Four stand whole in word `which`. The other four keep their top bits there, and their low ones in word 2."""
    first, rest = block["scales", which], block["scales", 2]
    return _times_bytes(factor, [first & 0x3F3F3F3F, rest >> 4 * which & NIBBLES | first >> 2 & PAIRS << 4])


def _q4_scales(block: Block) -> Iterator[Value]:
    return _six_bit_factors(block["d"], block, 0)


def _q4_offsets(block: Block) -> Iterator[Value]:
    return _six_bit_factors(block["dmin"], block, 1)


def _q6_scales(block: Block) -> Iterator[Value]:
    d = block["d"]
    return (d * real(block["scales", span]) for span in range(16))


def _iq4_scales(block: Block) -> Iterator[Value]:
    d, low, high = block["d"], block["scales_low"], block["scales_high"]
    return (d * real((low >> 4 * part & 15 | (high >> 2 * part & 3) << 4) - 32) for part in range(8))


_D, _DMIN, _SCALES, _QH = ("d", "f2", 1), ("dmin", "f2", 1), ("scales", "u4", 3), ("qh", "u4", 8)
_QS2, _QS4 = ("qs", "u4", 16), ("qs", "u4", 32)

FORMATS = (
    CodeFormat("Q2_K", [("scales", "u4", 4), _QS2, _D, _DMIN], 256, _two_bits, _q2_scales,
               largest=3, span=16, offsets=_q2_offsets, unpack_from=32),
    CodeFormat("Q3_K", [_QH, _QS2, _SCALES, _D], 256, _three_bits, _q3_scales,
               largest=7, zero=4, span=16, unpack_from=20),
    CodeFormat("Q4_K", [_D, _DMIN, _SCALES, _QS4], 256, _four_bits, _q4_scales,
               largest=15, offsets=_q4_offsets, paired=True),
    CodeFormat("Q5_K", [_D, _DMIN, _SCALES, _QH, _QS4], 256, _five_bits, _q4_scales,
               largest=31, offsets=_q4_offsets, paired=True, unpack_from=32),
    CodeFormat("Q6_K", [_QS4, ("qh", "u4", 16), ("scales", "i1", 16), _D], 256, _six_bits, _q6_scales,
               largest=63, zero=32, span=16, unpack_from=20),
    CodeFormat("IQ4_XS", [_D, ("scales_high", "u2", 1), ("scales_low", "u4", 1), _QS4], 256, iq4_codes, _iq4_scales,
               largest=255, zero=128),
)  # fmt: skip
