"""State slots, and copies of them from which a sequence can resume."""

from collections import OrderedDict, deque

from bosal.cache.pool import Pool
from bosal.cache.prefix import Page
from bosal.plan.batch import PAGE
from bosal.plan.sizes import ceil_div

# A prefix: its length, its last full page (or the index's root), and its tokens after that page.
Prefix = tuple[int, Page, tuple[int, ...]]


class Checkpoints:
    """Slots that no sequence needs hold checkpoints, and the least recently used gives way first.

    Most serve never, or once: a chat's next turn leaves later ones. So a first serving does not count as a use. One
    that serves again is a shared prefix, and the latest few of those give way only when no other is left.
    """

    def __init__(self, root: Page, slots: int) -> None:
        self.root = root
        self.slots = Pool(slots)
        self.saved: OrderedDict[Prefix, int] = OrderedDict()
        self._served_once: deque[Prefix] = deque(maxlen=slots)  # outlasts eviction, as a shared prefix is saved again
        self._shared: OrderedDict[Prefix, None] = OrderedDict()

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
        if prefix not in self.saved:
            return None
        if prefix in self._shared or prefix in self._served_once:
            self.saved.move_to_end(prefix)
            self._shared[prefix] = None
            self._shared.move_to_end(prefix)
            if len(self._shared) > ceil_div(self.slots.size, 4):
                self._shared.popitem(last=False)
        else:
            self._served_once.append(prefix)
        return self.saved[prefix]

    def take_slot(self) -> int:
        if self.slots.free:
            return self.slots.take()
        return self.saved.pop(min(self.saved, key=self._shared.__contains__))

    def forget(self, page: Page) -> None:
        for prefix in [prefix for prefix in self.saved if prefix[1] is page]:
            self.slots.give(self.saved.pop(prefix))
