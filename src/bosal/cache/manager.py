"""Lends pages and a slot to each sequence, and keeps what they leave behind for later ones."""

from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from bosal.backends.base import Backend
from bosal.cache.budget import Budget
from bosal.cache.checkpoints import Checkpoints
from bosal.cache.pool import Pool
from bosal.cache.prefix import Page
from bosal.plan.batch import PAGE
from bosal.plan.sizes import ceil_div

IDLE_PER_BUSY_PAGE = 4


@dataclass(eq=False, slots=True)
class Lease:
    """One sequence's part of the cache. It alone uses the page that holds position `length`, and those after."""

    pages: list[Page]
    slot: int
    length: int  # tokens computed
    matched: int  # tokens that the index knew, which is more than `length` where no checkpoint stood
    shared: bool  # whether its pages enter the index


class CacheManager:
    def __init__(self, backend: Backend, budget: Budget) -> None:
        self.backend = backend
        self.budget = budget
        self.stateful = backend.slot_bytes > 0
        # If running sequences held every slot, none could hold a checkpoint, and no prefix would be reused.
        self.seats = min(budget.slots, max(2, 2 * budget.slots // 3)) if self.stateful else budget.slots
        self.root = Page(-1)
        self.pages = Pool(budget.pages)
        self.checkpoints = Checkpoints(self.root, budget.slots)
        # Indexed pages with no user, the least recently used first. A page comes after all of its children.
        self.idle: OrderedDict[Page, None] = OrderedDict()
        self.idle_limit = budget.idle_pages  # past this, an old page is evicted sooner than more memory is taken
        self.version = 0  # changes whenever a lease's pages do

    def resumable(self, tokens: list[int], limit: int) -> int:
        """How many of the first `limit` tokens need no computing."""
        return self._match(tokens, limit)[2]

    def acquire(self, tokens: list[int], limit: int, shared: bool) -> Lease | None:
        """Room for all the tokens, with as many of the first `limit` as possible in place; None if there is no room."""
        path, matched, length = self._match(tokens, limit if shared else 0)
        full, rest = divmod(length, PAGE)
        pages = path[:full]
        spare = self.pages.free + len(self.idle) - sum(page.users == 0 for page in pages)
        if ceil_div(len(tokens), PAGE) - full > spare or not self.checkpoints.available:
            return None

        # Whatever is evicted keeps its bytes until it is written, so a source may be evicted to become the target.
        saved = self.checkpoints.serve(self.checkpoints.prefix(path, length))
        slot = self.checkpoints.take_slot()
        if saved is not None and saved != slot:
            self.backend.copy_slot(saved, slot)
        elif self.stateful and not length and self.backend.cache_identity:
            self.backend.slot_data(slot).fill(0)  # a session's file gets whole slots, and must hold nobody else's state
        for page in pages:
            self._use(page)
        if rest:
            pages.append(self._continue(path[full], rest, pages[-1] if pages else self.root))
        lease = Lease(pages, slot, length, matched, shared)
        self.grow(lease, len(tokens))
        return lease

    def grow(self, lease: Lease, length: int) -> bool:
        """Makes room for this many tokens, if it can."""
        while len(lease.pages) * PAGE < length:
            if not (self.pages.free or self.idle):
                return False
            lease.pages.append(self._new_page())
        return True

    def borrow(self, lease: Lease, drafts: int) -> int:
        """Makes room for up to this many drafts after the next token, and says for how many. `trim` gives it back."""
        self.grow(lease, lease.length + 1 + drafts)
        return min(drafts, len(lease.pages) * PAGE - lease.length - 1)

    def trim(self, lease: Lease) -> None:
        """Frees a last page that is still empty, so that a rejected draft never keeps room from anyone."""
        if (len(lease.pages) - 1) * PAGE >= lease.length:
            self.version += 1
            self._free(lease.pages.pop())

    def commit(self, lease: Lease, tokens: list[int]) -> None:
        """Records that the back end has computed these next tokens."""
        while tokens:
            index, offset = divmod(lease.length, PAGE)
            page = lease.pages[index]
            if lease.shared and not offset:
                page.attach(lease.pages[index - 1] if index else self.root)
            page.extend(tokens[: PAGE - offset])
            lease.length += len(page.tokens) - offset
            tokens = tokens[PAGE - offset :]
            if len(page.tokens) == PAGE and (twin := page.twin()):
                self._use(twin)
                lease.pages[index] = twin
                self._free(page)

    def checkpoint(self, lease: Lease) -> None:
        """Saves the lease's state as it stands, if a slot can be spared."""
        prefix = self.checkpoints.prefix(lease.pages, lease.length)
        if self.checkpoints.find(prefix) is None and self.checkpoints.available:
            self.checkpoints.saved[prefix] = slot = self.checkpoints.take_slot()
            self.backend.copy_slot(lease.slot, slot)

    def release(self, lease: Lease, keep: bool = True) -> None:
        """Ends a lease. Unless `keep`, its state and the pages that nothing else rests on are freed."""
        keep = keep and lease.shared
        prefix = self.checkpoints.prefix(lease.pages, lease.length)
        if keep and self.stateful and lease.length and self.checkpoints.find(prefix) is None:
            self.checkpoints.saved[prefix] = lease.slot
        else:
            self.checkpoints.slots.give(lease.slot)
        for page in reversed(lease.pages):
            page.users -= 1
            if page.users:
                continue
            if page.children or (keep and page.tokens and (len(page.tokens) == PAGE or not page.twin())):
                self.idle[page] = None
            else:
                self._free(page)

    def check(self, leases: Iterable[Lease]) -> None:
        """Asserts that the books balance, given every lease that is out."""
        leases = list(leases)
        users = Counter(page for lease in leases for page in lease.pages)
        indexed = list(self.root.children)
        for page in indexed:
            assert page.tokens and page.parent and page in page.parent.children
            assert len(page.tokens) == PAGE or not page.children
            assert len(page.tokens) < PAGE or not page.twin()
            indexed += page.children
        for page in self.root, *indexed:
            assert all(first.tokens <= second.tokens for first, second in pairwise(page.children))
        assert all(page.users == users[page] for page in [*indexed, *users])
        assert set(self.idle) == {page for page in indexed if not page.users}
        order = {page: place for place, page in enumerate(self.idle)}
        assert all(order[child] < order[page] for page in order for child in page.children)
        for lease in leases:
            assert sum(len(page.tokens) for page in lease.pages) == lease.length
            assert all(page.users == 1 for page in lease.pages[lease.length // PAGE :])
        assert {page for _, page, _ in self.checkpoints.saved} <= {self.root, *indexed}
        slots = [*self.checkpoints.saved.values(), *(lease.slot for lease in leases)]
        for pool, held in (self.pages, [page.number for page in {*indexed, *users}]), (self.checkpoints.slots, slots):
            numbers = sorted(held + pool.returned)
            assert numbers == list(range(len(numbers))) and len(held) == pool.used and len(numbers) <= pool.size

    def _match(self, tokens: list[int], limit: int) -> tuple[list[Page], int, int]:
        path, matched = self.root.match(tokens, limit)
        return path, matched, self.checkpoints.latest(path, matched) if self.stateful else matched

    def _continue(self, source: Page, count: int, parent: Page) -> Page:
        """A page of the lease's own that starts with `count` tokens of the source."""
        if not source.users and len(source.tokens) == count:
            self._use(source)
            return source
        page = self._new_page()
        page.tokens = source.tokens[:count]
        page.attach(parent)
        if page.number != source.number:
            self.backend.copy_page(source.number, page.number)
        return page

    def _use(self, page: Page) -> None:
        self.version += 1
        self.idle.pop(page, None)
        page.users += 1

    def _new_page(self) -> Page:
        self.version += 1
        self.idle_limit = max(self.idle_limit, IDLE_PER_BUSY_PAGE * (self.pages.used - len(self.idle) + 1))
        if not self.pages.free or (len(self.idle) > self.idle_limit and not self.pages.returned):
            self._free(self.idle.popitem(last=False)[0])
        return Page(self.pages.take())

    def _free(self, page: Page) -> None:
        page.detach()
        self.checkpoints.forget(page)
        self.pages.give(page.number)
