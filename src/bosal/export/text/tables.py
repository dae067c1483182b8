"""The layout of the tables: named sections, each a list of rows of numbers, found through a header of offsets."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bosal.jit.memory import Pointer
from bosal.jit.types import I32, I64, Type
from bosal.jit.values import Index, Value

SECTIONS = {
    "settings": "i4",  # one row, in the order of SETTINGS
    # The vocabulary. A word is any text that merging can end with.
    "words": "u1",  # sorted
    "word_tokens": "i4",  # by word: the tokens that spell it
    "word_merges": "i4",  # by word: for each merge that makes it, the size of the left part or ANY_SPLIT, and the rank
    "whole_words": "u1",  # one row, by word: whether it is taken as it is, without merging
    "byte_tokens": "i4",  # one row, by byte: for a character that is no word
    "literals": "u1",  # the user-defined tokens, sorted
    "literal_links": "i4",  # by literal: its token, its rank, and the longest other literal that starts it, or NONE
    "token_bytes": "u1",  # by token
    "token_flags": "u1",  # one row, by token
    # The pre-tokenizer.
    "class_starts": "i4",  # one row: the code points at which the class changes
    "classes": "u1",  # one row: the class from each of those on
    "automata": "u2",  # by pattern: see patterns.py
    # The template.
    "pieces": "i4",  # by Slot: what comes before its text, as bytes and as FIRST_TOKEN + a token
    "empty_pieces": "i4",  # by Slot: the same where its text is empty
    "trims": "u1",  # by Slot: the Trim of its text's start, and of its end
    "spaces": "i4",  # by Trim: the code points that it removes
    "markers": "i4",  # each the Phase in which a reply may hold it, and then its code points
}
SETTINGS = ("by_character", "space_prefix", "class_count", "first_phase", "unsettled_tokens")
HEADER = np.dtype([(name, [("numbers", "i4"), ("starts", "i4"), ("rows", "i4")]) for name in SECTIONS])
ALIGNMENT = 8

NONE = ANY_SPLIT = -1
FIRST_TOKEN = 256
ENDS_REPLY, STRIPS_AFTER, IS_MARKER = 1, 2, 4  # token flags

Sections = Mapping[str, Sequence[Sequence[int]]]


class Trim(IntEnum):
    NOTHING = 0
    NEWLINES = 1
    WHITE_SPACE = 2


def pack(sections: Sections) -> bytes:
    header, body = np.zeros((), HEADER), bytearray(HEADER.itemsize)

    def place(values: np.ndarray[Any, Any]) -> int:
        body.extend(bytes(-len(body) % ALIGNMENT))
        body.extend(values.tobytes())
        return len(body) - values.nbytes

    for name, dtype in SECTIONS.items():
        rows = sections[name]
        numbers = np.fromiter(chain.from_iterable(rows), dtype)
        header[name] = place(numbers), place(np.cumsum([0, *map(len, rows)], dtype=np.int32)), len(rows)
    return header.tobytes() + body[HEADER.itemsize :]


class Row(NamedTuple):
    start: Pointer
    length: Value


class Tables:
    """The tables, inside a kernel."""

    def __init__(self, start: Pointer) -> None:
        self._start = start
        self._header = start.cast(HEADER)

    def count(self, name: str) -> Value:
        return self._header.field(name)["rows"].to(I64)

    def row(self, name: str, index: Index = 0) -> Row:
        section = self._header.field(name)
        starts = self._start.advance(section["starts"]).cast(I32) + index
        numbers = self._start.advance(section["numbers"]).cast(Type.of(np.dtype(SECTIONS[name])))
        return Row(numbers + starts[0], (starts[1] - starts[0]).to(I64))

    def number(self, name: str, column: Index, row: Index = 0) -> Value:
        return self.row(name, row).start[column].to(I64)

    def setting(self, name: str) -> Value:
        return self.number("settings", SETTINGS.index(name))

    def has_flag(self, token: Value, flag: int) -> Value:
        return (self.number("token_flags", token) & flag) > 0
