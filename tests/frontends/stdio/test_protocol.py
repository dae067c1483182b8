import dataclasses
import io
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from subprocess import PIPE

import pytest

import bosal
from bosal.frontends.stdio import calls, lines
from bosal.frontends.stdio.server import Server
from tests.support.models import write_model

ENDLESS = {"op": "generate", "prompt": "Hi", "regex": "a+", "ignore_eos": True}
SHORT = {"op": "generate", "prompt": "Hi", "max_tokens": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return str(write_model(tmp_path_factory.mktemp("models") / "tiny.gguf", context=1024))


def encoded(requests):
    return b"".join(each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n" for each in requests)


def exchange(*requests, **load):
    """Each id's events."""
    output, events = io.BytesIO(), defaultdict(list)
    Server(io.BytesIO(encoded(requests)), output, print).serve(load and {"threads": 1, **load})
    for line in output.getvalue().splitlines():
        events[json.loads(line)["id"]].append(json.loads(line))
    return events


def ending(events):
    *tokens, last = events
    assert {event["event"] for event in tokens} <= {"token"}
    assert last["event"] in ("done", "error")
    return last


def test_concurrent_requests_give_what_python_gives(path, model):
    options = [{"seed": seed, "max_tokens": 20, "logprobs": 2} for seed in range(12)]
    options[1]["json_schema"] = {"enum": [[1], "龘"]}
    options[2]["regex"] = "[🦉\u2028]{3}"
    requests = [
        {"id": n, "op": "chat", "messages": [{"role": "user", "content": "Hi"}], **each}
        for n, each in enumerate(options)
    ]
    events = exchange(*requests, model=path)
    for n, each in enumerate(options):
        expected, (*tokens, done) = dataclasses.asdict(model.chat("Hi", **each)), events[n]
        for name in ("text", "tokens", "finish_reason", "parsed", "logprobs"):
            assert done[name] == expected[name]
        assert "".join(token["text"] for token in tokens) == done["text"]
        assert [{name: token[name] for name in ("token", "logprob", "top")} for token in tokens] == done["logprobs"]


def test_tool_calls_stream(path):
    tools = [{"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}]
    request = {"messages": "Hi", "tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "seed": 1}
    *tokens, done = exchange({"id": 1, "op": "chat", **request}, model=path, context=2048)[1]
    deltas = [delta for token in tokens for delta in token.get("tool_calls", [])]
    assert done["finish_reason"] == "tool_calls"
    assert done["tool_calls"] == [{"id": deltas[0]["id"], "name": "ping", "arguments": {}}]
    assert json.loads("".join(delta["arguments"] for delta in deltas)) == {}


def test_reasoning_streams_apart_from_the_answer(tmp_path):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %}<think>{% endif %}"
    path = str(write_model(tmp_path / "thinker.gguf", context=256, template=template))
    request = {"id": 1, "op": "chat", "messages": "Hi", "reasoning_budget": 6, "choices": ["7"], "seed": 1}
    *tokens, done = exchange(request, model=path)[1]
    assert "".join(token.get("reasoning", "") for token in tokens) == done["reasoning"]
    assert done["text"] == "7"


def test_the_other_ops_give_what_python_gives(path, model):
    text, ids = "The fox, 模型.", model.tokenize("The fox, 模型.")
    expected = {
        "tokenize": ({"text": text}, {"tokens": ids}),
        "detokenize": ({"tokens": ids}, {"text": text}),
        "search_tokens": ({"text": "im_", "limit": 1}, {"tokens": model.search_tokens("im_", 1)}),
        "classify": ({"text": text, "labels": ["a", "b c"]}, {"probabilities": model.classify(text, ["a", "b c"])}),
        "perplexity": ({"text": text, "against": "f16"}, model.perplexity(text, against=model).as_dict()),
        "info": ({}, {"loaded": True, **bosal.info(path)}),
    }
    events = exchange(*({"id": op, "op": op, **fields} for op, (fields, _) in expected.items()), model=path)
    for op, (_, result) in expected.items():
        assert result.items() <= ending(events[op]).items()


def test_each_request_sees_the_loads_and_grammars_above_it(path):
    use = {"op": "generate", "prompt": "Hi", "use": "word"}
    events = exchange(
        {"id": "early", **SHORT},
        {"id": "load", "op": "load", "model": path, "threads": 1, "max_sequences": 1},
        {"id": "unregistered", **use},
        {"id": "a", "op": "register", "name": "word", "grammar": 'root ::= "first"'},
        *({"id": n, **use} for n in range(10)),
        {"id": "b", "op": "register", "name": "word", "choices": ["second"]},
        {"id": "missing", "op": "load", "model": "missing.gguf"},
        {"id": 10, **use},
        {"id": "unload", "op": "unload"},
        {"id": "late", **SHORT},
    )
    assert [ending(events[n])["text"] for n in range(11)] == ["first"] * 10 + ["second"]
    codes = [ending(events[id])["error"]["code"] for id in ("early", "unregistered", "missing", "late")]
    assert codes == ["no_model", "invalid_request", "model_not_found", "no_model"]


def test_a_bad_request_fails_alone(path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 10_000)
    bad = {
        "Unknown op 'fly'": {"op": "fly"},
        "needs an op": {"op": ["info"]},
        "Did you mean 'temperature'": SHORT | {"temprature": 0},
        "Unknown option 'verbose'": {"op": "info", "verbose": True},
        "chat takes messages": {"op": "chat", "prompt": "Hi"},
        "target": {"op": "cancel"},
        "text": {"op": "tokenize"},
        "out of range": {"op": "detokenize", "tokens": [10**9]},
        "grammar": SHORT | {"grammar": "root ::= ("},
        "ban": SHORT | {"grammar": 'root ::= "a"', "logit_bias": {"a": -100}},
        "not valid JSON": SHORT | {"temperature": float("nan")},
        "UTF-8": SHORT | {"prompt": "\ud800"},
        "10,000 bytes": SHORT | {"prompt": "a" * 30_000},
    }
    events = exchange(
        *({"id": cause, **request} for cause, request in bad.items()),
        b'{"id":"Line 14","op":"generate","prompt":"\xff"}\n',
        b'{"id":"recursion","op":"info","x":' + b"[" * 4000 + b"]" * 4000 + b"}\n",
        *[b"{oops\n", b"[1]\n", b'{"op":"info"}\n', b'{"id":true,"op":"info"}\n'],
        {"id": "good", **SHORT},
        model=path,
    )
    for cause in [*bad, "Line 14", "recursion"]:
        assert cause in ending(events[cause])["error"]["message"]
    assert [event["error"]["message"][:7] for event in events[None]] == [f"Line {n}" for n in range(16, 20)]
    assert len(ending(events["good"])["tokens"]) == 2


def test_a_file_as_windows_saves_it_works():
    events = exchange(b'\xef\xbb\xbf{"id":1,"op":"info"}\r\n\r\n \t\r\n{"id":"1","op":"info"}')
    assert events == {id: [{"id": id, "event": "done", "loaded": False}] for id in (1, "1")}


def test_a_duplicate_id_leaves_the_first_request_alone(path):
    cancel = {"id": "c", "op": "cancel", "target": 1}
    events = exchange({"id": 1, **ENDLESS}, {"id": 1, **SHORT}, cancel, model=path, context=10**6)
    endings = {event["event"]: event for event in events[1]}
    assert endings["error"]["error"]["code"] == "duplicate_id"
    assert endings["done"]["finish_reason"] == "cancelled"


def test_far_more_requests_than_the_queue_holds_all_run(path, monkeypatch):
    monkeypatch.setattr(calls, "MAX_OPEN_CALLS", 100)
    events = exchange(*({"id": n, "stream": False, **SHORT} for n in range(1500)), model=path, max_queue=0)
    assert [[len(event["tokens"]) for event in events[n]] for n in range(1500)] == [[2]] * 1500


@pytest.fixture
def process(path, model):
    line = [sys.executable, "-m", "bosal", "stdio", path, "--threads=1", "--max-sequences=1", "--context=1000000"]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits an ignored signal
    with subprocess.Popen(line, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        yield process
        process.kill()


def send(process, *requests):
    os.write(process.stdin.fileno(), encoded(requests))


def next_ending(process, id):
    return next(e for e in map(json.loads, process.stdout) if e["id"] == id and e["event"] != "token")


def test_cancel_gets_past_requests_that_wait(process):
    send(process, {"id": 0, **ENDLESS})
    assert json.loads(process.stdout.readline())["event"] == "token"
    send(process, *({"id": n, **ENDLESS} for n in range(1, 5)), {"id": "i", "op": "info"}, {"id": "u", "op": "unload"})
    assert next_ending(process, "i")["loaded"]
    for n in reversed(range(5)):
        send(process, {"id": f"c{n}", "op": "cancel", "target": n})
        done = next_ending(process, n)
        assert (done["finish_reason"], bool(done["text"])) == ("cancelled", n == 0)
    send(process, {"id": 0, "op": "cancel", "target": 4})
    assert next_ending(process, 0) == {"id": 0, "event": "done", "found": False}
    process.stdin.close()
    assert process.wait(60) == 0


def test_the_process_ends_quietly_when_nobody_reads(process):
    send(process, *({"id": n, **ENDLESS} for n in range(5)))
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == 141
    assert b"Error" not in process.stderr.read()


def test_ctrl_c_ends_the_process_even_when_its_output_is_full(process):
    send(process, {"id": 0, **ENDLESS, "logprobs": 200})
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
