"""Splitting a reply into content, reasoning and tool calls, with the same result however its text is cut."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from bosal.events import ToolCall, ToolCallDelta
from bosal.text.chat.controls import MARK, Controls, any_of, unmarked
from bosal.text.chat.reasoning import BlockState, ReasoningBlock
from bosal.text.chat.tools import Tool, new_call_id
from bosal.text.chat.values import dump_json

if TYPE_CHECKING:
    from bosal.text.chat.syntaxes.base import Syntax

CUT_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Piece(NamedTuple):
    """The output that a token settles."""

    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCallDelta, ...] = ()


@dataclass(frozen=True, slots=True)
class ReplyShape:
    """What a reply may hold."""

    block: ReasoningBlock | None
    state: BlockState
    syntax: "Syntax | None"
    tools: Sequence[Tool]
    continues: bool = False  # the prompt holds the start of its content


class Markers:
    """Texts to look for in a stream."""

    def __init__(self, *texts: str) -> None:
        self._whole = re.compile(any_of(texts))
        self._begun = re.compile(f"(?:{any_of({text[:n] for text in texts for n in range(1, len(text))})})\\Z")

    def split(self, text: str, is_last: bool) -> tuple[str, str, str]:
        """What is surely before any marker, the first marker if there is one, and the rest."""
        if found := self._whole.search(text):
            return text[: found.start()], found[0], text[found.end() :]
        if not is_last and (begun := self._begun.search(text)):
            return text[: begun.start()], "", begun[0]
        return text, "", ""


class Section:
    """Collects output. White space at its start is dropped, and elsewhere it waits for the text that follows."""

    def __init__(self) -> None:
        self.is_blank = True
        self._space = self._settled = ""

    def add(self, text: str) -> None:
        if self.is_blank:
            text = text.lstrip()
        if solid := text.rstrip():
            self._settled += self._space + unmarked(solid)
            self._space = ""
            self.is_blank = False
        self._space += text[len(solid) :]

    def take(self, with_space: bool = False) -> str:
        settled, self._settled = self._settled, ""
        if with_space:
            settled, self._space = settled + self._space, ""
        return settled


class ReplyReader:
    """Reads one reply. Call `push` for each token, then `flush`; `tool_calls` holds the calls read so far.

    A call is given out once it is whole. One that is cut off or malformed is given out as content.
    """

    def __init__(self, controls: Controls, shape: ReplyShape) -> None:
        self.tool_calls: list[ToolCall] = []
        self._shape = shape
        block, syntax = shape.block, shape.syntax
        self._block_opening = controls.mark(block.opening) if block else ""
        self._call_opening = controls.mark(syntax.opening) if syntax else ""
        frames = [controls.mark(frame) for frame in block.around_content] if block else []
        self._block_end = Markers(*[controls.mark(block.closing)] if block else [])
        self._frame_or_call = Markers(*frames, self._call_opening) if syntax else Markers(*frames)
        self._call_end = Markers(*[controls.mark(syntax.closing or syntax.opening)] if syntax else [])

        markers = [block.opening, block.closing, *block.around_content] if block else []
        markers += [syntax.opening, syntax.closing, *syntax.inner_markers] if syntax else []
        self._control_texts = controls.within(" ".join(markers))

        self._content, self._reasoning = Section(), Section()
        self._content.is_blank = not shape.continues
        self._unread = ""
        self._call_text: list[str] = []
        self._deltas: list[ToolCallDelta] = []
        self._is_last = self._awaits_cut_character = False
        self._is_plain = not markers
        self._read: Callable[[], bool] = self._read_content
        if shape.state is not BlockState.CLOSED:
            self._read = self._read_reasoning if shape.state is BlockState.OPEN else self._read_start

    def push(self, token: int, text: str) -> Piece:
        """`text` is what the detokenizer gave for `token`: nothing for a control token."""
        if self._is_plain:
            return Piece(text)
        if text and self._awaits_cut_character:
            # The detokenizer sees no bytes in a control token, so a character that one cut off arrives only now.
            self._awaits_cut_character = False
            if text.startswith(CUT_CHARACTER):
                self._reasoning.add(CUT_CHARACTER)
                text = text[1:]
        return self._advance(text + self._control_texts.get(token, ""))

    def flush(self, text: str = "") -> Piece:
        """Ends the reply. `text` is what the detokenizer still held."""
        self._is_last = True
        return self._advance(text)

    def _advance(self, text: str) -> Piece:
        self._unread += text
        while self._read():
            pass
        deltas, self._deltas = tuple(self._deltas), []
        keeps_space = self._shape.syntax is None or (self._is_last and not self.tool_calls)
        return Piece(self._content.take(keeps_space), self._reasoning.take(), deltas)

    # Each state reads what it can, and says whether there is more to read.

    def _read_start(self) -> bool:
        text = self._unread.lstrip()
        if text.startswith(self._block_opening):
            self._unread, self._read = text.removeprefix(self._block_opening), self._read_reasoning
        elif self._is_last or not self._block_opening.startswith(text):
            self._read = self._read_content
        else:
            return False
        return True

    def _read_reasoning(self) -> bool:
        text, marker, self._unread = self._block_end.split(self._unread, self._is_last)
        self._reasoning.add(text)
        if marker:
            self._awaits_cut_character = marker.startswith(MARK)
            self._read = self._read_content
        return bool(marker)

    def _read_content(self) -> bool:
        syntax = self._shape.syntax
        text, marker, self._unread = self._frame_or_call.split(self._unread, self._is_last)
        self._content.add(text)
        if syntax and marker == self._call_opening:
            if syntax.fills_reply and not self._content.is_blank:
                self._content.add(marker)
            else:
                self._call_text, self._read = [marker], self._read_call
        return bool(marker)

    def _read_call(self) -> bool:
        text, marker, self._unread = self._call_end.split(self._unread, self._is_last)
        self._call_text.append(text)
        if not marker and not self._is_last:
            return False
        if self._take_calls("".join(self._call_text[1:])):
            if marker == self._call_opening:
                self._unread = marker + self._unread
        elif marker:  # it may stand inside an argument, so the call goes on
            self._call_text.append(marker)
            return True
        else:
            self._content.add("".join(self._call_text))
        self._read = self._read_content
        return True

    def _take_calls(self, text: str) -> bool:
        assert self._shape.syntax
        tools = {tool.name: tool for tool in self._shape.tools}
        try:
            calls = self._shape.syntax.parse(text.replace(MARK, ""), tools)
        except (ValueError, RecursionError):
            return False
        if not calls or any(name not in tools or not isinstance(arguments, dict) for name, arguments in calls):
            return False
        for name, arguments in calls:
            call = ToolCall(new_call_id(), name, arguments)
            arguments_text = dump_json(arguments)
            self._deltas.append(ToolCallDelta(len(self.tool_calls), arguments_text, call.id, name))
            self.tool_calls.append(call)
        return True
