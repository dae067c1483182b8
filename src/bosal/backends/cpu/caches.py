"""Where each layer's state lies within a page or a slot, and so how large those are."""

from dataclasses import dataclass

from bosal.backends.cpu.kernels import recurrent
from bosal.backends.cpu.kernels.pages import REBUILT_KEYS, RECENT_PAGES, Storage
from bosal.backends.cpu.program import MAX_ROWS, stride_of
from bosal.jit.targets import default_target
from bosal.jit.targets.portable import Target
from bosal.jit.types import F32
from bosal.plan import ops
from bosal.plan.batch import PAGE
from bosal.plan.schemes import Scheme
from bosal.plan.sizes import ceil_div, round_up

_WHOLE_PAST = 2**31 - 1  # as a window
_SHORT_WINDOW = 4 * PAGE  # up to here, codes would save less than the recent pages take


@dataclass(frozen=True)
class PlacedCache:
    storage: Storage
    fields: dict[str, int]  # of the kernels' record


class StateLayout:
    def __init__(self, plan: ops.Plan, scheme: Scheme, target: Target) -> None:
        self.page_bytes = self.slot_bytes = 0
        self.caches: dict[ops.Cache, PlacedCache] = {}
        self.offsets: dict[ops.Op, int] = {}  # in the slot
        for op in plan.ops:
            match op:
                case ops.Append():
                    self.caches[op.cache] = self._place(op.cache, scheme)
                case ops.Convolve():
                    rows = recurrent.remembered_inputs(op.weight.shape[1])
                    self.offsets[op] = self._in_slot(rows * stride_of(op.output.width) * op.weight.itemsize)
                case ops.DeltaRule():
                    strip = recurrent.strip_layout(op.key_size, op.values.width // len(op.key_heads), target)
                    self.offsets[op] = self._in_slot(op.values.width // strip["state"].shape[1] * strip.itemsize)

    def _place(self, cache: ops.Cache, scheme: Scheme) -> PlacedCache:
        window = min(cache.window or _WHOLE_PAST, _WHOLE_PAST)
        storage = Storage(cache.head_size, Scheme() if scheme.progressive and window <= _SHORT_WINDOW else scheme)
        size, fields = cache.heads * storage.stored.layout.itemsize, {"heads": cache.heads, "window": window}
        if cache.window:
            # A step appends all its rows before any attends, so the ring holds those beside the first one's window.
            fields["ring"] = ceil_div(window + MAX_ROWS, PAGE) + 1
            fields["offset"] = self._in_slot(fields["ring"] * size)
        else:
            fields["offset"] = self.page_bytes
            self.page_bytes += size
        if storage.scheme.progressive:
            fields["first"] = self._in_slot(cache.heads * storage.first.layout.itemsize)
            fields["recent"] = self._in_slot(cache.heads * storage.recent.layout.itemsize * RECENT_PAGES)
        if storage.scheme.keys.delta:
            fields["rebuilt"] = self._in_slot(cache.heads * REBUILT_KEYS * storage.size * F32.itemsize)
        return PlacedCache(storage, fields)

    def _in_slot(self, size: int) -> int:
        offset = self.slot_bytes
        self.slot_bytes += round_up(size, 64)
        return offset


def cache_sizes(plan: ops.Plan, scheme: Scheme) -> tuple[int, int]:
    """The bytes of a page and of a slot."""
    layout = StateLayout(plan, scheme, default_target())
    return layout.page_bytes, layout.slot_bytes
