"""Characters and their bytes, inside a kernel."""

from collections.abc import Callable

import numpy as np

from bosal.export.text.tables import Row, Tables
from bosal.jit.control import loop, when
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.types import I64
from bosal.jit.values import Index, Value, constant, select

NOT_A_CHARACTER = -1
# A character under way: its bits so far, how many bytes it lacks, and the range that the next must lie in.
DECODER = np.dtype([("bits", "i4"), ("lacking", "i4"), ("lowest", "i4"), ("highest", "i4")])


def decode(decoder: Pointer, byte: Value, give: Callable[[Value], None]) -> None:
    """Takes one byte. As in Python, each longest run that could have begun a character is one NOT_A_CHARACTER."""
    byte = byte.to(I64)
    with when((decoder["lacking"] > 0) & ((byte < decoder["lowest"]) | (byte > decoder["highest"]))):
        decoder["lacking"] = 0
        give(constant(NOT_A_CHARACTER, I64))
    goes_on = decoder["lacking"] > 0
    is_wrong = ~goes_on & (byte >= 0x80) & ((byte < 0xC2) | (byte > 0xF4))
    decoder["bits"] = select(goes_on, decoder["bits"] << 6 | byte & 0x3F, _first_bits(byte))
    decoder["lacking"] = select(goes_on, decoder["lacking"] - 1, select(is_wrong, 0, size_from(byte) - 1))
    decoder["lowest"] = select(byte.equals(0xE0), 0xA0, select(byte.equals(0xF0), 0x90, 0x80))
    decoder["highest"] = select(byte.equals(0xED), 0x9F, select(byte.equals(0xF4), 0x8F, 0xBF))
    with when(decoder["lacking"].equals(0)):
        give(select(is_wrong, NOT_A_CHARACTER, decoder["bits"]))


def is_valid(text: Row) -> Value:
    decoder, faults = local_array(DECODER, 1), Variable(0)
    for name in DECODER.names or ():
        decoder[name] = 0

    def count(character: Value) -> None:
        faults.value += (character < 0).to(I64)

    with loop(text.length) as index:
        decode(decoder, text.start[index], count)
    return faults.value.equals(0) & decoder["lacking"].equals(0)


def size_from(first_byte: Value) -> Value:
    return 1 + (first_byte >= 0xC0).to(I64) + (first_byte >= 0xE0).to(I64) + (first_byte >= 0xF0).to(I64)


def character_at(text: Pointer) -> tuple[Value, Value]:
    """The code point and its size, in valid text."""
    size, bits = size_from(text[0]), Variable(_first_bits(text[0].to(I64)))
    with loop(1, size) as index:
        bits.value = bits.value << 6 | text[index] & 0x3F
    return bits.value, size


def write_character(text: Pointer, character: Value) -> Value:
    """Gives its size."""
    rest = (character >= 0x80).to(I64) + (character >= 0x800).to(I64) + (character >= 0x10000).to(I64)
    text[0] = select(rest > 0, 0xF0 << 3 - rest, 0) | character >> 6 * rest
    with loop(rest) as index:
        text[rest - index] = 0x80 | character >> 6 * index & 0x3F
    return rest + 1


def is_trimmed(tables: Tables, trim: Index, character: Value) -> Value:
    spaces, matches = tables.row("spaces", trim), Variable(0)
    with loop(spaces.length) as index:
        matches.value += character.equals(spaces.start[index]).to(I64)
    return matches.value > 0


def _first_bits(byte: Value) -> Value:
    return byte & select(byte < 0x80, 0x7F, select(byte < 0xE0, 0x1F, select(byte < 0xF0, 0x0F, 0x07)))
