"""BPE over characters, with ▁ for a space and byte tokens for the rest (GGUF's "llama" and "gemma4").

The tokenizers library does not fit these. Its BPE has no scores, so ties would not go to the leftmost pair, and for
262,144 tokens it builds more than 300 MB of tables. Here the table from text to id is nearly all there is.
"""

import heapq
import re
from abc import ABC, abstractmethod

import numpy as np

from bosal.errors import InvalidRequest
from bosal.files.metadata import Metadata
from bosal.text.vocabulary import Habits, Kind, Vocabulary, damaged

SPACE = "▁"
BYTE_TOKEN = "<0x{:02X}>"


class CharacterLevel(ABC):
    def __init__(self, vocabulary: Vocabulary, within: str | None) -> None:
        self._ids = ids = vocabulary.ids(within)
        self._control = vocabulary.of_kind(Kind.CONTROL, Kind.UNKNOWN)
        # No merge crosses the start of a run of spaces unless a token does, so the words between merge on their own.
        spanning = [text for text in ids if SPACE in text.lstrip(SPACE)]
        joined = {SPACE, *(before[-1] for text in spanning for before in text.split(SPACE)[:-1] if before)}
        self._word_start = re.compile(f"(?={SPACE})(?<![{re.escape(''.join(joined))}])")

    @abstractmethod
    def _rank(self, left: str, right: str) -> float | None:
        """The pair with the lowest rank merges first; a pair with none never merges."""

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        seen: dict[str, list[int]] = {}
        for word in self._word_start.split(text.replace(" ", SPACE)):
            if word not in seen:
                seen[word] = [token for piece in self._merge(word) for token in self.spell(piece)]
            tokens += seen[word]
        return tokens

    @staticmethod
    def unescape(text: str) -> bytes:
        return text.replace(SPACE, " ").encode()

    def _merge(self, word: str) -> list[str]:
        pieces = list(word)  # each at the position of its first character, with "" at the others
        previous = list(range(-1, len(word)))
        pairs: list[tuple[float, int, int]] = []  # rank, start, end

        def offer(left: int, right: int) -> None:
            if left >= 0 and right < len(word) and (rank := self._rank(pieces[left], pieces[right])) is not None:
                heapq.heappush(pairs, (rank, left, right + len(pieces[right])))

        for position in range(1, len(word)):
            offer(position - 1, position)
        while pairs:
            _, start, end = heapq.heappop(pairs)
            middle = start + len(pieces[start])
            if start < middle < end and middle + len(pieces[middle]) == end:  # else a side has merged since
                pieces[start], pieces[middle] = word[start:end], ""
                previous[end] = start
                offer(previous[start], start)
                offer(start, end)
        return [piece for piece in pieces if piece]

    def spell(self, piece: str) -> list[int]:
        if piece in self._ids and piece not in self._control:
            return [self._ids[piece]]
        if piece in self._control and len(piece) > 1:  # plain text must never yield a control token
            return [token for character in piece for token in self.spell(character)]
        try:
            return [self._ids[BYTE_TOKEN.format(byte)] for byte in piece.encode()]
        except KeyError:
            raise InvalidRequest(f"The model has no tokens that spell {piece!r}. Remove it from the text.") from None


def _spelt(text: str | None) -> str | None:
    """With the tokens of its bytes."""
    if text is None:
        return None
    text = text.replace(" ", SPACE)
    return text + "".join(map(BYTE_TOKEN.format, set(text.encode())))


class SentencePiece(CharacterLevel):
    """The pair that makes the token with the highest score merges first."""

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, only: str | None) -> None:
        super().__init__(vocabulary, _spelt(only))
        self._ranks = -vocabulary.per_token("scores", default=0).astype(np.float64)
        if np.isnan(self._ranks).any():
            raise damaged("a token's score is not a number")

    @staticmethod
    def habits(metadata: Metadata) -> Habits:
        return Habits(add_bos=True, space_prefix=metadata.flag("tokenizer.ggml.add_space_prefix", True))

    def _rank(self, left: str, right: str) -> float | None:
        token = self._ids.get(left + right)
        return None if token is None else self._ranks.item(token)


class Gemma4(CharacterLevel):
    """Merges are listed in order, and a run of newlines stands apart."""

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, only: str | None) -> None:
        super().__init__(vocabulary, within := _spelt(only))
        merges = vocabulary.merges(within)
        for merge in merges:
            if " " not in merge or merge.replace(" ", "", 1) not in self._ids:
                raise damaged(f"the merge {merge!r} does not make a token")
        self._ranks = dict(zip(reversed(merges), reversed(range(len(merges))), strict=True))  # a first rank stays

    @staticmethod
    def habits(metadata: Metadata) -> Habits:
        return Habits(add_bos=True)

    def _rank(self, left: str, right: str) -> float | None:
        return self._ranks.get(f"{left} {right}")

    def _merge(self, word: str) -> list[str]:
        pieces: list[str] = []
        for run in re.findall(r"\n+|[^\n]+", word):
            pieces += [run] if run[0] == "\n" and run in self._ids else super()._merge(run)
        return pieces
