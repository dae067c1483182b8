"""Reads llama.cpp's GBNF notation into a tree for each rule."""

import re
import sys
from dataclasses import dataclass
from typing import NoReturn

from bosal.errors import InvalidRequest

MAX_REPEAT = 100_000


@dataclass(frozen=True, eq=False)
class Characters:
    """One character out of some inclusive ranges of code points."""

    ranges: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Reference:
    name: str


@dataclass(frozen=True, eq=False)
class Series:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Either:
    items: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    item: "Node"
    least: int
    most: int | None


@dataclass(frozen=True, eq=False)
class Lexeme:
    """A part without references, which llguidance matches as one regular expression."""

    item: "Node"


Node = Characters | Reference | Series | Either | Repeat | Lexeme

SPACE = r"(?:\s|#[^\r\n]*)*+"
NAME = r"[A-Za-z0-9_-]++"
CHARACTER = r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\[nrt\\\"'\[\]^/-]|[^\\]"
REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
SURROGATES = (0xD800, 0xDFFF)


def read_gbnf(text: str) -> dict[str, Node]:
    return _Reader(text).rules()


def _without(excluded: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """The code points in none of the ranges."""
    ranges, start = [], 0
    for low, high in [*sorted(excluded), (sys.maxunicode + 1, sys.maxunicode + 1)]:
        if low > start:
            ranges.append((start, low - 1))
        start = max(start, high + 1)
    return ranges


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.uses: dict[str, int] = {}
        self.singles: dict[int, Characters] = {}

    def rules(self) -> dict[str, Node]:
        rules: dict[str, Node] = {}
        while not self.take(SPACE + r"\Z"):
            self.take(SPACE)
            name = (self.take(f"({NAME}){SPACE}::=") or self.fail("expected a rule such as 'name ::= ...'"))[1]
            if name in rules:
                self.fail(f"the rule '{name}' is defined twice")
            rules[name] = self.either()
        for name, position in self.uses.items():
            if name not in rules:
                self.position = position
                self.fail(f"the rule '{name}' is not defined")
        if "root" not in rules:
            raise InvalidRequest("The grammar has no first rule. Name it 'root ::=' in GBNF, or 'start:' in Lark.")
        return rules

    def either(self) -> Node:
        options = [self.series()]
        while self.take(r"\|"):
            options.append(self.series())
        return options[0] if len(options) == 1 else Either(tuple(options))

    def series(self) -> Node:
        items = []
        while item := self.atom():
            while repeat := self.take(SPACE + r"(?:([*+?])|\{\s*(\d{1,9})\s*(,\s*(\d{1,9})?\s*)?\})"):
                item = Repeat(item, *(REPEATS[repeat[1]] if repeat[1] else self.counts(repeat)))
            items.append(item)
        return items[0] if len(items) == 1 else Series(tuple(items))

    def counts(self, repeat: re.Match[str]) -> tuple[int, int | None]:
        least = int(repeat[2])
        most = int(repeat[4]) if repeat[4] else None if repeat[3] else least
        if not least <= (least if most is None else most) <= MAX_REPEAT:
            self.fail(f"repeat counts must be in order and at most {MAX_REPEAT:,}")
        return least, most

    def atom(self) -> Node | None:
        self.take(SPACE)
        if self.take('"'):
            points: list[int] = []
            while not self.take('"'):
                points += map(ord, plain[0]) if (plain := self.take(r'[^"\\]+')) else [self.character()]
            return Series(tuple(map(self.single, points)))
        if opening := self.take(r"\[(\^?)"):
            ranges = []
            while not self.take(r"\]"):
                low = self.character()
                ranges.append((low, self.character() if self.take(r"-(?!\])") else low))
            if any(low > high for low, high in ranges):
                self.fail("a range of characters runs backwards")
            return self.characters(_without(ranges) if opening[1] else ranges)
        if self.take(r"\."):
            return self.characters([(0, sys.maxunicode)])
        if self.take(r"\("):
            group = self.either()
            return group if self.take(r"\)") else self.fail("expected ')'")
        if name := self.take(f"{NAME}(?!{SPACE}::=)"):
            self.uses.setdefault(name[0], name.start())
            return Reference(name[0])
        return None

    def single(self, point: int) -> Characters:
        """Literals share these: the garbage collector stops every thread for as long as it takes to count objects."""
        if point not in self.singles:
            self.singles[point] = self.characters([(point, point)])
        return self.singles[point]

    def characters(self, ranges: list[tuple[int, int]]) -> Characters:
        encodable = _without([*_without(ranges), SURROGATES])
        return Characters(tuple(encodable)) if encodable else self.fail("no character matches this")

    def character(self) -> int:
        written = (self.take(CHARACTER) or self.fail("expected a character, a known escape or a closing mark"))[0]
        if len(written) <= 2:
            return ord({r"\n": "\n", r"\r": "\r", r"\t": "\t"}.get(written, written[-1]))
        point = int(written[2:], 16)
        return point if point <= sys.maxunicode else self.fail(f"{written} is no character")

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := re.compile(pattern).match(self.text, self.position):
            self.position = found.end()
        return found

    def fail(self, problem: str) -> NoReturn:
        line = self.text.count("\n", 0, self.position) + 1
        near = self.text[max(0, self.position - 20) : self.position + 20]
        raise InvalidRequest(f"The GBNF grammar is invalid at line {line}, near {near!r}: {problem}.")
