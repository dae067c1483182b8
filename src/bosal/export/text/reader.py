"""From a reply's tokens to its answer, as `Detokenizer` and `ReplyReader` do it where there are no tools."""

from enum import IntEnum

import numpy as np

from bosal.export.text.search import common_length
from bosal.export.text.tables import IS_MARKER, NONE, Row, Sections, Tables, Trim
from bosal.export.text.utf8 import DECODER, decode, is_trimmed, write_character
from bosal.export.text.vocabulary import MOST_TOKEN_BYTES, token_sections
from bosal.jit.control import loop, loop_while, when
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I64
from bosal.jit.values import Value, constant, select
from bosal.text.chat.controls import MARK, Controls
from bosal.text.chat.reader import CUT_CHARACTER, ReplyShape
from bosal.text.chat.reasoning import BlockState
from bosal.text.tokenizer import Tokenizer


class Phase(IntEnum):
    """A marker leads from one of the first two to the next."""

    START = 1  # reasoning may begin
    REASONING = 2
    ANSWER = 3  # white space at its start is dropped
    PLAIN = 4  # the template knows no reasoning


MOST_HELD = 128  # characters: the start of a marker, or the rest of a character that a token has cut
PIECE_BYTES = 4096  # more than three for each byte of a token and four for each held character
REPLY = np.dtype(
    [
        ("phase", "i4"),  # 0 before the first token
        ("has_bytes", "i4"),
        ("has_answer", "i4"),
        ("awaits_cut_character", "i4"),
        ("decoder", DECODER),
        ("length", "i8"),
        ("unread", "i4", MOST_TOKEN_BYTES + MOST_HELD),
    ]
)


def reader_sections(tokenizer: Tokenizer, shape: ReplyShape) -> tuple[Sections, Phase]:
    """The sections, and the phase in which a reply starts."""
    controls, markers, phase = Controls(tokenizer), [], Phase.PLAIN
    if block := shape.block:
        markers = [(Phase.START, block.opening), (Phase.REASONING, block.closing)]
        markers += [(Phase.ANSWER, frame) for frame in block.around_content]
        phase = {BlockState.POSSIBLE: Phase.START, BlockState.OPEN: Phase.REASONING}.get(shape.state, Phase.ANSWER)
    tokens = controls.within(" ".join(text for _, text in markers))
    rows = [[where, *map(ord, controls.mark(text))] for where, text in markers]
    return {"markers": rows, **token_sections(tokenizer, set(tokens))}, phase


class Reader:
    """Inside a kernel: `push` or `finish`, and then `settle`."""

    def __init__(self, tables: Tables, reply: Pointer) -> None:
        self._tables, self._reply, self._unread = tables, reply, reply.field("unread")
        reply["phase"] = select(reply["phase"] > 0, reply["phase"], tables.setting("first_phase"))

    def push(self, token: Value) -> None:
        tables, reply = self._tables, self._reply
        data, is_marker = tables.row("token_bytes", token), tables.has_flag(token, IS_MARKER)
        with when(is_marker):  # its text is ASCII, and passes by a character that is under way
            self._hold(constant(ord(MARK), I64))
            with loop(data.length) as index:
                self._hold(data.start[index])
        with when(~is_marker & (data.length > 0)):
            drops_space = reply["has_bytes"].equals(0) & (tables.setting("space_prefix") > 0)
            reply["has_bytes"] = 1
            with loop((drops_space & data.start[0].equals(ord(" "))).to(I64), data.length) as index:
                decode(reply.field("decoder"), data.start[index], self._hold_decoded)

    def finish(self) -> None:
        decoder = self._reply.field("decoder")
        with when(decoder["lacking"] > 0):
            decoder["lacking"] = 0
            self._hold(constant(ord(CUT_CHARACTER), I64))

    def settle(self, text: Pointer, is_last: Value) -> Value:
        """Reads all but what may be the start of a marker. Gives how many bytes of the answer it has written."""
        reply, unread = self._reply, self._unread
        place, stop, size = Variable(0), Variable(reply["length"]), Variable(0)
        with loop_while(lambda: place.value < stop.value):
            here, phase = place.value, reply["phase"].to(I64)
            marker_length, is_begun = self._marker_at(Row(unread + here, stop.value - here), phase)
            waits = (marker_length < 0) & is_begun & ~is_last
            stop.value = select(waits, here, stop.value)
            with when(marker_length > 0):
                with when(phase.equals(Phase.REASONING)):
                    reply["awaits_cut_character"] = unread[here].equals(ord(MARK)).to(I64)
                reply["phase"] = phase + (phase < Phase.ANSWER).to(I64)
                place.value += marker_length
            with when((marker_length < 0) & ~waits):
                character = unread[here].to(I64)
                is_dropped = phase.equals(Phase.REASONING) | (
                    phase.differs(Phase.PLAIN)
                    & reply["has_answer"].equals(0)
                    & is_trimmed(self._tables, Trim.WHITE_SPACE, character)
                )
                starts_answer = phase.equals(Phase.START) & ~is_dropped  # it may still be the start of a frame
                reply["phase"] = select(starts_answer, Phase.ANSWER, phase)
                place.value += (~starts_answer).to(I64)
                with when(~is_dropped & ~starts_answer & character.differs(ord(MARK))):
                    reply["has_answer"] = 1
                    size.value += write_character(text + size.value, character)
        reply["length"] -= place.value
        with loop(reply["length"]) as index:
            unread[index] = unread[place.value + index]
        return size.value

    def _marker_at(self, text: Row, phase: Value) -> tuple[Value, Value]:
        """The length of the marker that starts the text, or NONE, and whether the text is the start of one."""
        length, begun = Variable(NONE), Variable(0)
        with loop(self._tables.count("markers")) as index:
            row = self._tables.row("markers", index)
            with when(phase.equals(row.start[0])):
                common = common_length(Row(row.start + 1, row.length - 1), text)
                length.value = select(common.equals(row.length - 1), common, length.value)
                begun.value += common.equals(text.length).to(I64)
        return length.value, begun.value > 0

    def _hold_decoded(self, character: Value) -> None:
        """A character that the end of the reasoning has cut off belongs to the reasoning."""
        character = select(character < 0, ord(CUT_CHARACTER), character)
        with when(self._reply["awaits_cut_character"].equals(0) | character.differs(ord(CUT_CHARACTER))):
            self._hold(character)
        self._reply["awaits_cut_character"] = 0

    def _hold(self, character: Value) -> None:
        self._unread[self._reply["length"]] = character
        self._reply["length"] += 1
