import threading
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import pytest

import bosal
from bosal.api import session_cache
from tests.support.models import write_model

DOCUMENT = "The quick brown fox jumps over the lazy dog. " * 5
SHORT = {"max_tokens": 12, "seed": 1, "ignore_eos": True, "logprobs": 1}
SAME_IDS = {"regex": "[xyz]{30}", "seed": 1}  # no merge joins these letters
OTHER_IDS = {"regex": "[lx]{30}", "seed": 1, "logit_bias": {271: -100, ord("l"): 50}}  # "ll" is token 271
TOOLS = [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}]
CACHES = [("llama", "f16"), ("gemma3", "f16"), ("qwen35", "f16"), ("llama", "q8"), ("llama", "turbo3")]


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "talk.bosal"


@pytest.fixture(scope="module", params=CACHES, ids="-".join)
def load(request, tmp_path_factory):
    architecture, kv = request.param
    path = write_model(tmp_path_factory.mktemp("models") / "tiny.gguf", architecture, context=512)
    return lambda **options: bosal.load(path, threads=1, kv=kv, **options)


@pytest.mark.parametrize(("reply", "reread"), [(SAME_IDS, 1), (OTHER_IDS, None)], ids=["same ids", "other ids"])
def test_a_resumed_session_continues_bit_for_bit_without_reading_its_prompt(load, file, reply, reread):
    with load() as model:
        session = model.session(system="Be brief.")
        first = session.chat(DOCUMENT, **reply)
        session.save(file)
        expected = model.chat([*session.messages, user("Why?")], reuse_prefix=False, **SHORT)
        assert session.chat("Why?", **SHORT).logprobs == expected.logprobs
    with load() as model:
        model.session(file).save(file)
    with load() as model:
        resumed = model.session(file).chat("Why?", **SHORT)
        model._runner.engine.cache.check([])
    assert resumed.logprobs == expected.logprobs
    usage = first.usage
    least = usage.prompt_tokens + usage.completion_tokens - reread if reread else usage.prompt_tokens - 16
    assert resumed.usage.cached_tokens >= least
    assert (model.tokenize(first.text) == first.tokens[:30]) == bool(reread)


def test_a_turn_with_a_schema_resumes_from_before_its_instruction(load, file):
    with load() as model:
        session = model.session()
        session.chat(DOCUMENT, json_schema={"enum": [1, 2]}, seed=1)
        session.save(file)
    with load() as model:
        assert model.session(file).chat("Why?", **SHORT).usage.cached_tokens >= len(model.tokenize(DOCUMENT)) - 16


def test_a_file_holds_nothing_of_other_requests_or_rewound_turns(load, file):
    def saved(secret):
        with load(max_sequences=1) as model:
            for number in range(14):  # more than there are slots
                model.generate(f"{number} {secret * 9}", max_tokens=1)
            session = model.session()
            session.chat("Hi", speculate=False, **SAME_IDS)
            session.chat(secret, speculate=False, **SAME_IDS)
            session.rewind(1)
            session.save(file)
        assert bosal.read_session(file).cache.tokens > 30
        return file.read_bytes()

    assert saved("my pin is 1234. ") == saved("we sail at dawn!")


def test_a_rewind_past_the_saved_checkpoint_computes_again(load, file):
    with load() as model:
        session = model.session()
        session.chat("One " * 20, **SAME_IDS)
        expected = session.chat("Two " * 20, **SHORT)
        session.chat("Three " * 10, **SAME_IDS)
        session.save(file)
    with load() as model:
        session = model.session(file)
        session.rewind(1)
        assert session.chat("Two " * 20, **SHORT).logprobs == expected.logprobs


@pytest.mark.parametrize(
    ("architecture", "before", "after"),
    [
        ("llama", {}, {"kv": "turbo4"}),
        ("llama", {}, {"backend": "reference"}),
        ("phi3", {"context": 512}, {"context": 8192}),  # LongRoPE changes its factors
    ],
)
def test_a_cache_that_no_longer_suits_the_engine_is_rebuilt(tmp_path, file, architecture, before, after):
    path = write_model(tmp_path / "tiny.gguf", architecture, context=8192)
    with bosal.load(path, threads=1, **before) as model:
        session = model.session()
        session.chat(DOCUMENT, **SAME_IDS)
        session.save(file)
    with bosal.load(path, threads=1, **after) as model:
        resumed = model.session(file).chat("Why?", **SHORT)
        expected = model.chat([*session.messages, user("Why?")], reuse_prefix=False, **SHORT)
    assert (resumed.usage.cached_tokens, resumed.logprobs) == (0, expected.logprobs)


def test_a_cache_larger_than_the_budget_leaves_the_conversation_usable(path, model, file):
    session = model.session()
    for _ in range(4):
        session.chat("word " * 10, **SAME_IDS)
    session.save(file)
    with bosal.load(
        path, threads=1, kv=model.info()["kv"], cache_bytes=3 * model._runner.engine.backend.page_bytes
    ) as tight:
        resumed = tight.session(file)
        assert resumed.chat("Why?", trim_history=True, **SHORT).dropped_messages > 0
        assert resumed.messages[:8] == session.messages


def test_a_turbo3_session_takes_at_most_a_quarter_of_the_bytes(tmp_path, file):
    path, sizes = write_model(tmp_path / "tiny.gguf", "llama3", context=8192, layers=1, heads=2), {}
    for kv in ("f16", "turbo3"):
        with bosal.load(path, threads=1, kv=kv) as model:
            session = model.session()
            session.chat(" the" * 5950, **SAME_IDS)
            session.save(file)
        cache = bosal.read_session(file).cache
        assert cache.tokens >= 5950
        sizes[kv] = cache.bytes - 4 * cache.tokens  # beside a model this small, the text and its ids would count
    assert sizes["turbo3"] <= sizes["f16"] / 4


def test_forks_and_rewinds_leave_each_other_alone(model):
    session = model.session(system="Be brief.", metadata={"tags": []})
    replies = [session.chat(text, **SAME_IDS).text for text in ("a", "b", "c")]
    fork = session.fork()
    fork.metadata["tags"].append("fork")
    fork.rewind(-2)
    assert [message["content"] for message in fork.messages] == ["Be brief.", "a", replies[0]]
    assert (session.turns, session.metadata) == (3, {"tags": []})
    fork.rewind(0)
    assert fork.messages == [{"role": "system", "content": "Be brief."}]
    for turn in (4, -4, True, "1"):
        with pytest.raises(bosal.InvalidRequest, match="from -3 to 3"):
            session.rewind(turn)


def test_a_cancelled_reply_keeps_its_text(model):
    session, streams, known = model.session(), [], threading.Event()
    request = bosal.Request(messages="Hi", regex="[xyz]{400}")
    streams.append(session.submit(request, lambda token: known.wait() and streams[0].cancel()))
    known.set()
    completion = streams[0].result()
    assert completion.finish_reason == "cancelled" and completion.text
    assert session.messages == [user("Hi"), {"role": "assistant", "content": completion.text}]


def test_a_failed_turn_leaves_the_conversation_as_it_was(model):
    session = model.session()
    session.chat("Hi", **SAME_IDS)
    before = session.messages
    impossible = {"regex": "xy", "logit_bias": {ord("y"): -100}}
    for messages, options in [("word " * 600, {}), ([{"role": "robot"}], {}), ("Hi", impossible), ([], {})]:
        with pytest.raises(bosal.InvalidRequest):
            session.chat(messages, **options)
        assert session.messages == before


def test_turns_from_several_threads_do_not_interleave(model):
    session = model.session()
    threads = [threading.Thread(target=session.chat, args=(text,), kwargs=SAME_IDS) for text in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [message["role"] for message in session.messages] == ["user", "assistant"] * 4


def test_tool_calls_and_their_results_are_one_turn_and_resume(path, file):
    with bosal.load(path, threads=1, context=2048) as model:
        session = model.session()
        first = session.chat("Hi", tools=TOOLS, tool_choice="required", parallel_tool_calls=False, seed=1)
        session.save(file)
    with bosal.load(path, threads=1, context=2048) as model:
        session = model.session(file)
        result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "pong"}
        second = session.chat([result], tools=TOOLS, tool_choice="required", **SHORT)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert session.messages[1]["tool_calls"][0]["function"] == {"name": "ping", "arguments": {}}
    assert (session.turns, session.messages[2]) == (1, result | {"name": "ping"})


def test_an_endless_chat_trims_in_big_steps_and_keeps_its_transcript(model, file):
    session, options = model.session(system="Be brief."), {"regex": "[xyz]{8}", "seed": 1, "logprobs": 0}
    replies = [session.chat(f"Turn {number}", trim_history=True, **options) for number in range(40)]
    dropped = [reply.dropped_messages for reply in replies]
    assert dropped == sorted(dropped) and dropped[-1] > 50 and len(set(dropped)) < 10
    for earlier, later in pairwise(replies):
        assert later.usage.prompt_tokens <= 512 - 128
        if later.dropped_messages == earlier.dropped_messages:
            assert later.usage.cached_tokens >= earlier.usage.prompt_tokens
    system, *rest = session.messages
    assert len(rest) == 80
    assert model.chat([system, *rest[dropped[-1] : -1]], **options).logprobs == replies[-1].logprobs
    with pytest.raises(bosal.ContextExceeded, match="trim_history"):
        session.chat("Again")
    with pytest.raises(bosal.ContextExceeded):
        session.chat("word " * 600, trim_history=True)


def test_the_messages_outlive_a_closed_model(path, file):
    with bosal.load(path, threads=1) as model:
        session = model.session()
        session.chat("Hi", **SAME_IDS)
    session.save(file)
    assert bosal.read_session(file).messages == session.messages


def test_arguments_of_the_wrong_kind_are_bosal_errors(model, file):
    calls = [
        lambda: bosal.load(None),
        lambda: bosal.load(b"model.gguf"),
        lambda: bosal.info(3),
        lambda: model.submit("Hi"),
        lambda: model.submit_together(None),
        lambda: list(model.complete_many([{"prompt": "Hi"}])),
        lambda: model.session(3),
        lambda: model.session(system=3),
        lambda: model.session(file, system="Hi"),
        lambda: model.session(metadata={"when": object()}),
        lambda: model.session().save(None),
        lambda: model.session().submit(bosal.Request(prompt="Hi")),
    ]
    for call in calls:
        with pytest.raises(bosal.BosalError):
            call()


@pytest.mark.parametrize("evicted", [False, True])
def test_other_requests_go_on_during_a_save_and_may_evict_its_cache(path, file, evicted, monkeypatch):
    room = bosal.info(path)["cache_memory"]["f16"]
    with bosal.load(path, threads=1, cache_bytes=room) as model:
        session = model.session()
        first = session.chat(DOCUMENT, **SAME_IDS)
        store, writes = session_cache.store_cache, []

        def write(target, part):
            writes.append(target.write(part))
            if len(writes) == 3:
                assert model.submit(bosal.Request(prompt=[5] * (500 if evicted else 9), max_tokens=1), False).wait(30)

        def store_slowly(runner, prompt, target):
            return store(runner, prompt, SimpleNamespace(tell=target.tell, write=partial(write, target)))

        monkeypatch.setattr(session_cache, "COPY_BYTES", 1)
        monkeypatch.setattr("bosal.api.session.store_cache", store_slowly)
        session.save(file)
        expected = session.chat("Why?", **SHORT)
    assert len(writes) >= 3 and (file.stat().st_size < 10_000) == evicted
    with bosal.load(path, threads=1) as model:
        resumed = model.session(file).chat("Why?", **SHORT)
    assert resumed.logprobs == expected.logprobs
    assert (resumed.usage.cached_tokens < first.usage.prompt_tokens) == evicted
