"""From a chat's texts to its prompt, inside a kernel."""

from bosal.export.text.encoder import Encoder
from bosal.export.text.tables import Row, Tables
from bosal.export.text.turns import Slot
from bosal.export.text.utf8 import character_at, is_trimmed, is_valid
from bosal.jit.control import loop, loop_while, when
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I64, U8
from bosal.jit.values import Value, select

SEPARATOR = 0xFF  # no UTF-8 holds it


class Prompt:
    def __init__(self, tables: Tables, history: Row) -> None:
        self._tables, self._history = tables, history
        earlier = Variable(0)
        with loop(history.length) as place:
            earlier.value += history.start[place].equals(SEPARATOR).to(I64)
        self._earlier = earlier.value  # the number of texts in the history

    def room(self, length: Value) -> Value:
        """No less than the prompt's bytes and tokens, when the new text has this length."""
        room = Variable(self._history.length + length)
        with loop(self._earlier + 2) as index:
            for name in ("pieces", "empty_pieces"):
                room.value += self._tables.row(name, self._slot(index)).length
        return room.value

    def write(self, new_text: Row, encoder: Encoder) -> Value:
        """Gives whether the history is whole turns and all text is valid. Only then may the encoder go on."""
        tables, history = self._tables, self._history
        place, faults = Variable(0), Variable(self._earlier % 2)
        with loop(self._earlier + 2) as index:
            address = Variable(new_text.start.address)
            length = Variable(select(index.equals(self._earlier), new_text.length, 0))
            with when(index < self._earlier):
                start = history.start + place.value
                with loop_while(lambda: start[length.value].differs(SEPARATOR)):
                    length.value += 1
                address.value = start.address
                place.value += length.value + 1
            text, slot = Row(Pointer.at(address.value, U8), length.value), self._slot(index)
            faults.value += (~is_valid(text)).to(I64)
            with when(faults.value.equals(0)):
                text = self._trimmed(text, slot)
                with when(text.length > 0):
                    encoder.add(tables.row("pieces", slot))
                    encoder.add(text)
                with when(text.length.equals(0)):
                    encoder.add(tables.row("empty_pieces", slot))
        return faults.value.equals(0) & place.value.equals(history.length)

    def _slot(self, index: Value) -> Value:
        earlier = select(index < 2, Slot.FIRST_QUESTION + index, Slot.QUESTION + index % 2)
        last = select(self._earlier > 0, Slot.LAST_QUESTION, Slot.ONLY_QUESTION)
        return select(index < self._earlier, earlier, last + index - self._earlier)

    def _trimmed(self, text: Row, slot: Value) -> Row:
        trims = [self._tables.number("trims", side, slot) for side in range(2)]
        place, start, stop = Variable(0), Variable(0), Variable(0)
        with loop_while(lambda: place.value < text.length):
            character, size = character_at(text.start + place.value)
            at_start, at_end = (is_trimmed(self._tables, trim, character) for trim in trims)
            start.value += select(at_start & start.value.equals(place.value), size, 0)
            place.value += size
            stop.value = select(at_end, stop.value, place.value)
        return Row(text.start + start.value, select(stop.value > start.value, stop.value - start.value, 0))
