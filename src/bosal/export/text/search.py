"""A heap, and searches in sorted tables, inside a kernel."""

from collections.abc import Callable

from bosal.export.text.tables import NONE, Row, Tables
from bosal.jit.control import loop_while, when
from bosal.jit.maths import minimum
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I64
from bosal.jit.values import Value, select


class Heap:
    """Gives out places by lowest rank, and then from the left. `slots` has room for one more than it ever holds."""

    def __init__(self, slots: Pointer) -> None:
        self._slots = slots
        self._size = Variable(0)
        slots[0] = -1  # above the top, and lower than any key

    def has_any(self) -> Value:
        return self._size.value > 0

    def push(self, rank: Value, place: Value) -> None:
        slots, key = self._slots, rank << 32 | place
        self._size.value += 1
        slot = Variable(self._size.value)
        with loop_while(lambda: slots[slot.value // 2] > key):
            slots[slot.value] = slots[slot.value // 2]
            slot.value //= 2
        slots[slot.value] = key

    def pop(self) -> tuple[Value, Value]:
        slots, size = self._slots, self._size.value - 1
        first, last, slot = slots[1], slots[size + 1], Variable(1)
        self._size.value = size

        def child() -> Value:
            left = minimum(2 * slot.value, size + 1)
            right = minimum(left + 1, size + 1)  # past the end stands `last`, which stops the descent
            return select(slots[right] < slots[left], right, left)

        with loop_while(lambda: slots[child()] < last):
            lower = child()
            slots[slot.value], slot.value = slots[lower], lower
        slots[slot.value] = last
        return first >> 32, first & 0xFFFFFFFF


def last_where(count: Value, holds: Callable[[Value], Value]) -> Value:
    """The last index of which something holds that holds only at the start, or NONE."""
    low, high = Variable(0), Variable(count)
    with loop_while(lambda: low.value < high.value):
        middle = (low.value + high.value) // 2
        is_low = holds(middle)
        low.value, high.value = select(is_low, middle + 1, low.value), select(is_low, high.value, middle)
    return low.value - 1


def common_length(first: Row, second: Row) -> Value:
    length, most = Variable(0), Variable(minimum(first.length, second.length))
    with loop_while(lambda: length.value < most.value):
        is_same = first.start[length.value].equals(second.start[length.value])
        most.value = select(is_same, most.value, length.value)
        length.value += is_same.to(I64)
    return length.value


def last_up_to(tables: Tables, name: str, text: Row) -> tuple[Value, Value]:
    """The last row that does not sort after the text, or NONE, and how long a start the two share."""
    shared = Variable(0)

    def is_up_to(index: Value) -> Value:
        row = tables.row(name, index)
        common = common_length(row, text)
        is_low = Variable(common.equals(row.length).to(I64))
        with when((common < row.length) & (common < text.length)):
            is_low.value = (row.start[common] < text.start[common]).to(I64)
        shared.value = select(is_low.value > 0, common, shared.value)
        return is_low.value > 0

    index = last_where(tables.count(name), is_up_to)
    return index, shared.value


def find_word(tables: Tables, text: Row) -> Value:
    index, shared = last_up_to(tables, "words", text)
    return select(shared.equals(text.length), index, NONE)


def longest_literal(tables: Tables, text: Row) -> Value:
    """Of those that the text starts with, or NONE. Each of them also starts the last one that sorts up to the text."""
    last, shared = last_up_to(tables, "literals", text)
    candidate, found = Variable(last), Variable(NONE)
    with loop_while(lambda: candidate.value > found.value):
        fits = tables.row("literals", candidate.value).length <= shared
        found.value = select(fits, candidate.value, NONE)
        candidate.value = tables.number("literal_links", 2, candidate.value)
    return found.value
