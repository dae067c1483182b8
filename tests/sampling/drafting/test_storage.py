import os
import random
import struct
from collections import Counter, defaultdict

import numpy as np
import pytest

from bosal.errors import InvalidRequest
from bosal.sampling.drafting import corpus, storage
from bosal.sampling.drafting.drafter import Drafter, Drafts

IDENTITY = storage.Identity(50, bytes(32))
TEXT = np.array(random.Random(0).choices(range(12), range(1, 13), k=3000), np.int32)


def followers(texts, order):
    counts = defaultdict(Counter)
    for text in map(np.ndarray.tolist, texts):
        for place in range(order, len(text)):
            counts[tuple(text[place - order : place])][text[place]] += 1
    return counts


def stored(table, ngram):
    entries = corpus.entries_of(table)
    return entries.tokens[entries.keys == corpus.keys_of(list(np.array([ngram], np.int32).T))].tolist()


def lookup_cache(counts):
    words = []
    for ngram, counter in counts.items():
        words += [*ngram, *[-1] * (4 - len(ngram)), len(counter), *(n for pair in counter.items() for n in pair)]
    return struct.pack(f"<{len(words)}i", *words)


@pytest.fixture
def file(tmp_path):
    storage.save_table(path := tmp_path / "table", corpus.count([TEXT]), IDENTITY)
    return path


def test_a_table_holds_the_most_frequent_followers(file):
    table, found = storage.open_table(file, IDENTITY), Counter()
    for order in 1, 2, 3, 4:
        for ngram, counter in followers([TEXT], order).items():
            for token in stored(table, ngram):
                assert counter[token] == max(counter.values()) > (order > 2)
                found[order] += 1
    pairs = len(followers([TEXT], 2))
    assert found[1] == 12 and 0.9 * pairs < found[2] and 0.9 * pairs < found[3] + found[4] <= pairs


def test_native_look_ups_find_what_was_counted(tmp_path):
    storage.save_table(tmp_path / "table", corpus.count([np.array([*range(40)] * 3, np.int32)]), IDENTITY)
    drafts = Drafts(Drafter(50, 1, storage.open_table(tmp_path / "table", IDENTITY)), [45, 20, 21], 3)
    drafts.propose(0, 3)
    assert drafts.first(3) == [22, 23, 24]


def test_merging_adds_votes():
    texts = [[1, 2, 1, 2, 1, 2], [1, 3, 1, 3], [1, 3, 1, 3, 4, 5]]
    merged = corpus.merge([corpus.entries_of(corpus.count([np.array(text, np.int32)])) for text in texts])
    assert [stored(merged, ngram) for ngram in ([1], [2, 1], [4], [5])] == [[3], [2], [5], []]


def test_a_lookup_cache_of_llama_cpp_imports_into_less_room(tmp_path):
    counts = followers([TEXT], 2) | followers([TEXT[:50]], 4)
    (path := tmp_path / "cache.bin").write_bytes(lookup_cache(counts))
    table = corpus.merge([storage.read_entries(path, IDENTITY)])
    best = [counter[token] == max(counter.values()) for key, counter in counts.items() for token in stored(table, key)]
    assert all(best) and len(best) > 0.9 * len(counts)
    assert table.nbytes < path.stat().st_size


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"some text\n",
        lookup_cache({(1, 2): {3: 1}})[:-4],
        lookup_cache({(1, 2): {50: 1}}),
        lookup_cache({(1, 2): {3: 0}}),
        lookup_cache({(1, -1, 2): {3: 1}}),
        struct.pack("<5i", 1, 2, -1, -1, 2**31 - 1),
        struct.pack("<5i", 1, 2, -1, -1, -3),
    ],
)
def test_a_damaged_lookup_cache_is_refused(tmp_path, data):
    (tmp_path / "cache.bin").write_bytes(data)
    with pytest.raises(InvalidRequest, match="neither an n-gram table nor a sound lookup cache"):
        storage.read_entries(tmp_path / "cache.bin", IDENTITY)


def test_any_damage_is_refused(file):
    sound = file.read_bytes()
    places = [*range(64), *range(64, len(sound), len(sound) // 20), len(sound) - 1]
    flipped = [sound[:place] + bytes([sound[place] ^ 4]) + sound[place + 1 :] for place in places]
    for data in [*flipped, b"", sound[:30], sound[:64], sound[:-64], sound + b"\0"]:
        file.write_bytes(data)
        with pytest.raises(InvalidRequest, match=r"damaged|not an n-gram table"):
            storage.open_table(file, IDENTITY)


def test_another_vocabulary_another_version_and_a_missing_file_are_named(file, monkeypatch):
    with pytest.raises(InvalidRequest, match="another vocabulary"):
        storage.open_table(file, IDENTITY._replace(digest=b"x" * 32))
    with pytest.raises(InvalidRequest, match="cannot be read: No such file"):
        storage.open_table(file.with_name("missing"), IDENTITY)
    with pytest.raises(InvalidRequest, match="would be overwritten"):
        storage.open_history(file, IDENTITY)
    monkeypatch.setattr(storage, "VERSION", 2)
    with pytest.raises(InvalidRequest, match="has version 1, not 2"):
        storage.open_table(file, IDENTITY)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and pipes")
def test_a_new_history_is_private_and_a_pipe_is_refused(tmp_path):
    (path := tmp_path / "history").touch()
    storage.save_table(path, storage.open_history(path, IDENTITY), IDENTITY)
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(InvalidRequest, match="not a regular file"):
        storage.open_table(pipe, IDENTITY)
