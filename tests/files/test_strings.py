import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bosal.files.strings import Strings, find_bounds


def stored(texts):
    return b"".join(len(text.encode()).to_bytes(8, "little") + text.encode() for text in texts)


@pytest.mark.parametrize("odd_share", [0, 0.001, 0.5])
@pytest.mark.parametrize("count", [0, 1, 2, 30_000])
def test_strings_are_found_whatever_they_hold(count, odd_share):
    rng = random.Random(0)
    odd = ["", "\0", "a\0", "x" * 256, "é" * 700, stored(["looks", "like", "more"]).decode()]
    texts = [rng.choice(odd) if rng.random() < odd_share else str(rng.randrange(10**9)) for _ in range(count)]
    data = b"abc" + stored(texts) + stored(["another", "array", "follows", "this"])
    bounds, stop = find_bounds(data, 3, count, len(data))
    assert stop == 3 + len(stored(texts))
    assert list(Strings(data[3:stop], bounds)) == texts


def test_strings_that_are_cut_off_stop_past_the_end():
    data = stored(["one", "", "three", "four", "five"])
    assert all(find_bounds(data[:end], 0, 5, end)[1] > end for end in range(len(data)))


def test_indexing_is_a_lists():
    strings, texts = Strings.of(["a", "", "模型"]), ["a", "", "模型"]
    assert [strings[index] for index in range(-3, 3)] == texts * 2
    assert strings[1:] == texts[1:]
    with pytest.raises(IndexError):
        strings[3]


@given(st.text("ab é\0!", max_size=30), st.lists(st.tuples(*[st.integers(0, 12)] * 3)), st.lists(st.text("ab !")))
def test_within_finds_the_parts_of_a_text_and_their_merges(text, cuts, others):
    texts = [text[a:b] + space + text[b:c] for a, b, c in map(sorted, cuts) for space in ("", " ")] + others
    expected = [(index, each) for index, each in enumerate(texts) if each.replace(" ", "", 1) in text]
    assert Strings.of(texts).within(text) == expected
