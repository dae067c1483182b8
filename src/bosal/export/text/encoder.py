"""Text to tokens, inside a kernel, in time n log n.

The steps are Python's: take out the user-defined tokens, cut each run of text between tokens into words, and merge the
pairs of each word by rank.
"""

from bosal.export.text.patterns import DEAD, START
from bosal.export.text.search import Heap, find_word, last_where, longest_literal
from bosal.export.text.tables import ANY_SPLIT, FIRST_TOKEN, NONE, STRIPS_AFTER, Row, Tables
from bosal.export.text.utf8 import character_at, size_from
from bosal.jit.control import loop, loop_while, when
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I32, I64, U8, U16
from bosal.jit.values import Value, select
from bosal.text.sentencepiece import SPACE

INVALID_UTF8, UNSPELLABLE, TEXT_TOO_LONG = -1, -2, -3
TOKEN_START, TOKEN_REST = 0xFF, 0xFE  # bytes that no UTF-8 holds stand where the text has a token

# Each has an element for every byte of the text, and MARGIN more.
SCRATCH = {
    "heap": I64.vector(2),  # a merge takes one pair out and puts two in
    "tokens": I32,  # at each TOKEN_START
    "sizes": I32,  # at the start of each part of a word
    "previous": I32,  # there too: where the part before it starts
    "ranks": I32,  # there too: the rank of its merge with the next part
    "states": U16,  # in which the automaton last came here
    "text": U8,
    "run": U8,  # the text between two tokens, normalised
    "cuts": U8,  # 1 where a word of the run starts, and at its end
}
MARGIN = 4


def scratch_bytes(length: Value) -> Value:
    return (length + MARGIN) * sum(type.itemsize for type in SCRATCH.values())


class Encoder:
    """Collects at most `room` bytes and tokens with `add`, and then encodes them."""

    def __init__(self, tables: Tables, scratch: Pointer, room: Value, output: Row) -> None:
        self._tables, self._output = tables, output
        self._arrays = {}
        for name, type in SCRATCH.items():
            self._arrays[name] = scratch.cast(type.scalar)
            scratch = scratch.advance((room + MARGIN) * type.itemsize)
        self._text, self._run, self._cuts = (self._arrays[name] for name in ("text", "run", "cuts"))
        self._length, self._count, self._lowest = Variable(0), Variable(0), Variable(0)

    def add(self, symbols: Row) -> None:
        """Each is a byte of valid UTF-8, or FIRST_TOKEN + a token."""
        with loop(symbols.length) as index:
            symbol, place = symbols.start[index].to(I64), self._length.value + index
            self._text[place] = select(symbol < FIRST_TOKEN, symbol, TOKEN_START)
            self._arrays["tokens"][place] = symbol - FIRST_TOKEN
        self._length.value += symbols.length

    def encode(self) -> Value:
        """Gives the number of tokens, whether or not the output has room for all, or UNSPELLABLE."""
        text, length = self._text, self._length.value
        self._take_literals()
        for index in range(MARGIN):
            text[length + index] = TOKEN_REST
        place, strips = Variable(0), Variable(0)
        with loop_while(lambda: place.value < length):
            here = place.value
            place.value += (text[here] >= TOKEN_REST).to(I64)
            with when(text[here].equals(TOKEN_START)):
                token = self._arrays["tokens"][here].to(I64)
                self._give(token)
                strips.value = self._tables.has_flag(token, STRIPS_AFTER).to(I64)
            with when(text[here] < TOKEN_REST):
                with loop_while(lambda: (strips.value > 0) & _is_ascii_space(text[place.value])):
                    place.value += 1
                with when(text[place.value] < TOKEN_REST):
                    self._encode_run(self._read_run(place))
        return select(self._lowest.value < 0, UNSPELLABLE, self._count.value)

    def _give(self, token: Value) -> None:
        with when(self._count.value < self._output.length):
            self._output.start[self._count.value] = token
        self._count.value += 1
        self._lowest.value = select(token < 0, token, self._lowest.value)

    def _take_literals(self) -> None:
        """Where two overlap, the lower rank wins. A place whose literal has lost tries a shorter one."""
        tables, text, length = self._tables, self._text, self._length.value
        heap, unseen = Heap(self._arrays["heap"]), Variable(0)
        with loop_while(lambda: (unseen.value < length) | heap.has_any()):
            rank, place = Variable(NONE), Variable(unseen.value)
            with when(unseen.value >= length):
                rank.value, place.value = heap.pop()
            unseen.value += 1
            here = place.value
            literal = longest_literal(tables, Row(text + here, length - here))
            with when(literal >= 0):
                token, own_rank = (tables.number("literal_links", column, literal) for column in range(2))
                with when(own_rank.differs(rank.value)):
                    heap.push(own_rank, here)
                with when(own_rank.equals(rank.value)):
                    with loop(tables.row("literals", literal).length) as index:
                        text[here + index] = TOKEN_REST
                    text[here], self._arrays["tokens"][here] = TOKEN_START, token

    def _read_run(self, place: Variable) -> Value:
        """Copies the text up to the next token, and gives the length of the copy."""
        text, by_character = self._text, self._tables.setting("by_character") > 0
        self._run[0] = ord(" ")
        length = Variable(self._tables.setting("space_prefix"))
        with loop_while(lambda: text[place.value] < TOKEN_REST):
            here, is_space = text + place.value, by_character
            for index, byte in enumerate(SPACE.encode()):
                is_space &= here[index].equals(byte)
            self._run[length.value] = select(is_space, ord(" "), here[0])
            length.value += 1
            place.value += select(is_space, len(SPACE.encode()), 1)
        return length.value

    def _encode_run(self, length: Value) -> None:
        with loop(length + 1) as place:
            self._cuts[place] = place.equals(length).to(U8)
        with loop(self._tables.count("automata")) as pattern:
            with loop(length + 1) as place:
                self._arrays["states"][place] = DEAD
            start = Variable(0)
            with loop_while(lambda: start.value < length):
                stop = self._next_cut(start.value)
                self._cut(self._tables.row("automata", pattern).start, start.value, stop)
                start.value = stop
        start = Variable(0)
        with loop_while(lambda: start.value < length):
            stop = self._next_cut(start.value)
            self._encode_word(Row(self._run + start.value, stop - start.value))
            start.value = stop

    def _next_cut(self, start: Value) -> Value:
        place = Variable(start + 1)
        with loop_while(lambda: self._cuts[place.value].equals(0)):
            place.value += 1
        return place.value

    def _cut(self, automaton: Pointer, first: Value, stop: Value) -> None:
        """Cuts around each match. An attempt ends where it joins the path of an earlier one, which led to no match."""
        tables, states, start = self._tables, self._arrays["states"], Variable(first)
        class_starts, class_count = tables.row("class_starts"), tables.setting("class_count")
        with loop_while(lambda: start.value < stop):
            place, end, state = Variable(start.value), Variable(start.value), Variable(START)
            with loop_while(lambda: state.value.differs(DEAD)):
                here, column = place.value, Variable(class_count)
                states[here] = state.value
                with when(here < stop):
                    character, size = character_at(self._run + here)
                    within = last_where(class_starts.length, lambda index: class_starts.start[index] <= character)
                    column.value = tables.number("classes", within)
                    place.value += size
                entry = automaton[state.value * (class_count + 1) + column.value].to(I64)
                end.value = select((entry & 1) > 0, here, end.value)
                state.value = select((entry >> 1).equals(states[place.value]), DEAD, entry >> 1)
            is_match = end.value > start.value
            with when(is_match):
                self._cuts[start.value] = self._cuts[end.value] = 1
            start.value = select(is_match, end.value, start.value + size_from(self._run[start.value]))

    def _encode_word(self, word: Row) -> None:
        tables, sizes = self._tables, self._arrays["sizes"]
        found, is_whole = find_word(tables, word), Variable(0)
        with when(found >= 0):
            is_whole.value = tables.number("whole_words", found)
        sizes[0] = word.length
        with when(is_whole.value.equals(0)):
            self._merge(word)
        place = Variable(0)
        with loop_while(lambda: place.value < word.length):
            part = Row(word.start + place.value, sizes[place.value].to(I64))
            found = find_word(tables, part)
            with when(found >= 0):
                tokens = tables.row("word_tokens", found)
                with loop(tokens.length) as index:
                    self._give(tokens.start[index].to(I64))
            with when(found < 0), loop(part.length) as index:
                self._give(tables.number("byte_tokens", part.start[index]))
            place.value += part.length

    def _merge(self, word: Row) -> None:
        sizes, previous, ranks = (self._arrays[name] for name in ("sizes", "previous", "ranks"))
        heap, by_character = Heap(self._arrays["heap"]), self._tables.setting("by_character") > 0

        def offer(left: Value) -> None:
            right = left + sizes[left]
            ranks[left] = NONE
            with when(right < word.length):
                rank = self._rank(Row(word.start + left, (sizes[left] + sizes[right]).to(I64)), sizes[left])
                ranks[left] = rank
                with when(rank >= 0):
                    heap.push(rank, left)

        place, before = Variable(0), Variable(NONE)
        with loop_while(lambda: place.value < word.length):
            here = place.value
            sizes[here] = select(by_character, size_from(word.start[here]), 1)
            previous[here], ranks[here] = before.value, NONE
            with when(here > 0):
                offer(before.value)
            before.value, place.value = here, here + sizes[here]
        with loop_while(heap.has_any):
            rank, left = heap.pop()
            with when(rank.equals(ranks[left])):  # else a side has merged since
                right = left + sizes[left]
                sizes[left] += sizes[right]
                ranks[right], previous[left + sizes[left]] = NONE, left
                with loop(1 + (left > 0).to(I64)) as side:
                    offer(select(side > 0, previous[left], left))

    def _rank(self, pair: Row, split: Value) -> Value:
        found, rank = find_word(self._tables, pair), Variable(NONE)
        with when(found >= 0):
            merges = self._tables.row("word_merges", found)
            with loop(0, merges.length, 2) as index:
                fits = merges.start[index].equals(split) | merges.start[index].equals(ANY_SPLIT)
                rank.value = select(fits, merges.start[index + 1], rank.value)
        return rank.value


def _is_ascii_space(byte: Value) -> Value:
    return byte.equals(ord(" ")) | ((byte >= ord("\t")) & (byte <= ord("\r")))
