"""Byte-level BPE (GGUF's "gpt2"), run by the tokenizers library."""

import logging
import re
from functools import cache

import tokenizers
from pydantic_core import to_json
from tokenizers.pre_tokenizers import Sequence, Split

from bosal.errors import InvalidRequest
from bosal.files.metadata import Metadata
from bosal.text.pre_tokenizers import PreTokenizer, find_pre_tokenizer
from bosal.text.vocabulary import Habits, Kind, Vocabulary, damaged

# Tokens spell each byte as one visible character: itself where Latin-1 prints it, else the next from U+0100 on.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
ALPHABET = [chr(0x100 + _INVISIBLE.index(byte) if byte in _INVISIBLE else byte) for byte in range(256)]
IN_ALPHABET = re.compile(f"[{re.escape(''.join(ALPHABET))}]*").fullmatch
_TO_ESCAPED_BYTES = str.maketrans("".join(ALPHABET), bytes(range(256)).decode("ascii", "surrogateescape"))


class ByteLevel:
    def __init__(self, metadata: Metadata, vocabulary: Vocabulary, only: str | None) -> None:
        self.rule = rule = _rule(metadata)
        within = None if only is None else only.encode().decode("latin-1").translate(ALPHABET)
        ids, merges = vocabulary.ids(within), vocabulary.merges(within)

        # A byte without a token is left out, as in training. A stand-in keeps its neighbours from merging across it.
        missing = [character for character in ALPHABET if character not in ids]
        stand_ins = {character: vocabulary.size + index for index, character in enumerate(missing)}
        self._missing_bytes = {token: ALPHABET.index(character) for character, token in stand_ins.items()}
        self.replacements: dict[int, list[int]] = {token: [] for token in stand_ins.values()}
        # Merges can build a control token, which plain text must never yield.
        for text, token in vocabulary.of_kind(Kind.CONTROL, Kind.UNKNOWN).items():
            self.replacements[token] = [ids[character] for character in text if character in ids]

        # The library would take a token that is not spelt in the alphabet for the one that has the same bytes.
        spelt = {text: token for text, token in ids.items() if IN_ALPHABET(text)}
        try:
            builder = tokenizers.Tokenizer.from_str(as_json(spelt | stand_ins, merges, rule.whole_words))
            builder.pre_tokenizer = Sequence([Split(tokenizers.Regex(pattern)) for pattern in rule.patterns])
            self._compiled = builder.compile()
        except BaseException as error:  # a panic in the library is no Exception, and its class cannot be imported
            if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
                raise
            raise damaged(f"its merges do not fit its tokens ({error})") from error

    @staticmethod
    def habits(metadata: Metadata) -> Habits:
        if not metadata.string("tokenizer.ggml.pre", ""):
            logging.getLogger(__name__).warning(
                "The model names no pre-tokenizer, so the default one is used, which may lower its quality. "
                "Convert the model again."
            )
        return Habits(add_bos=_rule(metadata).add_bos)

    def encode(self, text: str) -> list[int]:
        try:
            tokens = self._compiled.encode(text).ids
        except ValueError as error:
            raise InvalidRequest(f"The text cannot be cut into words ({error}). Shorten its longest run.") from error
        if self.replacements.keys().isdisjoint(tokens):
            return tokens
        for token in self._missing_bytes.keys() & tokens:
            _warn_once_of_missing(self._missing_bytes[token])
        return [part for token in tokens for part in self.replacements.get(token, (token,))]

    @staticmethod
    def unescape(text: str) -> bytes:
        return text.translate(_TO_ESCAPED_BYTES).encode("utf-8", "surrogateescape")


def _rule(metadata: Metadata) -> PreTokenizer:
    return find_pre_tokenizer(metadata.string("tokenizer.ggml.pre", "") or "default")


@cache
def _warn_once_of_missing(byte: int) -> None:
    logging.getLogger(__name__).warning("The model has no token for the byte 0x%02X, so it is left out of texts.", byte)


def as_json(ids: dict[str, int], merges: list[str], whole_words: bool) -> str:
    """The library loads JSON in less time and memory than Python objects. A repeated merge keeps its first rank."""
    model = {"type": "BPE", "byte_level": True, "ignore_merges": whole_words, "vocab": ids}
    return to_json({"version": "2.0", "model": model | {"merges": list(dict.fromkeys(merges))}}).decode()
