import numpy as np
import pytest

from bosal.errors import InvalidModel
from bosal.text.tokenizer import Tokenizer
from tests.text.vocabularies import (
    BYTE,
    CHARACTERS,
    CONTROL,
    NORMAL,
    USER_DEFINED,
    byte_level,
    gemma4,
    sentencepiece,
    texts,
    token,
)


def ends(source):
    return set(texts(source, Tokenizer(source).end_tokens))


def changed(source, **keys):
    source.update({f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    return source


def test_eos_and_every_end_of_turn_end_a_reply():
    source = byte_level(extra={"<|start|>": CONTROL}, eos_token_id=1, eot_token_id=2, eom_token_id=3)
    assert Tokenizer(source).end_tokens == {1, 2, 3, token(source, "<|im_end|>")}


@pytest.mark.parametrize("text", ["<|eot_id|>", "<|eom_id|>", "<|end|>", "<end_of_turn>", "<turn|>", "<|end_of_text|>"])
@pytest.mark.parametrize("kind", [CONTROL, USER_DEFINED, NORMAL])
def test_a_known_end_of_turn_is_a_control_token_however_the_file_marks_it(text, kind):
    source = sentencepiece(extra={text: kind})
    tokenizer = Tokenizer(source)
    assert ends(source) == {"</s>", text}
    assert token(source, text) not in tokenizer.encode(text)
    assert tokenizer.decode([token(source, text)]) == ""


def test_an_infill_marker_is_a_control_token_that_ends_nothing():
    source = byte_level(extra={"<|fim_prefix|>": USER_DEFINED})
    assert "<|fim_prefix|>" in Tokenizer(source).control_tokens
    assert ends(source) == {"<|im_end|>"}


def test_gpt_oss_goes_on_after_the_end_of_a_message():
    source = byte_level(extra=dict.fromkeys(["<|end|>", "<|return|>", "<|call|>", "<|start|>"], CONTROL))
    assert ends(source) == {"<|im_end|>", "<|return|>", "<|call|>"}
    assert {"<|end|>", "<|start|>"} <= Tokenizer(source).control_tokens.keys()


def test_gemma_may_write_the_html_tag_that_ends_a_llama_reply():
    source = gemma4(extra={"</s>": USER_DEFINED, "<turn|>": CONTROL})
    assert ends(source) == {"<eos>", "<turn|>"}
    assert Tokenizer(source).decode([token(source, "</s>")]) == "</s>"


@pytest.mark.parametrize(
    ("source", "bos", "add_bos"),
    [
        (byte_level(), None, False),
        (byte_level(bos_token_id=7), 7, False),
        (byte_level(bos_token_id=7, pre="llama-bpe"), 7, True),
        (byte_level(bos_token_id=7, pre="llama-bpe", add_bos_token=False), 7, False),
        (sentencepiece(), 1, True),
        (gemma4(add_bos_token=False), 1, True),
    ],
)
def test_bos_follows_the_file_and_then_the_family(source, bos, add_bos):
    tokenizer = Tokenizer(source)
    assert (tokenizer.bos, tokenizer.add_bos) == (bos, add_bos)
    assert bos not in tokenizer.encode("ab")


def test_tokens_may_be_empty_and_need_no_types():
    source = byte_level(token_type=None)
    source["tokenizer.ggml.tokens"] += ["", ""]
    tokenizer = Tokenizer(source)
    assert tokenizer.decode([*tokenizer.encode("ab"), tokenizer.size - 1]) == "ab"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (changed(byte_level(), model="bert"), "'bert' is not supported.*gpt2, llama, gemma4"),
        (byte_level(pre="novel"), "pre-tokenizer 'novel' is unknown.*qwen2"),
        (byte_level(tokens=[]), "no tokens"),
        (byte_level(tokens=None), "no tokenizer.ggml.tokens"),
        (byte_level(tokens=["a", "b", "a"], token_type=None), "0 and 2 are both 'a'"),
        (byte_level(token_type=np.ones(3, np.int32)), "260 tokens, but tokenizer.ggml.token_type has 3"),
        (byte_level(token_type=np.full(260, 257)), "type is not one of"),
        (byte_level(eos_token_id=260), "eos_token_id is 260"),
        (byte_level(bos_token_id=-1), "bos_token_id is -1"),
        (byte_level(eot_token_id=2**32 - 1), "eot_token_id is 4294967295"),
        (byte_level(add_bos_token=True), "BOS token, but it names none"),
        (sentencepiece(scores=np.zeros(2)), "tokenizer.ggml.scores has 2"),
        (sentencepiece({"a": np.nan}), "score is not a number"),
        (sentencepiece(extra={"<0xZZ>": BYTE}), "byte token '<0xZZ>'"),
        *((changed(make(), merges=[merge]), "merge") for make in (byte_level, gemma4) for merge in ("ab", "b b", "")),
        *((changed(byte_level(), merges=[merge]), "merge") for merge in ("Ġ a b", "Ġa b", " ab", "模 型")),
    ],
)
def test_a_malformed_vocabulary_gets_one_clear_error(source, message):
    with pytest.raises(InvalidModel, match=message):
        Tokenizer(source).prepare()


def test_merges_that_make_the_library_panic_get_a_clear_error():
    source = byte_level(merges=[f"{left} {right}" for left in CHARACTERS.values() for right in CHARACTERS.values()])
    with pytest.raises(InvalidModel, match="merges"):
        Tokenizer(source).prepare()
