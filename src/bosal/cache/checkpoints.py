"""State slots, and copies of them from which a sequence can resume."""

from collections import OrderedDict

from bosal.cache.pool import Pool
from bosal.cache.prefix import Page
from bosal.plan.batch import PAGE

# A prefix: its length, its last full page (or the index's root), and its tokens after that page.
Prefix = tuple[int, Page, tuple[int, ...]]


class Checkpoints:
    """Slots that no sequence needs hold checkpoints, and the least recently used gives way first.

    Every request leaves checkpoints that may never serve. So that those do not flush out a shared prefix, the few that
    served last give way only when no other is left.
    """

    def __init__(self, root: Page, slots: int) -> None:
        self.root = root
        self.slots = Pool(slots)
        self.saved: OrderedDict[Prefix, int] = OrderedDict()
        self._served: OrderedDict[Prefix, None] = OrderedDict()

    @property
    def available(self) -> bool:
        return bool(self.slots.free or self.saved)

    def prefix(self, path: list[Page], length: int) -> Prefix:
        full, rest = divmod(length, PAGE)
        return length, path[full - 1] if full else self.root, tuple(path[full].tokens[:rest]) if rest else ()

    def latest(self, path: list[Page], limit: int) -> int:
        """The position of the last checkpoint along these pages, or 0."""
        lengths = {length for length, _, _ in self.saved if length <= limit}
        return max((length for length in lengths if self.prefix(path, length) in self.saved), default=0)

    def find(self, prefix: Prefix) -> int | None:
        if prefix in self.saved:
            self.saved.move_to_end(prefix)
        return self.saved.get(prefix)

    def serve(self, prefix: Prefix) -> int | None:
        """As `find`, for a sequence that resumes from it."""
        if (slot := self.find(prefix)) is not None:
            self._served[prefix] = None
            self._served.move_to_end(prefix)
            if len(self._served) > -(-self.slots.size // 4):
                self._served.popitem(last=False)
        return slot

    def take_slot(self) -> int:
        if self.slots.free:
            return self.slots.take()
        return self.saved.pop(min(self.saved, key=self._served.__contains__))

    def forget(self, page: Page) -> None:
        for prefix in [prefix for prefix in self.saved if prefix[1] is page]:
            self.slots.give(self.saved.pop(prefix))
