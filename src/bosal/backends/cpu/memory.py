"""Memory straight from the operating system: zeroed, committed when first touched, and returned when dropped."""

import mmap
import sys
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosal.errors import BosalError
from bosal.plan.sizes import ceil_div

HUGE_PAGE = 2 << 20
_SLAB = 4 * HUGE_PAGE


def allocate(size: int, huge: bool = False) -> NDArray[np.uint8]:
    """Huge pages spare address translations, but commit 2 MB at a time."""
    length = max(size, 1) + (HUGE_PAGE if huge else 0)
    try:
        memory = mmap.mmap(-1, length) if sys.platform == "win32" else mmap.mmap(-1, length, mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise BosalError(f"The system refused {size:,} bytes of memory. Free some, or use a smaller model.") from error
    array = np.frombuffer(memory, np.uint8)
    if not huge:
        return array[:size]
    if sys.platform == "linux":
        with suppress(OSError):  # a kernel built without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return array[-array.ctypes.data % HUGE_PAGE :][:size]


class Record(np.ndarray[Any, Any]):
    """One record for a kernel to read. It keeps the arrays that it points to, so that an export can move them."""

    pointers: dict[str, NDArray[Any]]

    def set(self, **fields: int | NDArray[Any]) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                self.pointers[name] = value
            self[name] = value.ctypes.data if isinstance(value, np.ndarray) else value


def record(layout: np.dtype[Any], **fields: int | NDArray[Any]) -> Record:
    """An array stands for its address. Fields that are not given are 0."""
    result = np.zeros((), layout).view(Record)
    result.pointers = {}
    result.set(**fields)
    return result


def pieces_per_slab(size: int) -> int:
    """How many of a cache's pages or slots are allocated together."""
    return ceil_div(_SLAB, size)


class Pool:
    """Numbered pieces of one size, such as the cache's pages. `addresses` tells kernels where each one is."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.addresses = np.zeros(0, np.int64)
        self._pieces: list[NDArray[np.uint8]] = []

    def reserve(self, number: int) -> None:
        while self.size and number >= len(self._pieces):
            count = pieces_per_slab(self.size)
            pieces = list(allocate(count * self.size, huge=True).reshape(count, self.size))
            self.addresses = np.append(self.addresses, [piece.ctypes.data for piece in pieces])
            self._pieces += pieces

    def __getitem__(self, number: int) -> NDArray[np.uint8]:
        self.reserve(number)
        return self._pieces[number] if self.size else np.zeros(0, np.uint8)
