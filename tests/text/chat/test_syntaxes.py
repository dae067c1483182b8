import json
import random

import jsonschema
import pytest

from bosal.errors import InvalidRequest
from tests.text.chat.kit import MARKER_KINDS, PING, TEMPLATES, WEATHER, Chat, tool

OSLO = ("weather", {"town": "Oslo 🦉", "days": 2})
JSON = '{"town": "Oslo 🦉", "days": 2}'
HERMES = f'<tool_call>\n{{"name": "weather", "arguments": {JSON}}}\n</tool_call>'
HERMES_PING = '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'
XML = "<tool_call>\n<function=weather>\n<parameter=town>\nOslo 🦉\n</parameter>\n<parameter=days>\n2\n</parameter>\n"
XML += "</function>\n</tool_call>"
ITEM, PING_ITEM = f'{{"name": "weather", "arguments": {JSON}}}', '{"name": "ping", "arguments": {}}'
GEMMA = '<|tool_call>call:weather{days:2,town:<|"|>Oslo 🦉<|"|>}<tool_call|>'

ONE_CALL = {
    "fallback": HERMES,
    "hermes": HERMES,
    "xml": XML,
    "llama": f'{{"name": "weather", "parameters": {JSON}}}',
    "mistral-list": f'[TOOL_CALLS][{ITEM[:-1]}, "id": "abc123XYZ"}}]',
    "mistral": f"[TOOL_CALLS]weather[CALL_ID]abc123XYZ[ARGS]{JSON}",
    "granite": f"<|tool_call|>[{ITEM}]",
    "harmony": f"<|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{JSON}",
    "gemma": GEMMA,
}
TWO_CALLS = {
    "hermes": f"{HERMES}\n{HERMES_PING}",
    "xml": f"{XML}\n<tool_call>\n<function=ping>\n</function>\n</tool_call>",
    "mistral-list": f"[TOOL_CALLS][{ITEM}, {PING_ITEM}]",
    "mistral": f"[TOOL_CALLS]weather[ARGS]{JSON}[TOOL_CALLS]ping[ARGS]{{}}",
    "granite": f"<|tool_call|>[{ITEM},{PING_ITEM}]",
    "gemma": GEMMA + "<|tool_call>call:ping{}<tool_call|>",
}
TOOLS = [WEATHER, PING]

every_syntax = pytest.mark.parametrize("name", TEMPLATES)
every_kind = pytest.mark.parametrize("markers", MARKER_KINDS)


def answer(name, text):
    return f"<|start|>assistant<|channel|>final<|message|>{text}" if name == "harmony" else text


@every_syntax
@every_kind
def test_auto_allows_text_or_a_call_that_follows_its_schema(name, markers):
    chat = Chat(TEMPLATES[name], markers)
    prompt = chat.prepare(tools=TOOLS)
    assert chat.accepts(prompt, ONE_CALL[name])
    assert chat.read(prompt, ONE_CALL[name]).parts == ("", "", [OSLO])
    for text in ["It is {cold} <today> [too].\n", '{"names": 1}']:
        assert chat.accepts(prompt, answer(name, text))
        assert chat.read(prompt, answer(name, text)).parts == (text, "", [])
    for right, wrong in [("weather", "wether"), ("town", "city"), ("2,", "2.5,"), (": 2", ": 2.5"), ("\n2", "\nx")]:
        if right in ONE_CALL[name]:
            assert not chat.accepts(prompt, ONE_CALL[name].replace(right, wrong))


@pytest.mark.parametrize("name", TWO_CALLS)
@every_kind
def test_parallel_calls_after_text_are_read_alike_however_chunks_split(name, markers):
    chat = Chat(TEMPLATES[name], markers)
    prompt, output = chat.prepare(tools=TOOLS), "Let me look.\n\n" + TWO_CALLS[name]
    assert chat.accepts(prompt, output)
    assert not chat.accepts(chat.prepare(tools=TOOLS, parallel_tool_calls=False), output)
    rng = random.Random(0)
    for share in (0, 0.05, 0.2, 0.5, 1):
        reply = chat.read(prompt, output, lambda index, share=share: rng.random() < share)
        assert reply.parts == ("Let me look.", "", [OSLO, ("ping", {})])
        assert [delta.index for delta in reply.deltas] == [0, 1]
        assert reply.deltas[0].id != reply.deltas[1].id
        assert reply.deltas[1].arguments == "{}"


def test_a_template_without_tools_gets_one_call_unless_more_are_asked_for():
    chat = Chat(TEMPLATES["fallback"])
    assert not chat.accepts(chat.prepare(tools=TOOLS), TWO_CALLS["hermes"])
    assert chat.accepts(chat.prepare(tools=TOOLS, parallel_tool_calls=True), TWO_CALLS["hermes"])


@every_syntax
def test_tool_choice_is_enforced(name):
    chat = Chat(TEMPLATES[name])
    required = chat.prepare(tools=TOOLS, tool_choice="required")
    assert chat.accepts(required, ONE_CALL[name])
    assert not chat.accepts(required, answer(name, "Good morning"))
    assert not chat.accepts(required, "")
    for function, is_allowed in [("weather", True), ("ping", False)]:
        named = chat.prepare(tools=TOOLS, tool_choice={"type": "function", "function": {"name": function}})
        assert chat.accepts(named, ONE_CALL[name]) == is_allowed
    none = chat.prepare(tools=TOOLS, tool_choice="none")
    assert none.tokens == chat.prepare().tokens
    assert chat.read(none, ONE_CALL[name]).calls == []


@every_syntax
@every_kind
def test_with_tools_and_a_schema_the_reply_is_a_call_or_follows_the_schema(name, markers):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    chat = Chat(TEMPLATES[name], markers)
    prompt = chat.prepare(tools=TOOLS, json_schema=schema)
    for output, is_allowed in [(ONE_CALL[name], True), (answer(name, '{"n": 1}'), True), (answer(name, "No"), False)]:
        assert chat.accepts(prompt, output, {"json_schema": schema}) == is_allowed


@every_syntax
def test_a_call_cut_off_anywhere_is_text_or_the_whole_call(name):
    chat = Chat(TEMPLATES[name], "text")
    prompt, output = chat.prepare(tools=TOOLS), ONE_CALL[name].removeprefix("<|start|>assistant")
    for end in range(len(output)):
        reply = chat.read(prompt, output[:end])
        assert reply.parts in [(output[:end], "", []), ("", "", [OSLO])]


SHORT = {"type": "string", "maxLength": 3}
POINT = {"type": "object", "properties": {"x": {"type": "boolean"}, "tag": SHORT}, "required": ["x"]}
HARD_TOOLS = [
    PING,
    tool("ping.all", {"a": {"type": "string"}, "ab": {"type": ["string", "null"]}, "b": {"enum": ["1", "12", "x y"]}}),
    tool("code", {"id": {"type": "string", "pattern": "^[a-c]+$", "maxLength": 3}, "any": {"const": "7"}}, ["id"]),
    tool(
        "draw",
        {
            "points": {"type": "array", "items": {"$ref": "#/$defs/point"}, "maxItems": 2},
            "centre": POINT,
            "flags": {"type": "array", "items": {"type": "boolean"}},
            "size": {"type": "integer", "minimum": 3, "maximum": 40},
        },
        ["size"],
        **{"$defs": {"point": {**POINT, "additionalProperties": False}}},
    ),
    tool("shut", {"never": False, "a": SHORT}),
    tool("odd", {'a "b">': SHORT}, ['a "b">']),
    tool("either", {"a": SHORT, "b": SHORT}, additionalProperties=False, anyOf=[{"required": ["a"]}]),
]


def wander(chat, prompt, rng):
    """Draws allowed tokens, leaning towards the ones that close a text."""
    matcher, tokens = chat.matcher(prompt), []
    closers = [chat.encode(text) for text in ('"', "}", "]", '<|"|>', "\n</parameter>\n")]
    while not matcher.is_stopped() and not (matcher.is_accepting() and rng.random() < 0.5):
        allowed = [token for token, bias in enumerate(matcher.compute_logit_bias()) if bias]
        step, closer = [rng.choice(allowed)], rng.choice(closers)
        if len(allowed) > 30 and matcher.validate_tokens(closer) == len(closer):
            step = closer
        assert matcher.consume_tokens(step), matcher.get_error()
        tokens += step
    return tokens


@every_syntax
@every_kind
def test_whatever_the_grammar_allows_is_read_as_valid_calls(name, markers):
    chat, rng = Chat(TEMPLATES[name], markers), random.Random(0)
    schemas = {t["function"]["name"]: t["function"].get("parameters", {"const": {}}) for t in HARD_TOOLS}
    prompt = chat.prepare(tools=HARD_TOOLS, tool_choice="required")
    for _ in range(12):
        reply = chat.read(prompt, wander(chat, prompt, rng))
        assert reply.text == ""
        assert reply.calls
        for function, arguments in reply.calls:
            jsonschema.validate(arguments, schemas[function])


@every_kind
def test_a_marker_inside_an_argument_stays_in_it(markers):
    chat = Chat(TEMPLATES["hermes"], markers)
    before, after = HERMES.split("Oslo 🦉")
    tokens = chat.encode(before) + chat.tokenizer.encode("</tool_call>") + chat.encode(after)
    assert chat.read(chat.prepare(tools=TOOLS), tokens).calls == [("weather", {"town": "</tool_call>", "days": 2})]


def test_text_that_spells_a_control_marker_is_no_call():
    chat = Chat(TEMPLATES["hermes"], "control")
    assert chat.read(chat.prepare(tools=TOOLS), chat.tokenizer.encode(HERMES)).parts == (HERMES, "", [])


@pytest.mark.parametrize("output", [XML, HERMES.replace("weather", "other"), HERMES.replace("2", "NaN")])
def test_a_malformed_call_is_returned_as_text(output):
    chat = Chat(TEMPLATES["hermes"])
    assert chat.read(chat.prepare(tools=TOOLS), output).parts == (output, "", [])


def test_an_xml_text_that_looks_like_a_number_stays_text():
    chat = Chat(TEMPLATES["xml"])
    reply = chat.read(chat.prepare(tools=TOOLS), XML.replace("Oslo 🦉", " 12\n"))
    assert reply.calls == [("weather", {"town": " 12\n", "days": 2})]


def test_llama_may_tag_its_call_and_may_quote_one_in_prose():
    chat = Chat(TEMPLATES["llama"])
    prompt, prose = chat.prepare(tools=TOOLS), "Write " + ONE_CALL["llama"]
    for output, parts in [("<|python_tag|>" + ONE_CALL["llama"], ("", "", [OSLO])), (prose, (prose, "", []))]:
        assert chat.accepts(prompt, output)
        assert chat.read(prompt, output).parts == parts


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tools": [{"name": "ping"}]}, r"tools\[0\] must have the form"),
        ({"tools": [PING, PING]}, "Two tools are named 'ping'"),
        ({"tools": [tool('say "hi"')]}, "letters, digits"),
        ({"tools": [tool("list", {}, type="array")]}, '"type": "object"'),
        ({"tools": [tool("set", {"a": {"enum": {1}}})]}, "only JSON values"),
        ({"tools": [tool("deep", json.loads('{"a":' * 200 + "{}" + "}" * 200))]}, "nested more than 100 levels"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": [PING], "tool_choice": {"function": {"name": "pong"}}}, "names 'pong'.*ping"),
        ({"tools": [PING], "tool_choice": "required", "regex": "a"}, "demands a call"),
    ],
)
def test_bad_tools_are_refused(options, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        Chat(TEMPLATES["hermes"]).prepare(**options)


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_allowed_tools_narrow_the_calls_and_leave_the_prompt(mode):
    chat = Chat(TEMPLATES["hermes"])
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": [PING]}}
    prompt = chat.prepare(tools=TOOLS, tool_choice=choice)
    assert prompt.tokens == chat.prepare(tools=TOOLS).tokens
    assert [chat.accepts(prompt, output) for output in (HERMES_PING, HERMES, "Hi")] == [True, False, mode == "auto"]


@every_syntax
def test_a_tool_that_is_not_strict_keeps_what_can_be_enforced(name):
    loose = tool("weather", {"town": {"type": "string"}, "days": {"type": "integer", "not": {"const": 9}}})
    loose["function"]["strict"] = False
    chat = Chat(TEMPLATES[name])
    prompt = chat.prepare(tools=[loose])
    assert chat.accepts(prompt, ONE_CALL[name])
    assert not chat.accepts(prompt, ONE_CALL[name].replace("2", "true"))
