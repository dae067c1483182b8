"""What one rendering of a template may spend. A template is a program, and comes with a downloaded file.

Two rules bound it. No value outweighs `MOST_CHARACTERS`, so no single step takes long or much memory. And between
steps, the time and the memory that it has taken are checked. Other threads take memory too, so the process's growth
counts only against a template that has built enough to account for it.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from jinja2 import TemplateError, Undefined

MOST_SECONDS = 5.0
MOST_BYTES = 512 * 2**20
MOST_CHARACTERS = 32_000_000
MOST_INTEGER_BITS = 4096
AUDIT_SECONDS = 0.02  # an ordinary rendering ends before its first audit
ITEM_WEIGHT = 8
STEP_WEIGHT = 24  # of the objects that any step may leave behind
BYTES_PER_WEIGHT = 4  # as in the widest characters
NESTING_SHARE = 64  # each level of nesting adds this part to a weight, which so bounds the depth too
MOST_OPAQUE = 16  # how many objects of unknown weight, such as namespaces and generators, one value may hold

Value = TypeVar("Value")


class LimitExceeded(TemplateError):
    pass


def check_size(size: int) -> None:
    if size > MOST_CHARACTERS:
        raise LimitExceeded(f"it builds a text or list of more than {MOST_CHARACTERS:,} characters")


def check_bits(bits: int) -> None:
    if bits > MOST_INTEGER_BITS:
        raise LimitExceeded(f"it builds a number of more than {MOST_INTEGER_BITS} bits")


class Budget:
    """A context manager, inside which `current()` gives it."""

    def __init__(self) -> None:
        self._deadline = time.thread_time() + MOST_SECONDS
        self._next_audit = time.monotonic() + AUDIT_SECONDS
        self._least_memory: int | None = None
        self._built = 0  # the weight of all results, whether or not they are still held
        self._weights: dict[int, tuple[object, int]] = {}  # holding each value keeps its id from being reused

    def __enter__(self) -> None:
        self._token = _budget.set(self)

    def __exit__(self, *exception: object) -> None:
        _budget.reset(self._token)

    def pause(self, built: int = 0) -> None:
        """Stands between two steps."""
        self._built += built + STEP_WEIGHT
        if time.monotonic() > self._next_audit:
            self._audit()

    def keep(self, value: Value) -> Value:
        """Ends a step that builds a value."""
        check_size(size := self.weigh(value))
        self.pause(size if isinstance(value, (str, list, tuple, dict)) else 0)
        return value

    def each(self, items: Iterable[Value]) -> Iterator[Value]:
        for item in items:
            self.pause()
            yield item

    def gathered(self, items: Iterable[Value], between: int = 0) -> Iterator[Value]:
        """For a step that keeps all of the items, with a text of this length between them."""
        total = 0
        for item in self.each(items):
            check_size(total := total + self.weigh(item) + between + ITEM_WEIGHT)
            yield item

    def add(self, left: Any, right: Any) -> Any:
        """A list that grows by one item at a time is not weighed again each time."""
        check_size(weight := self.weigh(left) + self.weigh(right))
        total = left + right
        if type(total) is list:
            self._weights.pop(id(left), None)
            self._weights[id(total)] = total, weight
        return total

    def weigh(self, value: Any) -> int:
        """About the length of the value written out, so a list that it holds twice counts twice."""
        if isinstance(value, str):
            return len(value)
        if isinstance(value, int):
            check_bits(bits := value.bit_length())
            return bits // 3
        if known := self._weights.get(id(value)):
            return known[1]
        if value is None or isinstance(value, (float, Undefined)):
            return 0
        if isinstance(value, range):
            return ITEM_WEIGHT * len(value)
        if not isinstance(value, Collection):
            return MOST_CHARACTERS // MOST_OPAQUE
        weight = ITEM_WEIGHT * len(value) + sum(map(self.weigh, value))
        if isinstance(value, dict):
            weight += sum(map(self.weigh, value.values()))
        weight += weight // NESTING_SHARE
        self._weights[id(value)] = value, weight
        return weight

    def _audit(self) -> None:
        import psutil

        if time.thread_time() > self._deadline:
            raise LimitExceeded(f"it runs for more than {MOST_SECONDS:g} seconds")
        memory = psutil.Process().memory_info().rss
        self._least_memory = min(memory, self._least_memory or memory)
        if min(memory - self._least_memory, self._built * BYTES_PER_WEIGHT) > MOST_BYTES:
            raise LimitExceeded(f"it takes more than {MOST_BYTES >> 20} MiB of memory")
        if memory - self._least_memory > MOST_BYTES // 2:
            self._weights.clear()  # they may hold values that the template has dropped
        self._next_audit = time.monotonic() + AUDIT_SECONDS


_budget: ContextVar[Budget] = ContextVar("budget")
current = _budget.get
