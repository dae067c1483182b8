import json

import jsonschema
import numpy as np
import pydantic
import pytest

from bosal.errors import BosalError, InvalidRequest
from bosal.request import Options
from bosal.text.chat import ChatPrompt, ReasoningTokens
from tests.sampling.helpers import (
    END_OF_TURN,
    EOS,
    SIZE,
    TOOL,
    accepts,
    create,
    generate,
    liking,
    samplers,
    text,
    token,
)
from tests.support.external import DATA


def babble(seed):
    """Random logits that lean towards closing whatever is open."""
    rng, lean = np.random.default_rng(seed), liking('"', "}", "]", ",", EOS) / 14
    return lambda _: (rng.normal(0, 1, SIZE) + lean).astype(np.float32)


@pytest.mark.parametrize(
    ("options", "good", "bad"),
    [
        ({"choices": ["no", "no way", 'é"\\\n\x7f🦉', ""]}, ["no", "no way", 'é"\\\n\x7f🦉', ""], ["n", "no w"]),
        ({"regex": r"\d{2}/[a-c]+"}, ["12/a", "00/cab"], ["12/", "١٢/a", "12/ad"]),
        ({"regex": r"^a|b$"}, ["a", "b"], ["ab"]),
        ({"regex": ""}, [""], ["a"]),
        ({"grammar": '\ufeffstart: "a" NUMBER\r\nNUMBER: /[0-9]+/\r\n'}, ["a12"], ["a"]),
        ({"grammar": '?start: "a" | "b"'}, ["b"], ["c"]),
        ({"json_schema": {"type": "string", "pattern": "^a+$", "maxLength": 3}}, ['"aaa"'], ['"aaaa"', '"b"']),
        ({"json_schema": {"properties": {"a": {"not": {}}, "not": {}}}}, ['{"not":1}'], ['{"a":1}']),
        ({"json_schema": {"type": "array", "uniqueItems": False}}, ["[1, 1]", "[\n  1\n]"], ["[  1]", "[\n\n1]"]),
        ({"json_schema": {"$defs": {"unused": {"uniqueItems": True}}, "type": "null"}}, ["null"], ["1"]),
        ({"regex": "[ab](c{90000}){90000}|d"}, ["d"], ["ad"]),
        ({"regex": "[ab](c{90000}){90000}|d", "ban": ["e"]}, ["d"], ["ad", "acd"]),
        ({"json_schema": {"type": ["array", "null"], "minItems": 20_000}}, ["null"], ["[1]"]),
        ({"json_schema": {}}, ["null", "[1]"], ["x"]),
        (
            {"json_schema": {"properties": {"why": {}, "answer": {}}, "required": ["answer", "why"]}},
            ['{"why": 1, "answer": 2}'],
            ['{"answer": 2, "why": 1}'],
        ),
    ],
)
def test_output_follows_the_structure(options, good, bad):
    assert [string for string in good + bad if accepts(string, **options)] == good


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, "uniqueItems at #/properties/a"),
        ({"items": {"not": {"const": 1}}}, "not at #/items"),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "contains": {"const": 1}}, "contains at #"),
        ({"divisibleBy": 3}, "divisibleBy"),
        ({"items": {"format": "zork"}}, "zork.*format at #/items"),
        ({"items": {"oneOf": [{"type": "integer"}, {"minimum": 2}]}}, "oneOf at #/items"),
        ({"x-guidance": {"lenient": True}, "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "minLength"),
        ({"type": "strnig"}, "strnig"),
        ({"not": {}}, "satisfiable"),
        ({"$ref": "#/$defs/missing"}, "missing"),
        ({"$ref": "#"}, "json_schema"),
        ({"const": {1, 2}}, "not JSON"),
    ],
)
def test_what_cannot_be_enforced_is_named(schema, message):
    with pytest.raises(InvalidRequest, match=message):
        samplers().check(Options(json_schema=schema))


class Line(pydantic.BaseModel):
    item: str = pydantic.Field(max_length=4)
    count: int = pydantic.Field(ge=1, le=9)


class Invoice(pydantic.BaseModel):
    lines: list[Line] = pydantic.Field(min_length=1, max_length=2)
    paid: bool


@pytest.mark.parametrize("seed", range(5))
def test_finished_output_is_parsed_and_cut_off_output_is_not(seed):
    sampler = create(json_schema=Invoice, seed=seed)
    start = generate(sampler, babble(seed), 4)
    assert sampler.parsed(text(start)) is None
    output = text(start + generate(sampler, babble(seed), 2000))
    assert sampler.parsed(output) == Invoice(**json.loads(output))


def test_a_models_own_validator_fails_with_the_text():
    class Picky(pydantic.BaseModel):
        @pydantic.model_validator(mode="after")
        def refuse(self):
            raise ValueError("never good enough")

    sampler = create(json_schema=Picky, temperature=0)
    output = text(generate(sampler, liking("}")))
    with pytest.raises(BosalError, match=r"(?s)'\{\}'.*never good enough"):
        sampler.parsed(output)


@pytest.mark.parametrize("end", [EOS, END_OF_TURN])
def test_end_tokens_come_only_once_the_text_is_complete(end):
    assert generate(create(regex="a{2,4}", temperature=0), liking(end, "a")) == [token("a")] * 2 + [end]
    assert generate(create(regex="a{2,4}", temperature=0, ignore_eos=True), liking(end, "a")) == [token("a")] * 4


@pytest.mark.parametrize("options", [{"regex": "<tool>x?"}, {"regex": "(?s:.+)"}, {"grammar": "start: A\nA: ~/a/"}])
def test_a_control_token_is_not_text(options):
    assert create(temperature=0, **options).sample(liking(TOOL, "<"))[0] == token("<")


def test_forced_text_gets_no_space_before_it():
    sampler = samplers(space_prefix=True).create(Options(choices=["New York"], temperature=0))
    assert generate(sampler, liking()) == [token("New"), token(" York")]


def test_only_accepting_advances_and_an_error_stays():
    sampler = create(choices=["yes", "no"], temperature=0)
    assert [sampler.sample(liking(word))[0] for word in ("yes", "no")] == [token("yes"), token("no")]
    for step in (lambda: sampler.accept(token("x")), lambda: sampler.sample(liking("yes"))):
        with pytest.raises(InvalidRequest, match="could not be followed"):
            step()
    assert text(generate(create(choices=["yes", "no"], temperature=0), liking("no"))) == "no"


def chat(opening="", grammar=None):
    opening, closing = (tuple(map(token, marker)) for marker in (opening, "</t>"))
    return ChatPrompt([1], None, grammar, ReasoningTokens(opening, closing, "</t>"))


def script(*pieces):
    return lambda tokens: liking(pieces[len(tokens)] if len(tokens) < len(pieces) else EOS, "7")


@pytest.mark.parametrize(
    ("opening", "budget", "wanted", "expected"),
    [
        ("", None, "hm</t>x", "hm</t>7"),
        ("<t>", None, "<??hm</t>x", "<t>hm</t>7"),
        ("<t>", None, "x", "7"),
        ("", 2, "hmmmmmm", "hm</t>7"),
        ("<t>", 0, "<hmmmmmm", "<t></t>7"),
        ("", 2, "", "77</t>7"),
        ("", 6, ["<", "/", "t", ">7"], "</t777</t>7"),
    ],
)
def test_reasoning_is_free_within_its_budget(opening, budget, wanted, expected):
    sampler = create(chat=chat(opening), regex=r"\d", reasoning_budget=budget, temperature=0)
    assert text(generate(sampler, script(*wanted))) == expected


def test_a_budget_needs_no_structure():
    assert text(generate(create(chat=chat(), reasoning_budget=1, temperature=0), script(*"hmmmmok"))) == "h</t>ok"


def test_a_reply_is_a_tool_call_or_the_answer():
    reply = ChatPrompt([1], None, f'start: @answer | <[{TOOL}]> %json {{"const": 5}} <[{END_OF_TURN}]>')
    options = {"chat": reply, "json_schema": {"const": 7}, "temperature": 0}
    assert generate(create(**options), liking(TOOL)) == [TOOL, token("5"), END_OF_TURN]
    assert generate(create(**options), liking("7")) == [token("7")]


def test_a_tool_may_have_an_optional_argument_that_nothing_fits():
    schema = {"properties": {"a": {"not": {}}, "b": {"const": 1}}, "additionalProperties": False, "x-guidance": {}}
    reply = ChatPrompt([1], None, f"start: call\ncall: %json {json.dumps(schema)}")
    assert [accepts(output, chat=reply) for output in ('{"b":1}', '{"a":1}')] == [True, False]


@pytest.mark.external
def test_public_schemas_accept_nothing_invalid():
    files, compiled, finished = sorted((DATA / "schemas").glob("*.json")), 0, 0
    for number, file in enumerate(files):
        case = json.loads(file.read_text(encoding="utf-8"))
        schema = case["schema"]
        try:
            sampler = create(json_schema=schema, seed=number)
        except InvalidRequest:
            continue
        compiled += 1
        for instance in case.get("tests", []):
            if not instance["valid"]:
                assert not accepts(json.dumps(instance["data"], ensure_ascii=False), json_schema=schema), file.name
        output = text(generate(sampler, babble(number), 1500))
        if sampler.finished:
            finished += 1
            jsonschema.validate(sampler.parsed(output), schema)
    print(f"{compiled} of {len(files)} schemas compile, and {finished} outputs finish")
    assert compiled >= 0.75 * len(files) and finished >= compiled / 2


def test_objects_nest_as_deep_as_llguidance_reads():
    schema = {"enum": [1]}
    for _ in range(61):
        schema = {"type": "object", "properties": {"a": schema}, "required": ["a"]}
    assert accepts('{"a":' * 61 + "1" + "}" * 61, json_schema=schema)
    with pytest.raises(InvalidRequest, match="more than 122 levels"):
        create(json_schema={"properties": {"a": schema}})
