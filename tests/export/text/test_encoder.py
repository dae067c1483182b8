import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bosal.errors import InvalidRequest
from bosal.export.text import kernels
from bosal.files.metadata import Metadata
from bosal.text.pre_tokenizers import PRE_TOKENIZERS
from tests.export.text.kit import Exported, random_text
from tests.text.vocabularies import (
    CHARACTERS,
    CONTROL,
    EVERY_MODEL,
    NORMAL,
    USER_DEFINED,
    byte_level,
    gemma4,
    metadata,
    sentencepiece,
    spelt,
)

DISTINCT_PRE_TOKENIZERS = list({rule: name for name, rule in PRE_TOKENIZERS.items()}.values())


@pytest.fixture(scope="module", params=EVERY_MODEL)
def exported(request):
    return Exported(request.param())


def grown_merges(rng, alphabet):
    """Many tokens can be made in several ways."""
    pieces, merges = list(alphabet), []
    for _ in range(60):
        left, right = rng.choices(pieces, k=2)
        if len(left + right) < 6:
            merges.append(f"{left} {right}")
            pieces.append(left + right)
    rng.shuffle(merges)
    return merges


@pytest.mark.parametrize("name", DISTINCT_PRE_TOKENIZERS)
def test_words_are_cut_as_in_python(name):
    """Any two neighbouring bytes merge, so a misplaced cut changes the ids."""
    rng = random.Random(0)
    texts = [random_text(rng) for _ in range(400)]
    merges = sorted({" ".join(pair) for text in texts for pair in pairwise(spelt(text))})
    rng.shuffle(merges)
    Exported(byte_level(merges, pre=name, bos_token_id=0)).assert_same_ids(texts)


@pytest.mark.parametrize("seed", range(12))
def test_generated_vocabularies_give_pythons_ids(seed):
    rng = random.Random(seed)
    extra = {"aab": CONTROL, "éb": CONTROL} | dict.fromkeys(["bbb", "bbbb", "abbb", "bbba", "é\n", "   "], USER_DEFINED)
    if seed % 3 == 0:
        pre = rng.choice(["gpt-2", "glm4"])
        source = byte_level(grown_merges(rng, spelt("ab \né")), extra | {"abab": NORMAL}, pre=pre)
    elif seed % 3 == 1:
        tied = {merge.replace(" ", ""): rng.randrange(4) for merge in grown_merges(rng, "ab▁\né")}
        source = sentencepiece({"a": 0, "b": 0} | tied, extra, add_space_prefix=seed % 2 == 0)
    else:
        source = gemma4(grown_merges(rng, "ab▁\n"), extra | {"\n" * 6: NORMAL})
    texts = ["".join(rng.choices("aabbb  \n\né▁", k=rng.randrange(40))) for _ in range(300)]
    Exported(source).assert_same_ids([*texts, "abab", "a" + "\n" * 6, "\n" * 7])


@given(text=st.text())
def test_any_text_gives_pythons_ids(exported, text):
    exported.assert_same_ids([text, f"<think>{text}<|im_end|></s><eos>"])


@given(data=st.lists(st.sampled_from(b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5\xfe\xff"), max_size=4))
def test_exactly_what_is_not_utf8_is_refused(exported, data):
    text = bytes(data)
    is_valid = text.decode(errors="ignore").encode() == text
    assert (exported.native.encode(text) != kernels.INVALID_UTF8) == is_valid
    assert (exported.native.prompt([], text) != kernels.INVALID_UTF8) == is_valid


@pytest.mark.parametrize("capacity", [0, 3, 1000])
def test_nothing_is_written_past_the_capacity_or_the_scratch(exported, capacity):
    text = "ab " * 50 + "a" * 100
    expected = exported.tokenizer.encode(text)
    size = exported.native.call(kernels.scratch_size, history=None, history_length=0, length=len(text))
    tokens, scratch = np.full(1001, -7, np.int32), np.full(size + 64, 7, np.uint8)
    arguments = {"text": np.frombuffer(text.encode(), np.uint8), "length": len(text), "scratch": scratch}
    assert exported.native.call(kernels.encode_text, tokens=tokens, capacity=capacity, **arguments) == len(expected)
    assert tokens[tokens != -7].tolist() == expected[:capacity]
    assert set(scratch[size:]) == {7}


@pytest.mark.parametrize("pre", ["gpt-4o", "deepseek-llm"])
@pytest.mark.parametrize(("unit", "merged"), [(" ", "ĠĠ"), ("A", "AA")])
def test_a_run_of_a_megabyte_is_encoded(pre, unit, merged):
    source = byte_level(["Ġ Ġ", "A A"], pre=pre)
    tokens = Exported(source).native.encode((unit * 1_000_000 + "1").encode())
    assert tokens[:499_999] == [source["tokenizer.ggml.tokens"].index(merged)] * 499_999
    assert tokens[-1] == ord("1")


def test_a_text_past_the_limit_is_refused(exported):
    assert exported.native.encode(bytes(kernels.MOST_TEXT_BYTES + 1)) == kernels.TEXT_TOO_LONG


def test_a_character_that_no_tokens_spell_is_refused_as_in_python():
    letters = "".join(map(chr, range(33, 127))) + "▁\n"
    exported = Exported(
        metadata("llama", {"<unk>": 2, "<s>": CONTROL, "</s>": CONTROL} | dict.fromkeys(letters, NORMAL))
    )
    with pytest.raises(InvalidRequest):
        exported.tokenizer.encode("aé")
    assert exported.native.encode("aé".encode()) == kernels.UNSPELLABLE


def test_a_byte_without_a_token_is_left_out_and_keeps_its_neighbours_apart():
    kinds = {CHARACTERS[byte]: NORMAL for byte in range(1, 256)} | {"!!": NORMAL}
    exported = Exported(metadata("gpt2", kinds, merges=["! !"], pre="gpt-2"))
    assert exported.native.encode(b"!\x00!") == [ord("!") - 1] * 2


def test_phi3s_tokens_swallow_the_white_space_after_them():
    exported = Exported(Metadata({**sentencepiece(), "general.name": "Phi-3"}))
    assert exported.native.encode(b"<think> \n\tab") == exported.tokenizer.encode("<think>ab")
