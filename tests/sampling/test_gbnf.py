import functools
import itertools
import json
import random

import pytest

from bosal.errors import InvalidRequest
from bosal.sampling.structure import lexemes, overruns
from bosal.sampling.structure.gbnf import Characters, Either, Reference, Repeat, Series, read_gbnf
from tests.sampling.helpers import accepts, create
from tests.support.external import DATA


def recognizes(rules, string):
    """By brute force, with no lexer: where each node can end, repeated until left recursion has settled."""
    known = {}

    def sweep():
        @functools.cache
        def ends(node, start):
            match node:
                case Characters(ranges):
                    fits = start < len(string) and any(low <= ord(string[start]) <= high for low, high in ranges)
                    return {start + 1} if fits else set()
                case Reference(name):
                    return known.setdefault((name, start), set())
                case Either(items):
                    return set().union(*(ends(item, start) for item in items))
                case Series(items):
                    return functools.reduce(step, items, {start})
                case Repeat(item, least, most):
                    found = places = functools.reduce(step, [item] * least, {start})
                    for _ in range(len(string) if most is None else most - least):
                        places = step(places, item) - found
                        found = found | places
                    return found

        def step(places, node):
            return set().union(*(ends(node, place) for place in places))

        before = dict(known)
        for name, start in reversed(before):
            known[name, start] = ends(rules[name], start)
        return known != before

    known["root", 0] = set()
    while sweep():
        pass
    return len(string) in known["root", 0]


def random_expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(['"a"', '"b"', '"ab"', '"ba"', '"aab"', '""', "[ab]", "[^a]", *names, *names])
    first, second = (random_expression(rng, names, depth - 1) for _ in range(2))
    repeated = f"({first}){rng.choice(['*', '+', '?', '{2}', '{1,2}', '{2,}', '{0}'])}"
    return rng.choice([f"{first} {second}", f"{first} {second}", f"({first} | {second})", repeated])


@pytest.mark.parametrize("seed", range(60))
def test_random_grammars_keep_their_language(seed):
    rng = random.Random(seed)
    uses = {"root": ["root", "x", "y"], "x": ["x", "y"], "y": []}
    grammar = "\n".join(f'{name} ::= {random_expression(rng, names, 3)} | "bb"' for name, names in uses.items())
    rules = read_gbnf(grammar)
    for string in ("".join(letters) for size in range(6) for letters in itertools.product("ab", repeat=size)):
        assert accepts(string, grammar=grammar) == recognizes(rules, string), (grammar, string)


@pytest.mark.parametrize(
    ("grammar", "good", "bad"),
    [
        ('root ::= word "s" | "(" root ")"\nword ::= [a-z]+', ["cats", "(ss)"], ["s", "cat"]),
        ('root ::= "ab" root "!" | "abc"', ["ababc!", "abc"], ["ab!"]),
        ("root ::= .", ["\n", "龘", "🦉"], ["", "ab"]),
        (r'root ::= "\u00e9\x41\U0001F989\\\"" [\]\[/&&^-]', ['éA🦉\\"&', 'éA🦉\\"-', 'éA🦉\\"]'], ['éA🦉\\"a']),
        ('root ::= a-b a_b aB start\na-b ::= "1"\na_b ::= "2"\naB ::= "3"\nstart ::= "4"', ["1234"], ["1114"]),
        ('\ufeff# note\r\n\r\nroot ::= "a#" # more\r\n  | x\r\nx ::= | "b"\r\n', ["a#", "b", ""], ["a"]),
        pytest.param("\n" * 400_000 + 'root ::= "a"', ["a"], [], id="blank lines"),
        ('root ::= "x"{2,3}', ["xx", "xxx"], ["x", "xxxx"]),
    ],
)
def test_notation(grammar, good, bad):
    assert [string for string in good + bad if accepts(string, grammar=grammar)] == good


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= "a"\nx ::= missing', "line 2.*'missing' is not defined"),
        ('root ::= "a', "closing mark"),
        ('root ::= ("a"', "expected '\\)'"),
        ('root ::= "a" )', "expected a rule"),
        ("root ::= [z-a]", "backwards"),
        ('root ::= "a"{3,2}', "in order"),
        ('root ::= "a"\nroot ::= "b"', "twice"),
        ("", "no first rule"),
        ("root ::= root", "no text matches"),
        ("root ::= " + "(" * 5000, "nested too deeply"),
        ("#" * 600_000, "longer than"),
        ("start: missing", "missing"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_grammar_is_refused(grammar, message):
    with pytest.raises(InvalidRequest, match=message):
        create(grammar=grammar)


def test_doubling_rules_do_not_explode():
    grammar = "\n".join(["root ::= r0", *(f"r{n} ::= r{n + 1} | r{n + 1} r{n + 1}" for n in range(14)), 'r14 ::= "ab"'])
    assert accepts("abab", grammar=grammar) and not accepts("aba", grammar=grammar)


def test_a_long_chain_of_rules_works():
    grammar = "\n".join(["root ::= r0", *(f'r{n} ::= "a" r{n + 1}?' for n in range(120)), 'r120 ::= "a"'])
    assert accepts("a" * 121, grammar=grammar) and not accepts("a" * 122, grammar=grammar)


def derive(rules, node, rng, depth=0):
    match node:
        case Characters(ranges):
            low, high = rng.choice(ranges)
            return chr(rng.randint(low, min(high, low + 90)))
        case Reference(name):
            return derive(rules, rules[name], rng, depth + 1) if depth < 12 else "1"
        case Either(items):
            return derive(rules, rng.choice(items), rng, depth)
        case Series(items):
            return "".join(derive(rules, item, rng, depth) for item in items)
        case Repeat(item, least, most):
            count = rng.randint(least, min(most or 9, least + (2 if depth < 3 else 1)))
            return "".join(derive(rules, item, rng, depth) for _ in range(count))


@pytest.mark.external
@pytest.mark.parametrize("name", ["arithmetic", "c", "chess", "english", "japanese", "json", "json_arr", "list"])
def test_public_grammars_keep_their_language(name):
    grammar = (DATA / "grammars" / f"{name}.gbnf").read_text(encoding="utf-8")
    rules, rng, verdicts = read_gbnf(grammar), random.Random(0), set()
    for _ in range(40):
        string = derive(rules, rules["root"], rng)[:120]
        cut = rng.randint(0, len(string))
        for each in (string, string[:cut] + rng.choice(["", " ", "a", '"']) + string[cut + 1 :]):
            verdicts.add(verdict := recognizes(rules, each))
            assert accepts(each, grammar=grammar) == verdict, json.dumps(each)
    assert verdicts == {True, False}


def test_a_long_list_of_words_in_a_recursive_grammar_stays_one_lexeme():
    words = ["".join(letters) for letters in itertools.product("abcdefgh", repeat=4)]
    grammar = 'root ::= word | "(" root ")"\nword ::= ' + " | ".join(map(json.dumps, words))
    assert lexemes.gbnf_to_lark(read_gbnf(grammar)).count("/") == 6
    assert [accepts(string, grammar=grammar) for string in ("(abgh)", "(abg)")] == [True, False]


def test_a_grammar_too_large_to_search_keeps_its_language(monkeypatch):
    monkeypatch.setattr(overruns, "MAX_WORK", 5)
    grammar = 'root ::= word "s" | "<" root ">" | ""\nword ::= [a-z]{1,4}'
    assert [string for string in ("cats", "<ss>", "<>", "s", "cat") if accepts(string, grammar=grammar)] == [
        *("cats", "<ss>", "<>")
    ]
