"""A chat template, reduced to the fixed piece before each text and to how it trims that text."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import cycle

from bosal.errors import InvalidModel, InvalidRequest
from bosal.export.text.tables import FIRST_TOKEN, Sections, Trim
from bosal.text.chat import ChatFormat
from bosal.text.chat.messages import Message
from bosal.text.tokenizer import Tokenizer


class Slot(IntEnum):
    """Where a text stands in a prompt. An END has no text: it is the place of the reply."""

    ONLY_QUESTION = 0
    ONLY_END = 1
    FIRST_QUESTION = 2
    FIRST_REPLY = 3
    QUESTION = 4
    REPLY = 5
    LAST_QUESTION = 6
    END = 7


TRIMMED = {
    Trim.NOTHING: "",
    Trim.NEWLINES: "\n",
    Trim.WHITE_SPACE: "".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1)))),
}


def irreducible(reason: str) -> InvalidModel:
    return InvalidModel(
        f"The model's chat template cannot be reduced to fixed pieces around each turn: {reason}. "
        "Export another model, or run this one from Python."
    )


def conversation(system: str | None, texts: Sequence[str]) -> list[Message]:
    """The user and the model take turns."""
    messages = [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), texts)]
    return messages if system is None else [{"role": "system", "content": system}, *messages]


class Turns:
    """Learns by rendering labels. While it does, a prompt is a str: a character for each of the pieces' symbols."""

    def __init__(self, chat: ChatFormat, tokenizer: Tokenizer, system: str | None) -> None:
        self._chat, self._tokenizer, self._system = chat, tokenizer, system

    def sections(self) -> Sections:
        pieces, empty_pieces, trims = zip(*self._slots(1), *self._slots(5), strict=True)
        return {
            "pieces": [list(map(ord, piece)) for piece in pieces],
            "empty_pieces": [list(map(ord, piece)) for piece in empty_pieces],
            "trims": trims,
            "spaces": [list(map(ord, TRIMMED[trim])) for trim in Trim],
        }

    def unsettled_tokens(self) -> int:
        """The most of a few cases, since a reply's first characters may join the prompt's last."""

        def tokens(*texts: str) -> list[int]:
            return self._tokenizer.encode_parts(self._chat.outline(conversation(self._system, texts))[0])

        prompt, later = tokens("Why?"), [tokens("Why?", reply, "So?") for reply in ("The", "\n1")]
        kept = next(size for size in range(len(prompt), -1, -1) if all(each[:size] == prompt[:size] for each in later))
        return len(prompt) - kept

    def _slots(self, count: int) -> list[tuple[str, str, tuple[Trim, Trim]]]:
        """For each text of a conversation of this many, and for its end."""
        labels = [f"0bosal{index}text" for index in range(count)]
        whole = rest = self._render(labels)
        if self._render(labels) != whole:
            raise irreducible("it writes the same messages differently each time")
        slots = []
        for index, label in enumerate(labels):
            before = whole.removesuffix(rest)
            piece, found, rest = rest.partition(label)
            if not found or whole.count(label) > 1:
                raise irreducible("it does not write each message once, in order")

            earlier, later = labels[:index], labels[index + 1 :]
            start = max(trim for trim in Trim if self._render([*earlier, TRIMMED[trim] + label, *later]) == whole)
            end = max(trim for trim in Trim if self._render([*earlier, label + TRIMMED[trim], *later]) == whole)
            empty_piece = piece
            with suppress(InvalidRequest):  # where Python refuses an empty text, an export writes the usual piece
                empty_piece = self._render([*earlier, "", *later]).removeprefix(before).removesuffix(rest)
            slots.append((piece, empty_piece, (start, end)))
        return [*slots, (rest, rest, (Trim.NOTHING, Trim.NOTHING))]

    def _render(self, texts: list[str]) -> str:
        parts, bos = self._chat.outline(conversation(self._system, texts))[0], self._tokenizer.bos
        if bos is not None and self._tokenizer.add_bos and parts[:1] != [bos]:
            parts.insert(0, bos)
        return "".join(
            part.encode().decode("latin-1") if isinstance(part, str) else chr(FIRST_TOKEN + part) for part in parts
        )
