"""How the cache's memory divides into pages and slots."""

from dataclasses import dataclass
from typing import NamedTuple

from bosal.backends.base import Backend
from bosal.errors import InvalidRequest
from bosal.plan.batch import PAGE
from bosal.plan.sizes import ceil_div

CHECKPOINTS_PER_SEQUENCE = 3  # near the end of a prompt, at the end of a reply, and where requests diverged
SPARE_CHECKPOINTS = 8
DEFAULT_IDLE_BYTES = 1 << 30


class Sizes(NamedTuple):
    page_bytes: int
    slot_bytes: int


@dataclass(frozen=True)
class Budget:
    """The split is fixed, since the memory that a back end has given to pages cannot serve as slots."""

    bytes: int
    pages: int
    slots: int
    idle_pages: int  # kept for reuse however little the requests themselves need

    @classmethod
    def divide(
        cls, chosen: int | None, backend: Backend | Sizes, sequences: int, context: int, spare: int = 0
    ) -> "Budget":
        """A budget that the user has chosen may fill up with old prefixes. The default, half of the `spare` memory,
        is there for requests to use."""
        total = chosen or spare // 2
        if total < (least := backend.page_bytes + backend.slot_bytes):
            raise InvalidRequest(
                f"The cache's budget is {total:,} bytes, and this model needs at least {least:,}. "
                "Raise cache_bytes, or free some memory."
            )
        slots, context_pages = sequences, ceil_div(context, PAGE)
        if backend.slot_bytes:
            share = min(total // 2, total - backend.page_bytes) if backend.page_bytes else total
            wanted = sequences * (1 + CHECKPOINTS_PER_SEQUENCE) + SPARE_CHECKPOINTS
            whole_requests = total // (backend.slot_bytes + context_pages * backend.page_bytes)
            slots = max(1, min(wanted, max(share // backend.slot_bytes, whole_requests)))
        if not backend.page_bytes:
            pages = slots * context_pages
            return cls(total, pages, slots, pages)
        pages = (total - slots * backend.slot_bytes) // backend.page_bytes
        return cls(total, pages, slots, pages if chosen else DEFAULT_IDLE_BYTES // backend.page_bytes)
