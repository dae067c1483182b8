"""Whether llguidance may work out forced text ahead, which gives drafts and the usual spelling of that text.

It works out all of it at once, in the engine's thread. For `a{3000000}`, or a rule that has no way to end, that would
hold up every request. So it may only where the text is sure to be short.
"""

import math
import operator
import re
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

from bosal.sampling.structure.gbnf import Either, Node, Reference, Repeat, Series

MOST_FORCED = 10_000
ROUNDS = 8
REPEAT_COUNT = re.compile(r'(?:[{~]\s*|"min(?:Length|Items)"\s*:\s*)0*([1-9][0-9]{0,8})')
LARK_RULE = re.compile(r"(?m)^[ \t]*+[?!]?([\w-]++)[^:\n\"/|]*+:")


def repeats_little(text: str) -> bool:
    """For a regex, a JSON schema or a reply's grammar. Optional spaces end the forced text between parts of JSON."""
    if '"$ref"' in text and '"minItems"' in text and '"whitespace_flexible"' in text:  # but not that of [[[[...
        return False
    products = accumulate(map(int, REPEAT_COUNT.findall(text)), operator.mul)  # as if each repeat held the next
    return all(product <= MOST_FORCED for product in products)


def lark_forces_little(text: str) -> bool:
    """Lark is not parsed here, so this needs a grammar that has no recursion and stays small when written out."""
    _, *parts = LARK_RULE.split(text)
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))
    if len(bodies) * 2 != len(parts) or '"$ref"' in text or "%lark" in text or not repeats_little(text):
        return False
    uses = {name: [word for word in re.findall(r"[\w-]+", body) if word in bodies] for name, body in bodies.items()}
    sizes: dict[str, int] = {}
    try:
        for name in TopologicalSorter(uses).static_order():
            sizes[name] = min(MOST_FORCED + 1, len(bodies[name]) + sum(sizes[used] for used in uses[name]))
    except CycleError:
        return False
    return max(sizes.values(), default=0) * math.prod(map(int, REPEAT_COUNT.findall(text))) <= MOST_FORCED


def gbnf_forces_little(rules: dict[str, Node]) -> bool:
    """Forced text starts the shortest way to finish, so it is short if every part has a short match."""
    lengths = dict.fromkeys(rules, math.inf)  # each round lowers these towards the truth
    longest = 0.0

    def shortest(node: Node) -> float:
        nonlocal longest
        match node:
            case Reference(name):
                length = lengths[name]
            case Series(items):
                length = sum(map(shortest, items))
            case Either(items):
                length = min(map(shortest, items))
            case Repeat(item, least, _):
                once = shortest(item)
                length = least * once if least else 0
            case _:
                return 1
        longest = max(longest, length)
        return length

    for turn in range(ROUNDS):
        longest = 0
        for name in reversed(rules) if turn % 2 == 0 else rules:
            lengths[name] = shortest(rules[name])
        if longest <= MOST_FORCED:
            return True
    return False
