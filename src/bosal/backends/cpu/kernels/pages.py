"""How kernels see one layer's cache.

For each head, a page holds its keys as a matrix with a row for each position, and its values as a matrix with a row
for each channel. Rows lie along vector lanes, so neither product needs horizontal sums. A windowed cache is a ring of
such pages in the slot.

A progressive scheme also keeps float16 in the slot: the first few positions, and a ring of the latest pages. A query
reads that form of its own page and of the one before, so what it reads depends on its position alone. A step that
writes further than the ring reaches uses spare pages, and `retire` then moves the last of those into the ring.
"""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bosal.backends.cpu.formats.base import PART
from bosal.backends.cpu.kernels.step import entry, page_of, slot_of
from bosal.jit.control import when
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import F32
from bosal.jit.values import Value, select
from bosal.plan.batch import MAX_DRAFT, PAGE
from bosal.plan.schemes import Coding, Scheme
from bosal.plan.sizes import round_up

FIRST_EXACT = 4  # positions
RECENT_PAGES = 3  # a query's own, the one before, and one for a step to run into
REBUILT_KEYS = MAX_DRAFT + 1  # enough to go on from before any draft

# `offset` is within a page, or within the slot if `ring`, the number of pages in the ring, is not 0. `first`,
# `recent` and `rebuilt` are offsets in the slot, and `spare` and `statistics` are addresses.
CACHE = np.dtype(
    [
        (name, "i8")
        for name in ("offset", "heads", "ring", "window", "first", "recent", "rebuilt", "spare", "statistics")
    ]
)
Cache = Annotated[Pointer, CACHE]


@dataclass(frozen=True)
class Form:
    """One head of a page: `size` channels at `positions` positions."""

    size: int
    scheme: Scheme
    positions: int = PAGE

    @property
    def layout(self) -> np.dtype[Any]:
        def half(coding: Coding) -> list[tuple[str, str, int]]:
            if coding.bits == 16:
                return [("data", "f2", self.size * self.positions)]
            return [("data", "u1", self.size * self.positions * coding.bits // 8), ("scales", "f2", self.positions)]

        return np.dtype([("keys", half(self.scheme.keys)), ("values", half(self.scheme.values))])


@dataclass(frozen=True)
class Storage:
    head_size: int
    scheme: Scheme

    @property
    def size(self) -> int:
        """Codes come in whole parts."""
        return round_up(self.head_size, PART) if self.scheme.coded else self.head_size

    @property
    def stored(self) -> Form:
        return Form(self.size, self.scheme)

    @property
    def recent(self) -> Form:
        return Form(self.size, Scheme())

    @property
    def first(self) -> Form:
        return Form(self.size, Scheme(), FIRST_EXACT)


@dataclass
class HeadPages:
    """The pages of one head of one sequence."""

    storage: Storage
    step: Pointer
    cache: Pointer
    sequence: Value
    head: Value

    def stored(self, index: Value) -> Pointer:
        address, layout, ring = Variable(0), self.storage.stored.layout, self.cache["ring"]
        with when(ring.equals(0)):
            address.value = page_of(self.step, self.sequence, index).advance(self.cache["offset"]).address
        with when(ring.differs(0)):
            address.value = (self._in_slot("offset", self.storage.stored) + index % ring * self.cache["heads"]).address
        return Pointer.at(address.value, layout) + self.head

    def first(self) -> Pointer:
        return self._in_slot("first", self.storage.first) + self.head

    def rebuilt_key(self, position: Value) -> Pointer:
        """What the differences in its page add up to."""
        ring = slot_of(self.step, self.sequence).advance(self.cache["rebuilt"]).cast(F32)
        return ring + (self.head * REBUILT_KEYS + position % REBUILT_KEYS) * self.storage.size

    def recent(self, index: Value) -> Pointer:
        """Where the page is during this step. A sequence that needs n spare pages has more than n × PAGE rows."""
        layout, beyond = self.storage.recent.layout, index - self.first_spare()
        number = entry(self.step, "starts", self.sequence) // PAGE + beyond
        spare = Pointer.at(self.cache["spare"], layout) + (number * self.cache["heads"] + self.head)
        return Pointer.at(select(beyond < 0, self.in_ring(index).address, spare.address), layout)

    def first_spare(self) -> Value:
        return entry(self.step, "positions", entry(self.step, "starts", self.sequence)) // PAGE + RECENT_PAGES - 1

    def in_ring(self, index: Value) -> Pointer:
        return self._in_slot("recent", self.storage.recent) + (index % RECENT_PAGES * self.cache["heads"] + self.head)

    def _in_slot(self, offset: str, form: Form) -> Pointer:
        return slot_of(self.step, self.sequence).advance(self.cache[offset]).cast(form.layout)
