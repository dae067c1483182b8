"""What clients send and models write: NDJSON, request bodies, GBNF and replies.

Each byte of the input picks a fragment or a value, so that most inputs get past the first check.
"""

import io
import itertools
import json
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import bosal
from bosal.frontends.batch.answers import Job, answer_lines
from bosal.frontends.batch.lines import Line
from bosal.frontends.openai import spellings
from bosal.frontends.stdio.server import Server
from bosal.request import Request
from bosal.sampling.structure.gbnf import read_gbnf
from tests.sampling.helpers import accepts, create
from tests.sampling.test_gbnf import recognizes
from tests.support.models import write_model
from tests.text.chat.kit import MARKER_KINDS, MARKERS, PING, TEMPLATES, WEATHER, Chat, call, tool, user
from tests.text.chat.test_syntaxes import ONE_CALL, TWO_CALLS

FOLDER = tempfile.TemporaryDirectory()
KEYS = [*Request.model_fields, "role", "content", "prefix", "type", "function", "name", "properties", "required"]
KEYS += ["parameters", "enum", "items", "$ref", "anyOf", "pattern", "format", "x-guidance", "schema", "1"]
VALUES = [None, True, False, -1, 0, 1, 2, 300, 2**31, 2**64, 10**400, 0.5, 1e308, "", "a", "#", "\0", "🦉", "(", "a|b"]
VALUES += ["user", "assistant", "tool", "object", "string", "required", "json_schema", 'root ::= "a"', "start: /a/"]
VALUES += [user("Hi"), PING, [WEATHER], [user("Hi"), {"role": "assistant", "tool_calls": [call("1", "ping")]}]]
BODY_KEYS = [*spellings.RENAMED, *spellings._READERS, "n", "echo", "options", "continue_final_message", "best_of"]
OPS = {
    "generate": {"prompt": "a"},
    "chat": {"messages": "Hi"},
    "register": {"name": "a", "regex": "a"},
    "cancel": {"target": 0},
    "classify": {"text": "a", "labels": ["a", "b"]},
    "detokenize": {"tokens": [1]},
    "session_fork": {"session": "a", "to": "#"},
    "session_rewind": {"session": "a", "turn": 0},
    **{op: {"text": "abc"} for op in ("perplexity", "tokenize", "search_tokens")},
    **{op: {"session": "a"} for op in ("session_open", "session_messages", "session_close")},
    **{op: {} for op in ("info", "unload")},
}
LINE_KEYS = ["id", "op", "session", "stream", "text", "labels", "question", "tokens", "limit", "window", "context"]
LINE_KEYS += ["turn", "to", "target", "system", "metadata"]
GBNF = ['"a"', '"b"', '"ab"', '""', "[ab]", "[^a]", ".", " root ", " x ", " y ", "|", "*", "+", "?", "{2}", "{0,2}"]
GBNF += ["{2,}", "{0}", "(", ")", '("a"|x)', '("b" y?)', '"', "[", "]", "-", "\\", "\\x00", "{99999}", "#", "\n", "::="]
SPOKEN = [
    *MARKERS,
    *ONE_CALL.values(),
    *TWO_CALLS.values(),
    "<|end|>",
    "analysis",
    "final",
    "assistant",
    "🦉",
    " ",
    "\n",
]
SPOKEN += [
    *'{}[]:,"<\\1',
    "\\ud800",
    "1e999",
    "null",
    '{"name":',
    '"ping"',
    '"arguments":',
    "call:ping",
    "<function=ping>",
]
SPOKEN += ["</function>", "<parameter=town>\n", "\n</parameter>\n", "commentary to=functions.ping", "[" * 2000]


def ndjson(data):
    """Every line that is not blank gets exactly one last event, and none tells of a fault."""
    lines = [b'{"id":"s","op":"session_open","session":"a"}']
    for number, part in enumerate(data.split(b"\xff")):
        picks = iter(part)
        if next(picks, 0) < 32:
            lines += part.split(b"\n")
        else:
            op = _pick(picks, [*OPS])
            lines.append(json.dumps({"id": number, "op": op} | OPS[op] | _fields(picks, LINE_KEYS)).encode())
    text, output, model = b"\n".join(lines), io.BytesIO(), _model()
    if any(word in text for word in (b"path", b"against", b"\\u006", b"\\u007")):  # the target touches no file
        return
    with mock.patch("bosal.frontends.stdio.ops.load", return_value=model), mock.patch.object(model, "close"):
        Server(io.BytesIO(text), output, print).serve({"model": "tiny"})
    events = [json.loads(line) for line in output.getvalue().splitlines()]
    kinds = Counter(event["event"] for event in events)
    assert kinds["done"] + kinds["error"] == sum(bool(line.removeprefix(b"\xef\xbb\xbf").strip()) for line in lines)
    assert not [event for event in events if event.get("error", {}).get("code") == "error"], lines


def body(data):
    """A body for either completion endpoint is answered or refused."""
    picks, records = iter(data), []
    start = _pick(picks, [{"prompt": "a"}, {"messages": "Hi"}, {"messages": "Hi", "tools": [tool("f", {"a": {}})]}])
    line = json.dumps({"custom_id": "a", "body": start | _fields(picks, BODY_KEYS)}).encode()
    answer_lines(Job("tiny", "tiny", None, {}), _model(), [Line(1, line)], records.append)
    assert [json.loads(record)["response"]["status_code"] for record in records] in ([200], [400]), (line, records)


def gbnf(data):
    """A grammar is refused, or accepts the strings that a recognizer without a lexer does."""
    bodies = ["".join(GBNF[byte % len(GBNF)] for byte in part) for part in [*data[:24].split(b"\xff"), b"", b"\1"]]
    grammar = "\n".join(f"{name} ::= {text}" for name, text in zip(("root", "x", "y"), bodies, strict=False))
    with suppress(bosal.InvalidRequest):
        create(grammar=grammar)
        rules = read_gbnf(grammar)
        for string in ("".join(letters) for size in range(4) for letters in itertools.product("ab", repeat=size)):
            assert "99999" in grammar or accepts(string, grammar=grammar) == recognizes(rules, string), (
                grammar,
                string,
            )


def reply(data):
    """A reply is read alike token by token and in one piece."""
    picks = iter(data)
    chat, prompt = _chat(
        _pick(picks, [*TEMPLATES]), _pick(picks, MARKER_KINDS), _pick(picks, ["", "<think>", "[THINK]"])
    )
    tokens = []
    for byte in picks:
        if byte < 208:
            tokens += chat.encode(SPOKEN[byte % len(SPOKEN)])
        else:  # takes a few tokens back, perhaps to the middle of a character
            del tokens[-(byte - 207) :]
    assert chat.read(prompt, tokens).parts == chat.read(prompt, tokens, lambda index: False).parts


def _pick(picks, items):
    return items[next(picks, 0) % len(items)]


def _fields(picks, keys):
    return {_pick(picks, keys + KEYS): _value(picks, 4) for _ in range(next(picks, 0) % 4)}


def _value(picks, depth):
    kind, count = divmod(next(picks, 0) % 12, 3)
    if kind < 2 or not depth:
        return _pick(picks, VALUES)
    if kind == 2:
        return [_value(picks, depth - 1) for _ in range(count)]
    return {_pick(picks, KEYS): _value(picks, depth - 1) for _ in range(count)}


@cache
def _model():
    return bosal.load(write_model(Path(FOLDER.name, "tiny.gguf"), context=640), threads=1)


@cache
def _chat(syntax, markers, ending):
    chat = Chat(TEMPLATES[syntax] + ending, markers)
    return chat, chat.prepare(tools=[WEATHER, PING])
