"""Text to token ids and back, from the vocabulary in a model's metadata."""

import re
import threading
from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby

from bosal.errors import InvalidModel, InvalidRequest
from bosal.files.metadata import NO_VOCABULARY, Metadata
from bosal.text.byte_level import ByteLevel
from bosal.text.sentencepiece import Gemma4, SentencePiece
from bosal.text.vocabulary import Habits, Kind, Vocabulary, damaged


class IdsOnly:
    """For a file without a vocabulary."""

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, only: str | None) -> None:
        pass

    @staticmethod
    def habits(metadata: Metadata) -> Habits:
        return Habits()

    def encode(self, text: str) -> list[int]:
        raise InvalidRequest("The model's file has no vocabulary, so it cannot read text. Give token ids instead.")

    @staticmethod
    def unescape(text: str) -> bytes:
        return b""


# An encoder is built for the parts of the text `only`, or else for any text.
Encoder = ByteLevel | SentencePiece | Gemma4 | IdsOnly
ENCODERS: dict[str, type[Encoder]] = {
    "gpt2": ByteLevel,
    "llama": SentencePiece,
    "gemma4": Gemma4,
    **dict.fromkeys(NO_VOCABULARY, IdsOnly),
}
WHITESPACE = " \t\n\v\f\r"
# In the time that the tables of this many tokens take to build, a character's own can be picked out of them.
TOKENS_PER_CHARACTER = 8
CHARACTERS_PER_CALL = 1000  # what picking costs for the shortest text


class Tokenizer:
    """Threads may share it. The first short texts are encoded with tables of just the tokens that occur in them, which
    give the same ids, so that a short run never pays for the tables of the whole vocabulary."""

    def __init__(self, metadata: Metadata) -> None:
        model = metadata.string("tokenizer.ggml.model")
        if model not in ENCODERS:
            raise InvalidModel(
                f"The model's tokenizer {model!r} is not supported. Use a model with one of: {', '.join(ENCODERS)}."
            )
        self._vocabulary = vocabulary = Vocabulary(metadata)
        self.size = vocabulary.size
        self.bos = vocabulary.named("bos", 1 if model == "llama" else None)
        self.eos = vocabulary.named("eos", 2 if model == "llama" else None)
        self.end_tokens = vocabulary.find_ends(self.eos)
        vocabulary.mark_controls(self.end_tokens)
        self.control_tokens = vocabulary.of_kind(Kind.CONTROL, Kind.UNKNOWN)

        self._build: Callable[[str | None], Encoder] = partial(ENCODERS[model], metadata, vocabulary)
        self._unescape = ENCODERS[model].unescape
        self._whole: Encoder | None = None
        self._building = threading.Lock()
        self._characters_left = self.size // TOKENS_PER_CHARACTER

        habits = ENCODERS[model].habits(metadata)
        self.space_prefix = habits.space_prefix
        usually_adds_bos = habits.add_bos and self.bos is not None
        # Some Gemma 4 files deny the BOS that their model needs.
        self.add_bos = model == "gemma4" or metadata.flag("tokenizer.ggml.add_bos_token", usually_adds_bos)
        if self.add_bos and self.bos is None:
            raise damaged("prompts must begin with a BOS token, but it names none")

        user_defined = vocabulary.of_kind(Kind.USER_DEFINED)
        self.plain_literals = _longest_first(user_defined)
        self._special_literals = _longest_first(user_defined | self.control_tokens)
        # GGUF does not record which tokens swallow the whitespace after them, so Phi-3's are known by its name.
        is_phi3 = "phi3" in metadata.string("general.name", "").lower().replace("phi-3", "phi3")
        self.stripping = {
            token for text, token in self._special_literals if is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>")
        }

    @property
    def encoder(self) -> Encoder:
        """That of the whole vocabulary."""
        return self._whole or self.prepare()

    def prepare(self) -> Encoder:
        """Builds the whole vocabulary's tables, once. That checks every token and merge."""
        with self._building:
            self._whole = self._whole or self._build(None)
            return self._whole

    def encode(self, text: str, special: bool = False) -> list[int]:
        """Adds no BOS. The text of a control token is plain text unless `special` is set."""
        return self._encode([text], self._special_literals if special else self.plain_literals)

    def encode_parts(self, parts: Iterable[str | int]) -> list[int]:
        """A str is plain text, which never yields a control token, and an int is a token id."""
        return self._encode(parts, self.plain_literals)

    def decode(self, tokens: Iterable[int], special: bool = False) -> str:
        """Control tokens are left out unless `special` is set. Bytes that are not UTF-8 become U+FFFD."""
        text = b"".join(self.token_bytes(token, special) for token in tokens).decode(errors="replace")
        return text.removeprefix(" ") if self.space_prefix else text

    def token_bytes(self, token: int, special: bool = True) -> bytes:
        """What a token adds to the middle of a text. A control token adds its name, or nothing without `special`."""
        self._check(token)
        text = self._vocabulary.texts[token]
        match self._vocabulary.kinds[token]:
            case Kind.NORMAL:
                return self._unescape(text)
            case Kind.BYTE:
                return bytes.fromhex(text[3:5])
            case Kind.USER_DEFINED:
                return text.encode()
            case Kind.CONTROL | Kind.UNKNOWN if special:
                return text.encode()
        return b""

    def search(self, substring: str) -> list[int]:
        """The ids, in order, of the tokens whose text contains `substring`."""
        wanted = _utf8(substring)
        return [token for token in range(self.size) if wanted in self.token_bytes(token)]

    def _encode(self, parts: Iterable[str | int], literals: list[tuple[str, int]]) -> list[int]:
        pieces = [
            piece
            for is_text, run in groupby(parts, lambda part: isinstance(part, str))
            for piece in (_cut("".join(map(str, run)), literals) if is_text else run)
        ]
        tokens: list[int] = []
        encoder = self._whole
        for piece in pieces:
            if not isinstance(piece, str):
                self._check(piece)
                tokens.append(piece)
            elif text := piece.lstrip(WHITESPACE) if tokens and tokens[-1] in self.stripping else piece:
                encoder = encoder or self._encoder_for([piece for piece in pieces if isinstance(piece, str)])
                tokens += encoder.encode(" " + text if self.space_prefix else text)
        return tokens

    def _encoder_for(self, texts: list[str]) -> Encoder:
        stripped = [text.lstrip(WHITESPACE) for text in texts if self.stripping]
        only = " ".join(["", *texts, *stripped])  # any of them may get a space before it
        self._characters_left -= CHARACTERS_PER_CALL + len(only)
        # A token that is not UTF-8 reads as U+FFFD, which its bytes do not show.
        return self.encoder if self._characters_left < 0 or "\ufffd" in only else self._build(only)

    def _check(self, token: int) -> None:
        if not 0 <= token < self.size:
            raise InvalidRequest(f"The token id {token} is out of range. Use ids from 0 to {self.size - 1}.")


def _longest_first(tokens: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(tokens.items(), key=lambda item: -len(item[0].encode()))


def _cut(text: str, literals: list[tuple[str, int]]) -> list[str | int]:
    """Replaces each literal with its token. Where two overlap, the earlier in `literals` wins."""
    _utf8(text)  # so the text has no surrogates, and two of them can stand for each literal found
    marks: dict[str, int] = {}
    for literal, token in literals:
        if literal in text:
            mark = "".join(chr(0xD800 + digit) for digit in divmod(len(marks), 0x800))
            marks[mark] = token
            text = text.replace(literal, mark)
    return [marks.get(piece, piece) for piece in re.split(r"([\ud800-\udfff]{2})", text)]


def _utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(
            f"The text holds the lone surrogate U+{ord(text[error.start]):04X}, which is not a character. "
            "Send valid Unicode."
        ) from None
