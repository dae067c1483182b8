"""An array of strings, left as GGUF stores it: each one is an 8-byte length and then UTF-8.

A vocabulary and its merges are hundreds of thousands of strings, of which a short prompt needs a few hundred.
"""

import mmap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import overload

import numpy as np
from numpy.typing import NDArray

PREFIX = 8
_WINDOW_BYTES = 1 << 17
_LEAST_RUN = 1024  # strings found for each window looked at, which keeps the work linear whatever they hold
_HEAD_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_HEAD_BYTES = 7
_HASH_BITS = 20
_EACH_BYTE = 0x0101010101010101


class Strings(Sequence[str]):
    def __init__(self, data: bytes, bounds: NDArray[np.int64]) -> None:
        """`bounds` holds the place of each string's length in `data`, and then the end of the last string."""
        self._data = data + bytes(8)  # so that a word can be read at any string
        self._bounds = bounds.data

    @classmethod
    def of(cls, texts: Iterable[str]) -> "Strings":
        stored = [len(data).to_bytes(PREFIX, "little") + data for data in map(str.encode, texts)]
        return cls(b"".join(stored), np.array([0, *accumulate(map(len, stored))], np.int64))

    @classmethod
    def blank(cls, count: int) -> "Strings":
        return cls(bytes(PREFIX * count), PREFIX * np.arange(count + 1, dtype=np.int64))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return list(self)[index]
        index -= index < 0
        return self._data[self._bounds[index] + PREFIX : self._bounds[index + 1]].decode("utf-8", "replace")

    def __iter__(self) -> Iterator[str]:
        data, spans = self._data, pairwise(self._bounds)
        return iter([data[start + PREFIX : end].decode("utf-8", "replace") for start, end in spans])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Strings) and list(self) == list(other)

    def within(self, text: str) -> list[tuple[int, str]]:
        """The strings that, less their first space, are part of `text`, in order and with their places.

        For tokens and merges alike, those are all that can take part in encoding the text.
        """
        data = text.encode()
        occurs = np.zeros(1 << _HASH_BITS, bool)
        occurs[_hash(_words(data + bytes(8))[:, None] & _HEAD_MASKS[: _HEAD_BYTES + 1])] = True
        likely = ((index, self[index]) for index in np.flatnonzero(occurs[self._head_hashes]).tolist())
        return [(index, string) for index, string in likely if string.replace(" ", "", 1) in text]

    @cached_property
    def _head_hashes(self) -> NDArray[np.int64]:
        """Of each string's first bytes, less the first space."""
        bounds = np.asarray(self._bounds)
        starts = bounds[:-1] + PREFIX
        heads = _words(self._data)[starts] & _HEAD_MASKS.take(bounds[1:] - starts, mode="clip")
        others = heads ^ ord(" ") * _EACH_BYTE  # a space becomes a zero byte, and the lowest of those borrows
        spaces = others - _EACH_BYTE & ~others & 0x80 * _EACH_BYTE
        before_space = ((spaces & -spaces) >> 7) - 1
        return _hash((heads & before_space | heads >> 8 & ~before_space) & _HEAD_MASKS[_HEAD_BYTES])


def find_bounds(data: mmap.mmap, position: int, count: int, end: int) -> tuple[NDArray[np.int64], int]:
    """The bounds of `count` strings from `position` on, and where they stop. If that is past `end`, some are absent."""
    runs, start = [], position
    while count and position <= end:
        runs.append(run := position + _chained(data[position : min(position + _WINDOW_BYTES, end)])[:count])
        position, count = int(run[-1]), count - len(run) + 1
        singles: list[int] = []
        while count and position <= end and len(singles) < max(1, _LEAST_RUN - len(run)):
            singles.append(position)
            position += PREFIX + int.from_bytes(data[position : position + PREFIX], "little")
            count -= 1
        runs[-1:] = run[:-1], np.array(singles, np.int64)
    return np.concatenate([*runs, [min(position, end)]]) - start, position


def _chained(window: bytes) -> NDArray[np.int64]:
    """The places of the first strings. Most lengths are a byte and then zeros, which text seldom has, so the places
    are guessed all at once, and kept for as long as each string ends at the next guess."""
    zero = np.frombuffer(window, np.uint8) == 0
    guesses = np.concatenate([[0], 1 + np.flatnonzero(zero[2:-PREFIX] > zero[1 : -PREFIX - 1])])
    if len(guesses) == 1:
        return guesses
    lengths = _words(window)[guesses[:-1]].view(np.int64)
    right = (lengths >= 0) & (lengths + PREFIX == np.diff(guesses))
    return guesses if right.all() else guesses[: right.argmin() + 1]


def _words(data: bytes) -> NDArray[np.uint64]:
    """The 8 bytes from each place."""
    return np.ndarray(len(data) - 7, "<u8", data, strides=(1,))


def _hash(words: NDArray[np.uint64]) -> NDArray[np.int64]:
    return (words * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS)).view(np.int64)
