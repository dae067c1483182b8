import random

import pytest

from bosal.errors import InvalidModel
from bosal.export.text import kernels
from bosal.text.chat.reasoning import BLOCKS
from tests.export.text.kit import PLAIN_TEMPLATE, Exported
from tests.text.vocabularies import CONTROL, EVERY_MODEL, NORMAL, USER_DEFINED, byte_level, sentencepiece, spelt, token

MARKERS = ["<think>", "</think>", "<|channel|>", "<|message|>", "<|start|>", "<|end|>", "<|channel>", "<channel|>"]
EDGE_BYTES = b" a\x00\x80\x8f\x90\x9f\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5\xff"


@pytest.mark.parametrize("vocabulary", EVERY_MODEL)
def test_each_token_gives_what_pythons_detokenizer_gives(vocabulary):
    exported, rng = Exported(vocabulary()), random.Random(0)
    tokenizer = exported.tokenizer
    pool = [each for each in range(tokenizer.size) if tokenizer.token_bytes(each)[0] in EDGE_BYTES + b"<"]
    for _ in range(500):
        tokens = rng.choices(pool, k=rng.randrange(10))
        pieces, expected = exported.pieces(tokens), exported.python_pieces(tokens)
        assert "".join(pieces) == "".join(expected), tokens
        if b"\xed" not in map(tokenizer.token_bytes, tokens):  # Python reports a surrogate's bytes one token later
            assert pieces == expected, tokens


def test_characters_come_out_whole():
    assert Exported(byte_level()).pieces("é🦉龘".encode()[:-1]) == ["", "é", "", "", "", "🦉", "", "", "\ufffd"]


def test_sentencepieces_first_space_is_dropped():
    source = sentencepiece()
    assert Exported(source).pieces([1, token(source, "▁ab"), token(source, "▁ab")]) == ["", "ab", " ab", ""]


@pytest.mark.parametrize("kind", [CONTROL, USER_DEFINED])
@pytest.mark.parametrize("is_opened", [False, True])
@pytest.mark.parametrize("sign", BLOCKS)
def test_the_answer_is_pythons_whatever_surrounds_it(sign, is_opened, kind):
    block, rng = BLOCKS[sign], random.Random(0)
    template = f"{{# {sign} #}}{PLAIN_TEMPLATE}{block.opening * is_opened}"
    exported = Exported(byte_level(extra=dict.fromkeys(MARKERS, kind)), template)
    texts = [block.opening, block.closing, *block.around_content, block.opening[:-2], " ", "\u3000\n", "ab", "<"]
    parts = [*(exported.tokenizer.encode(text, special=True) for text in texts), [0xC3], [0xA9]]
    for _ in range(100):
        tokens = [each for part in rng.choices(parts, k=rng.randrange(8)) for each in part]
        assert "".join(exported.pieces(tokens)) == "".join(exported.python_pieces(tokens)), tokens


def test_reasoning_is_left_out():
    exported = Exported(byte_level(), "{# <think> #}" + PLAIN_TEMPLATE)
    assert "".join(exported.pieces(exported.tokenizer.encode("<think>Hm.</think>\n\nYes. "))) == "Yes. "


def test_every_end_token_ends_a_reply_and_no_other_number_does():
    source = byte_level(extra={"<|eot_id|>": NORMAL})
    native = Exported(source).native
    ends = [each for each in range(-2, 300) if native.call(kernels.ends_reply, token=each)]
    assert ends == [token(source, "<|im_end|>"), token(source, "<|eot_id|>")]
    assert native.pieces([299]) == [b"", b""]


def test_the_longest_token_fits_a_piece_and_a_longer_one_is_refused():
    source = byte_level(extra={"ÿ" * 1024: NORMAL})
    assert Exported(source).pieces([0xC3, token(source, "ÿ" * 1024)])[1] == "\ufffd" * 1025
    with pytest.raises(InvalidModel, match="1025 bytes"):
        Exported(byte_level(extra={spelt("a" * 1025): NORMAL}))
