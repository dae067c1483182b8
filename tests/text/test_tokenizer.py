from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bosal.errors import InvalidModel, InvalidRequest
from bosal.text.tokenizer import Tokenizer
from tests.text.vocabularies import (
    CONTROL,
    EVERY_MODEL,
    NORMAL,
    UNUSED,
    USER_DEFINED,
    byte_level,
    gemma4,
    sentencepiece,
    texts,
    token,
)

every_model = pytest.mark.parametrize("make", EVERY_MODEL)


def pieces(source, text, special=False):
    return texts(source, Tokenizer(source).encode(text, special))


@every_model
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="▁") | st.sampled_from("ab \n")))
def test_decoding_gives_back_the_text(make, text):
    tokenizer = Tokenizer(make())
    assert tokenizer.decode(tokenizer.encode(text)) == text


@every_model
def test_control_text_is_plain_text_unless_asked_for(make):
    source = make(extra={"<|user|>": CONTROL})
    tokenizer = Tokenizer(source)
    control = token(source, "<|user|>")
    assert tokenizer.control_tokens["<|user|>"] == control
    assert tokenizer.encode("<|user|>", special=True) == [control]
    assert (tokenizer.decode([control]), tokenizer.decode([control], special=True)) == ("", "<|user|>")
    for tokens in (tokenizer.encode("<|user|>"), tokenizer.encode_parts(["<|us", "er|>"])):
        assert control not in tokens
        assert tokenizer.decode(tokens) == "<|user|>"


@pytest.mark.parametrize(
    "source",
    [
        byte_level(extra={"ab": CONTROL}),
        byte_level(merges=(), extra={"ab": CONTROL}, pre="llama-bpe", bos_token_id=0),
        sentencepiece(extra={"ab": CONTROL}, add_space_prefix=False),
        gemma4(extra={"ab": CONTROL}),
    ],
)
def test_merges_never_build_a_control_token(source):
    assert pieces(source, "ab") == ["a", "b"]


@every_model
def test_user_defined_tokens_are_read_and_shown_in_plain_text(make):
    source = make()
    assert pieces(source, "<think><think>") == ["<think>", "<think>"]
    assert Tokenizer(source).decode([token(source, "<think>")]) == "<think>"


def test_thousands_of_special_tokens_in_one_text_are_all_read():
    names = [f"<unused{number}>" for number in range(3000)]
    assert pieces(byte_level(extra=dict.fromkeys(names, USER_DEFINED)), "".join(names)) == names


def test_the_longer_of_two_overlapping_tokens_wins():
    source = byte_level(extra={"xy": USER_DEFINED, "yzz": USER_DEFINED})
    assert pieces(source, "xyzzxy") == ["x", "yzz", "xy"]


@every_model
@pytest.mark.parametrize("name", ["Llama", "Phi-3 mini"])
@given(parts=st.lists(st.sampled_from(["", "a", "b", " ", "\n", "<thi", "nk>", "<|user|>"])))
def test_parts_encode_as_their_joined_text(make, name, parts):
    source = make(extra={"<|user|>": CONTROL})
    source["general.name"] = name
    tokenizer = Tokenizer(source)
    mixed = [tokenizer.control_tokens.get(part, part) for part in parts]
    assert tokenizer.encode_parts(mixed) == tokenizer.encode("".join(parts), special=True)


def test_sentencepiece_puts_a_space_at_the_start_and_after_each_special_token():
    assert pieces(sentencepiece(), "ab<s>ab</s>", special=True) == ["▁ab", "<s>", "▁ab", "</s>"]
    assert pieces(sentencepiece(add_space_prefix=False), "ab<s>ab", special=True) == ["ab", "<s>", "ab"]
    assert pieces(sentencepiece(), "") == []


def test_phi3_tokens_swallow_the_whitespace_after_them():
    source = sentencepiece(extra={"<|end|>": CONTROL})
    source["general.name"] = "Phi3"
    assert pieces(source, "<|end|>\n ab<|end|>\n<s> ab", True) == ["<|end|>", "▁ab", "<|end|>", "<s>", "▁", "▁ab"]


def test_tokens_have_their_bytes():
    source = byte_level(extra={"Ġé模": NORMAL, "Ġé": USER_DEFINED, "[PAD]": UNUSED})
    tokenizer = Tokenizer(source)
    assert [tokenizer.token_bytes(byte) for byte in range(256)] == [bytes([byte]) for byte in range(256)]
    found = [tokenizer.token_bytes(token(source, text)) for text in ("Ġé模", "Ġé", "[PAD]", "<|im_end|>")]
    assert found == [b" \xe9" + "模".encode(), "Ġé".encode(), b"", b"<|im_end|>"]


def test_a_byte_without_a_token_is_left_out_and_keeps_its_neighbours_apart():
    source = byte_level()
    source["tokenizer.ggml.tokens"][ord("c")] = "gone"
    assert pieces(source, "acb") == ["a", "b"]


def test_a_byte_without_a_token_is_reported_once(caplog):
    source = byte_level()
    source["tokenizer.ggml.tokens"][ord("~")] = "gone"
    assert pieces(source, "ab") == ["ab"]
    assert not caplog.messages
    assert pieces(source, "~a~") == pieces(source, "a~") == ["a"]
    assert caplog.messages == ["The model has no token for the byte 0x7E, so it is left out of texts."]


def test_a_file_that_neither_names_nor_demands_a_bos_gets_none():
    assert not Tokenizer(byte_level(pre="llama-bpe")).add_bos


def test_a_token_outside_the_byte_alphabet_does_not_replace_its_spelt_twin():
    source = byte_level(merges=("Î ©",), extra={"Ω": NORMAL}, pre="llama-bpe", bos_token_id=0)
    assert pieces(source, "Ω") == ["Î©"]


def test_a_repeated_merge_keeps_its_first_rank():
    for make in (byte_level, gemma4):
        assert pieces(make(merges=("a b", "b a", "a b")), "bab") == ["b", "ab"]


def test_search_matches_the_text_and_not_its_spelling():
    assert texts(byte_level(), Tokenizer(byte_level()).search(" a")) == ["Ġab"]
    assert texts(sentencepiece(), Tokenizer(sentencepiece()).search("ab")) == ["ab", "▁ab"]
    assert texts(sentencepiece(), Tokenizer(sentencepiece()).search("s>")) == ["<s>", "</s>"]


@every_model
def test_lone_surrogates_are_refused(make):
    tokenizer = Tokenizer(make())
    for call in (tokenizer.encode, tokenizer.search, lambda text: tokenizer.encode_parts([0, text])):
        with pytest.raises(InvalidRequest, match=r"lone surrogate U\+D83E"):
            call("a\ud83e")


@pytest.mark.parametrize("bad", [-1, 260, 2**70])
def test_ids_out_of_range_are_refused(bad):
    tokenizer = Tokenizer(byte_level())
    for call in (tokenizer.decode, tokenizer.encode_parts):
        with pytest.raises(InvalidRequest, match=f"{bad} is out of range. Use ids from 0 to 259"):
            call([0, bad])


@every_model
def test_one_very_long_word_encodes(make):
    assert pieces(make(add_space_prefix=False), "ab" * 100_000) == ["ab"] * 100_000


@every_model
def test_threads_share_a_tokenizer(make):
    tokenizer = Tokenizer(make())
    inputs = [f"ab {count} 龘<think>" * count for count in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tokenizer.encode, inputs)) == [Tokenizer(make()).encode(text) for text in inputs]


@every_model
@pytest.mark.parametrize("name", ["any", "Phi-3"])
@given(st.lists(st.sampled_from(["a", "b", "ab", " ", "\n", "é", "\0", "<think>", "<0x61>", 5]), max_size=12))
def test_the_tables_of_one_text_give_the_ids_of_the_whole_vocabulary(make, name, parts):
    source = make(extra={"b▁a": NORMAL, "\n\n": NORMAL, "ba": CONTROL})
    source["general.name"] = name
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bosal.text.tokenizer.CHARACTERS_PER_CALL", -1000)
        picking = Tokenizer(source).encode_parts(parts)
    assert picking == Tokenizer(source).encode_parts(parts)


def test_only_the_first_short_texts_do_without_the_whole_tables():
    source = byte_level(extra={f"word{number}": NORMAL for number in range(30_000)})
    source["tokenizer.ggml.merges"].append("no such")
    tokenizer = Tokenizer(source)
    assert [texts(source, tokenizer.encode("ab ab")) for _ in range(3)] == [["ab", "Ġab"]] * 3
    with pytest.raises(InvalidModel, match="merges"):
        tokenizer.encode("ab ab")
