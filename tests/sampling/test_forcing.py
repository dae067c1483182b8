import pytest

from bosal.request import Options
from tests.sampling.helpers import create, generate, liking, samplers, text
from tests.text.chat.kit import TEMPLATES, Chat, tool

DOUBLING = "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(40)) + 'r40 ::= "a"'


@pytest.mark.parametrize(
    "grammar",
    [
        'root ::= "b" x\nx ::= "a" x "c"',
        f'root ::= "b" r0\n{DOUBLING}',
        'root ::= "b" ("a"{9999}){9999}',
        'start: "b" x\nx: "a" x',
        f'start: "b" r0\n{DOUBLING.replace(" ::=", ":")}',
        'start: "b" "a" ~ 3000000',
    ],
    ids=range(6),
)
def test_endless_forced_text_comes_a_token_at_a_time(grammar):
    sampler = create(grammar=grammar, temperature=0)
    assert text(generate(sampler, liking(ord("b") + 6, ord("a") + 6), limit=4)) == "baaa"
    assert sampler.forced() == []


@pytest.mark.parametrize(
    "grammar", ['root ::= "New York" list\nlist ::= "," list | ""', 'start: "New York" mark\nmark: "!" | "?"']
)
def test_short_forced_text_is_known_ahead(grammar):
    assert text(create(grammar=grammar).forced()) == "New York"


def test_a_long_choice_is_spelled_whole():
    choice = "é New York" * 150
    assert text(generate(samplers().create(Options(choices=[choice], seed=0)), liking(), limit=2000)) == choice


def test_a_tool_cannot_force_brackets_without_end():
    nested = {"type": "array", "minItems": 1, "items": {"$ref": "#/properties/a"}}
    prompt = Chat(TEMPLATES["hermes"], "text").prepare(tools=[tool("f", {"a": nested}, ["a"])], tool_choice="required")
    sampler = create(chat=prompt, temperature=0)
    assert "[[[[" in text(generate(sampler, liking(ord("[") + 6), limit=80))
