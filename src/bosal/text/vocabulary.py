"""The tokens of a model file, checked: their texts, their kinds, and which of them end a reply."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bosal.errors import InvalidModel
from bosal.files.metadata import Metadata
from bosal.files.strings import Strings


class Kind(IntEnum):
    """GGUF's token types."""

    UNDEFINED = 0
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Habits(NamedTuple):
    """Of a kind of tokenizer."""

    add_bos: bool = False  # for files that do not say
    space_prefix: bool = False  # encoding puts a space before the text


# Many files name one EOS although their model ends a turn with another token, so these are also known by their text.
END_TEXTS = (
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end_of_text|>", "<EOT>", "</s>"),  # Llama, Granite, Mistral
    *("<|im_end|>", "<|endoftext|>", "<|end|>"),  # ChatML, Phi
    *("<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>"),  # Gemma
    *("<|return|>", "<|call|>"),  # gpt-oss
    *("<｜end▁of▁sentence｜>", "<end_of_utterance>"),  # DeepSeek, SmolVLM
    *(
        "<|fim_pad|>",
        "<fim_pad>",
        "<PAD>",
        "<|repo_name|>",
        "<reponame>",
        "<|file_sep|>",
    ),  # code models: the file is over
)
# Fill-in-the-middle markers, which many files fail to mark as control tokens.
INFILL_TEXTS = (
    *("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    *("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", "▁<PRE>", "▁<SUF>", "▁<MID>"),
)


def damaged(fault: str) -> InvalidModel:
    return InvalidModel(f"The model's vocabulary is damaged: {fault}. Download or convert the model again.")


class Vocabulary:
    def __init__(self, metadata: Metadata) -> None:
        self.texts = metadata.tokens()
        self.size = len(self.texts)
        if not self.size:
            raise damaged("it has no tokens")
        self._metadata = metadata
        kinds = self.per_token("token_type", default=Kind.NORMAL)
        if not np.isin(kinds, list(Kind)).all():
            raise damaged(f"a token's type is not one of 0 to {max(Kind)}")
        self.kinds = bytearray(kinds.astype(np.uint8))
        self._known = self.ids(within="".join(END_TEXTS + INFILL_TEXTS))
        for text in self.of_kind(Kind.BYTE):
            if not re.fullmatch(r"<0x[0-9A-Fa-f]{2}>", text):
                raise damaged(f"the byte token {text!r} is not of the form <0x41>")

    def ids(self, within: str | None = None) -> dict[str, int]:
        """A new table from text to id: of the tokens that are part of a text, or else of all, which takes megabytes."""
        if within is None:
            tokens: Sequence[int] = range(self.size)
            texts = list(self.texts)
        else:
            found = self.texts.within(within)
            tokens, texts = [token for token, _ in found], [text for _, text in found]
        ids = dict(zip(texts, tokens, strict=True))
        ids.pop("", None)  # no input spells a token without text, so there may be several
        if len(ids) < len(texts):
            for token, text in zip(tokens, texts, strict=True):
                if text and ids[text] != token:
                    raise damaged(f"the tokens {token} and {ids[text]} are both {text!r}")
        return ids

    def merges(self, within: str | None = None) -> list[str]:
        """In order of rank: those that make a part of a text, or else all."""
        return list(self._merges) if within is None else [merge for _, merge in self._merges.within(within)]

    @cached_property
    def _merges(self) -> Strings:
        return self._metadata.strings("tokenizer.ggml.merges")

    def per_token(self, name: str, default: int) -> np.ndarray:
        values = self._metadata.array(f"tokenizer.ggml.{name}", np.full(self.size, default))
        if values.shape != (self.size,):
            raise damaged(f"it has {self.size} tokens, but tokenizer.ggml.{name} has {values.size} values")
        return values

    def of_kind(self, *kinds: Kind) -> dict[str, int]:
        tokens = np.flatnonzero(np.isin(np.frombuffer(self.kinds, np.uint8), kinds)).tolist()
        return {text: token for token in tokens if (text := self.texts[token])}

    def named(self, name: str, default: int | None = None) -> int | None:
        """The token that the metadata gives a role, such as "bos"."""
        key = f"tokenizer.ggml.{name}_token_id"
        token = self._metadata.integer(key) if key in self._metadata else default
        if token is not None and not 0 <= token < self.size:
            raise damaged(f"{key} is {token}, but it has only {self.size} tokens")
        return token

    def mark_controls(self, ends: frozenset[int]) -> None:
        """Makes control tokens of those that steer a reply, however the file marks them, so that no text spells one."""
        known = [self._known[text] for text in INFILL_TEXTS if text in self._known]
        known += [token for token in ends if self.texts[token] in END_TEXTS or self.kinds[token] == Kind.USER_DEFINED]
        for token in known:
            self.kinds[token] = Kind.CONTROL

    def find_ends(self, eos: int | None) -> frozenset[int]:
        known = {text: self._known[text] for text in END_TEXTS if text in self._known}
        if "<eos>" in known:  # Gemma's </s> is the HTML tag
            known.pop("</s>", None)
        ends = {token for token in (eos, self.named("eot"), self.named("eom"), *known.values()) if token is not None}
        if {"<|return|>", "<|call|>", "<|end|>"} <= known.keys():  # gpt-oss's <|end|> closes one message of a reply
            ends.remove(known["<|end|>"])
        return frozenset(ends)
