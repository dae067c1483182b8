import random

import pytest

from tests.support.hashing import KINDS, Greedy, HashingBackend, checked_engine, run_together

TEXT = random.Random(0).choices(range(10, 20), k=1000)


def cached(engine, prompt, count=1, **options):
    sequence = Greedy(prompt, count, **options)
    assert run_together(engine, sequence) == [engine.backend.continuation(prompt, count)]
    return sequence.cached_tokens


@pytest.mark.parametrize("shared", [1, 63, 64, 65, 150, 200])
def test_a_prefix_is_reused_to_the_exact_token(shared):
    engine = checked_engine(HashingBackend())
    assert cached(engine, TEXT[:200]) == 0
    assert cached(engine, [*TEXT[:shared], 5, 5]) == shared
    assert cached(engine, TEXT[:200]) == 199


@pytest.mark.parametrize("kind", KINDS)
def test_a_prefix_that_arrives_together_is_computed_once(kind):
    backend = HashingBackend(kind)
    run_together(checked_engine(backend), *(Greedy([*TEXT[:300], number, 1], 1) for number in range(6)))
    assert backend.rows == 300 + 6 * 2


@pytest.mark.parametrize("kind", ["hybrid", "recurrent"])
def test_state_resumes_from_the_end_of_a_reply_and_from_where_requests_diverged(kind):
    engine = checked_engine(HashingBackend(kind))
    (reply,) = run_together(engine, Greedy(TEXT[:200], 10))
    assert cached(engine, [*TEXT[:200], *reply, 7]) == 209
    assert cached(engine, [*TEXT[:100], 5, 5]) == 0
    assert cached(engine, [*TEXT[:100], 6, 6]) == 100


@pytest.mark.parametrize("slots", [4, 8, 12])
def test_a_shared_prefix_outlasts_a_crowd_of_requests_with_few_slots(slots):
    engine = checked_engine(HashingBackend("hybrid"), slots=slots)
    crowd = [Greedy([*TEXT[:300], number, *TEXT[:40]], 2 + number % 7) for number in range(100, 130)]
    for sequence in crowd:
        sequence.checkpoint_at.add(325)
    run_together(engine, *crowd)
    assert [sequence.cached_tokens for sequence in crowd[3:]] == [300] * 27


def test_chats_that_take_turns_need_two_slots_each():
    engine = checked_engine(HashingBackend("hybrid"), slots=12, pages=100, idle_pages=100)
    histories = [[100 + chat] for chat in range(6)]
    for turn in range(4):
        for history in histories:
            sequence = Greedy(prompt := [*history, *TEXT[:40]], 3)
            sequence.checkpoint_at.add(len(prompt) - 16)
            (reply,) = run_together(engine, sequence)
            assert sequence.cached_tokens == (len(history) - 1 if turn else 0)
            history += [*TEXT[:40], *reply]


def test_the_longest_match_is_found_among_a_crowd_of_short_prompts():
    engine, draw, seen = checked_engine(HashingBackend(), pages=200, idle_pages=200), random.Random(0), [[]]
    for _ in range(150):
        prompt = draw.choices(range(3), k=draw.randint(1, 8))
        known = [length for length in range(len(prompt)) for earlier in seen if earlier[:length] == prompt[:length]]
        assert cached(engine, prompt) == max(known)
        seen.append(prompt)


def test_the_least_recently_used_pages_go_first_and_from_the_end():
    engine = checked_engine(HashingBackend(), pages=6)
    first, second = [1] * 128, [2] * 128
    for prompt in first, second, first, [3] * 192:
        cached(engine, prompt)
    assert cached(engine, [*first, 9]) == 128
    assert cached(engine, [*second, 9]) == 0


def test_a_prompt_that_fills_the_cache_still_reuses_its_last_page():
    engine = checked_engine(HashingBackend(), pages=2)
    cached(engine, TEXT[:128])
    assert cached(engine, [*TEXT[:100], 5]) == 100


@pytest.mark.parametrize("kind", KINDS)
def test_without_reuse_memory_stays_as_small_as_the_job(kind):
    backend = HashingBackend(kind)
    engine = checked_engine(backend)
    assert [cached(engine, TEXT[:100], reuse_prefix=False) for _ in range(5)] == [0] * 5
    assert set(backend.pages) == {0, 1} and set(backend.slots) <= {0}
    assert engine.stats().pages_cached == 0


def test_repeating_a_request_does_not_grow_the_cache():
    engine = checked_engine(HashingBackend())
    for _ in range(5):
        cached(engine, TEXT[:100], count=40)
    assert engine.stats().pages_cached == 3


def test_old_prefixes_take_memory_only_in_proportion_to_the_largest_job():
    backend = HashingBackend()
    engine = checked_engine(backend, pages=1000, idle_pages=3)
    for number in range(50):
        cached(engine, [number] * 100)
    assert len(backend.pages) == (4 + 1) * 2
    assert cached(engine, [46] * 100) == 99


def test_the_integrity_check_notices_a_lost_page():
    engine = checked_engine(HashingBackend())
    cached(engine, TEXT[:100])
    engine.cache.pages.take()
    with pytest.raises(AssertionError):
        engine.cache.check([])
