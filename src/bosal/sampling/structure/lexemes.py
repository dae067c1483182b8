"""Turns GBNF rules into a Lark grammar that accepts exactly the same strings.

llguidance is fast inside a lexeme, so lexemes should be long. But its lexer is greedy and never backs up: while one
lexeme can take the next character, no other may end. So every part without recursion starts as one lexeme, and a
lexeme that could run over the end of another is split, until none can. A single character never can.
"""

from itertools import groupby

from bosal.sampling.structure.gbnf import Characters, Either, Lexeme, Node, Reference, Repeat, Series
from bosal.sampling.structure.overruns import OverrunSearch, TooMuchWork

# Rules are inlined into lexemes up to this many characters and classes, so that doubling rules cannot explode.
INLINE_SIZE = 500
# And up to this many in a whole grammar, so that many uses of one rule cannot.
ALL_INLINED_SIZE = 200_000
# A group counts as several, which keeps a chain of rules within the nesting that a regular expression may have.
GROUP_SIZE = 8


def gbnf_to_lark(rules: dict[str, Node]) -> str:
    lowered = _Inliner(rules).lowered()
    search = OverrunSearch()
    try:
        while overruns := search.find(lowered):
            lowered = {name: _split(body, overruns) for name, body in lowered.items()}
    except TooMuchWork:  # single characters are slower to match, but never wrong
        lowered = {name: _by_character(rules[name]) for name in lowered}
    names = {name: f"rule{number}" for number, name in enumerate(lowered)}
    lines = [f"{names[name]}: {_write(body, names)}" for name, body in lowered.items()]
    return "\n".join([f"start: {names['root']}", *lines])


class _Inliner:
    def __init__(self, rules: dict[str, Node]) -> None:
        self.rules = rules
        self.done: dict[str, Node] = {}
        self.started: set[str] = set()
        self.sizes: dict[Node, int] = {}
        self.room = ALL_INLINED_SIZE

    def lowered(self) -> dict[str, Node]:
        """The rules that the root uses, with every part that has no recursion wrapped as a lexeme."""
        self.lower(Reference("root"))
        return self.done

    def lower(self, node: Node) -> Node:
        match node:
            case Reference(name):
                if name not in self.started:
                    self.started.add(name)
                    self.done[name] = self.lower(self.rules[name])
                body = self.done.get(name)
                if not isinstance(body, Lexeme) or self.size(body.item) > min(INLINE_SIZE, self.room):
                    return node
                self.room -= self.size(body.item)
                return Lexeme(body.item)
            case Repeat(item, least, most):
                inner = self.lower(item)
                if isinstance(inner, Lexeme):
                    return Lexeme(Repeat(inner.item, least, most))
                return Repeat(inner, least, most)
            case Series(items) | Either(items) if not all(isinstance(item, Characters) for item in items):
                parts: list[Node] = []
                for regular, run in groupby(map(self.lower, items), lambda part: isinstance(part, Lexeme)):
                    if regular:
                        parts.append(Lexeme(type(node)(tuple(part.item for part in run if isinstance(part, Lexeme)))))
                    else:
                        parts.extend(run)
                return parts[0] if len(parts) == 1 else type(node)(tuple(parts))
        return Lexeme(node)

    def size(self, node: Node) -> int:
        if node not in self.sizes:
            match node:
                case Series(items):
                    self.sizes[node] = 2 + sum(map(self.size, items))
                case Either(items):
                    self.sizes[node] = GROUP_SIZE + sum(map(self.size, items))
                case Repeat(item):
                    self.sizes[node] = GROUP_SIZE + self.size(item)
                case _:
                    self.sizes[node] = 1
        return self.sizes[node]


def _split(node: Node, overruns: set[Lexeme]) -> Node:
    match node:
        case Lexeme(item) if node in overruns:
            return _open(item)
        case Series(items) | Either(items):
            return type(node)(tuple(_split(item, overruns) for item in items))
        case Repeat(item, least, most):
            return Repeat(_split(item, overruns), least, most)
    return node


def _by_character(node: Node) -> Node:
    match node:
        case Series(items) | Either(items) if items:
            return type(node)(tuple(map(_by_character, items)))
        case Repeat(item, least, most):
            return Repeat(_by_character(item), least, most)
    return node if isinstance(node, Reference) else Lexeme(node)


def _open(node: Node) -> Node:
    """Hands the outermost operator of a lexeme to the parser."""
    match node:
        case Series((item,)) | Either((item,)):
            return _open(item)
        case Series(items) | Either(items):
            return type(node)(tuple(map(Lexeme, items)))
        case Repeat(item, least, most):
            return Repeat(Lexeme(item), least, most)
    return Lexeme(node)


def _write(node: Node, names: dict[str, str] | None) -> str:
    """Lark text, or without `names` a regular expression."""
    match node:
        case Characters(((low, high),)) if low == high:
            return rf"\x{{{low:x}}}"
        case Characters(ranges):
            return "[" + "".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in ranges) + "]"
        case Reference(name) if names:
            return names[name]
        case Lexeme(item):
            pattern = _write(item, None)
            return f"/{pattern}/" if pattern else '""'
        case Series(items):
            return (" " if names else "").join(_write(item, names) for item in items)
        case Either(items):
            return "(" + "|".join(_write(item, names) for item in items) + ")"
        case Repeat(item, least, most) if most != 0:
            return f"({_write(item, names)}){{{least},{most or ''}}}"
    return '""' if names else ""
