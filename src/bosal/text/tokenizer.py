"""Text to token ids and back, from the vocabulary in a model's metadata."""

import re
from collections.abc import Iterable
from itertools import groupby

from bosal.errors import InvalidModel, InvalidRequest
from bosal.files.metadata import NO_VOCABULARY, Metadata
from bosal.text.byte_level import ByteLevel
from bosal.text.sentencepiece import Gemma4, SentencePiece
from bosal.text.vocabulary import Kind, Vocabulary, damaged


class IdsOnly:
    """For a file without a vocabulary."""

    add_bos = space_prefix = False

    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, ids: dict[str, int]) -> None:
        pass

    def encode(self, text: str) -> list[int]:
        raise InvalidRequest("The model's file has no vocabulary, so it cannot read text. Give token ids instead.")

    @staticmethod
    def unescape(text: str) -> bytes:
        return b""


ENCODERS: dict[str, type[ByteLevel | SentencePiece | Gemma4 | IdsOnly]] = {
    "gpt2": ByteLevel,
    "llama": SentencePiece,
    "gemma4": Gemma4,
    **dict.fromkeys(NO_VOCABULARY, IdsOnly),
}


class Tokenizer:
    """Never changes once built, so threads may share it."""

    def __init__(self, metadata: Metadata) -> None:
        model = metadata.string("tokenizer.ggml.model")
        if model not in ENCODERS:
            raise InvalidModel(
                f"The model's tokenizer {model!r} is not supported. Use a model with one of: {', '.join(ENCODERS)}."
            )
        self._vocabulary = vocabulary = Vocabulary(metadata)
        ids = vocabulary.ids()
        self.size = vocabulary.size
        self.bos = vocabulary.named("bos", 1 if model == "llama" else None)
        self.eos = vocabulary.named("eos", 2 if model == "llama" else None)
        self.end_tokens = vocabulary.find_ends(ids, self.eos)
        vocabulary.mark_controls(ids, self.end_tokens)
        self.control_tokens = vocabulary.of_kind(Kind.CONTROL, Kind.UNKNOWN)

        self.encoder = ENCODERS[model](metadata, vocabulary, ids)
        self.space_prefix = self.encoder.space_prefix  # whether encoding puts a space before the text
        usually_adds_bos = self.encoder.add_bos and self.bos is not None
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
                return self.encoder.unescape(text)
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
        tokens: list[int] = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            for piece in _cut("".join(map(str, run)), literals) if is_text else run:
                if not isinstance(piece, str):
                    self._check(piece)
                    tokens.append(piece)
                elif text := piece.lstrip(" \t\n\v\f\r") if tokens and tokens[-1] in self.stripping else piece:
                    tokens += self.encoder.encode(" " + text if self.space_prefix else text)
        return tokens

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
