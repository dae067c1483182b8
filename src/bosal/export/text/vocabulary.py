"""The tokenizer's tables. The three kinds of vocabulary differ only in these, so one encoder serves them all."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bosal.errors import InvalidModel, InvalidRequest
from bosal.export.text.patterns import pattern_sections
from bosal.export.text.tables import ANY_SPLIT, ENDS_REPLY, IS_MARKER, NONE, STRIPS_AFTER, Sections
from bosal.files.metadata import Metadata
from bosal.text.byte_level import ALPHABET, IN_ALPHABET, ByteLevel
from bosal.text.sentencepiece import SPACE, CharacterLevel, Gemma4
from bosal.text.tokenizer import Tokenizer
from bosal.text.vocabulary import Vocabulary

MOST_TOKEN_BYTES = 1024


@dataclass(frozen=True)
class Rules:
    """Words are written as the vocabulary writes them."""

    tokens: dict[str, list[int]]
    merges: Mapping[str, list[int]]
    whole: set[str]
    patterns: tuple[str, ...]


def encoder_sections(metadata: Metadata, tokenizer: Tokenizer) -> tuple[Sections, dict[str, int]]:
    """The sections and the settings."""
    vocabulary, encoder = Vocabulary(metadata), tokenizer.encoder
    ids = vocabulary.ids()
    if isinstance(encoder, ByteLevel):
        rules = _byte_rules(vocabulary, encoder, ids)
    elif isinstance(encoder, CharacterLevel):
        rules = _character_rules(vocabulary, encoder, ids)
    else:
        raise InvalidModel("The model's file has no vocabulary, and an export reads and writes text. Use another file.")
    words = sorted((encoder.unescape(word), word) for word in rules.tokens)
    patterns, class_count = pattern_sections(rules.patterns)
    sections: Sections = {
        "words": [data for data, _ in words],
        "word_tokens": [rules.tokens[word] for _, word in words],
        "word_merges": [rules.merges.get(word, ()) for _, word in words],
        "whole_words": [[word in rules.whole for _, word in words]],
        "byte_tokens": [[ids.get(f"<0x{byte:02X}>", NONE) for byte in range(256)]],
        **_literal_sections(tokenizer.plain_literals),
        **patterns,
    }
    by_character = isinstance(encoder, CharacterLevel)
    return sections, {"by_character": by_character, "space_prefix": tokenizer.space_prefix, "class_count": class_count}


def token_sections(tokenizer: Tokenizer, markers: set[int]) -> Sections:
    """`markers` are the control tokens whose text the reader of a reply needs."""
    texts = [tokenizer.token_bytes(token, special=token in markers) for token in range(tokenizer.size)]
    if (longest := max(map(len, texts))) > MOST_TOKEN_BYTES:
        raise InvalidModel(
            f"The model has a token of {longest} bytes, and an export takes at most {MOST_TOKEN_BYTES}. "
            "Export another model."
        )
    flags = np.zeros(tokenizer.size, np.uint8)
    for flag, tokens in (ENDS_REPLY, tokenizer.end_tokens), (STRIPS_AFTER, tokenizer.stripping), (IS_MARKER, markers):
        flags[list(tokens)] |= flag
    return {"token_bytes": texts, "token_flags": [flags.tobytes()]}


def _byte_rules(vocabulary: Vocabulary, encoder: ByteLevel, ids: dict[str, int]) -> Rules:
    tokens: dict[str, list[int]] = {character: [] for character in ALPHABET}  # a byte without a token is left out
    tokens |= {word: encoder.replacements.get(token, [token]) for word, token in ids.items() if IN_ALPHABET(word)}
    whole = set(tokens) if encoder.rule.whole_words else set()
    return Rules(tokens, _listed_merges(vocabulary, encoder), whole, encoder.rule.patterns)


def _character_rules(vocabulary: Vocabulary, encoder: CharacterLevel, ids: dict[str, int]) -> Rules:
    def spelt(word: str) -> list[int]:
        try:
            return encoder.spell(word)
        except InvalidRequest:
            return [NONE]

    # In the tables a space stands for SPACE. No text reaches a word that has a space of its own.
    tokens = {word: spelt(word) for word in (*ids, SPACE) if " " not in word}
    if isinstance(encoder, Gemma4):
        newlines = {word for word in ids if not word.strip("\n")}
        return Rules(tokens, _listed_merges(vocabulary, encoder), newlines, (r"\n+",))
    ranks = np.unique(-vocabulary.per_token("scores", default=0), return_inverse=True)[1].tolist()
    return Rules(tokens, {word: [ANY_SPLIT, ranks[token]] for word, token in ids.items()}, set(), ())


def _listed_merges(vocabulary: Vocabulary, encoder: ByteLevel | Gemma4) -> Mapping[str, list[int]]:
    merges: dict[str, list[int]] = defaultdict(list)
    for rank, merge in enumerate(dict.fromkeys(vocabulary.merges())):
        left, _, right = merge.partition(" ")
        merges[left + right] += len(encoder.unescape(left)), rank
    return merges


def _literal_sections(by_rank: list[tuple[str, int]]) -> Sections:
    literals = sorted((text.encode(), token, rank) for rank, (text, token) in enumerate(by_rank))
    places = {data: place for place, (data, _, _) in enumerate(literals)}

    def shorter(data: bytes) -> int:
        return next((places[data[:size]] for size in reversed(range(len(data))) if data[:size] in places), NONE)

    return {"literals": list(places), "literal_links": [(token, rank, shorter(data)) for data, token, rank in literals]}
