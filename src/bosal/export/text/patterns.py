"""A pre-tokenizer's regular expressions, as classes of characters and one automaton for each.

An automaton has a row for each state, and a column for each class and a last one for the end of the text. An entry is
twice the next state, plus 1 if a match ends before this character. Its last match is the one that backtracking finds,
because a state lists its threads in the order in which backtracking tries them, and a match drops those after it.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers.pre_tokenizers import Split

from bosal.export.text.tables import Sections
from bosal.text.byte_level import ALPHABET, as_json
from bosal.text.pre_tokenizers import SPACES

DEAD, START = 0, 1
CODE_POINTS = 0x110000
_IN_CLASS = r"\\.|[^\[\]\\]"
_LEXEME = re.compile(rf"\(\?[:!]|\{{[\d,]+\}}|\[(?:{_IN_CLASS}|\[(?:{_IN_CLASS})+\])+\]|\\p\{{\w+\}}|\\?.", re.DOTALL)
_REPEATS = {"?": "{0,1}", "*": "{0,}", "+": "{1,}"}


class Step(NamedTuple):
    kind: str  # "take" an atom, go on "unless" it comes next, go on at the "end", "fork", or "match"
    following: list[int]
    atom: str = ""


Part = Callable[[int], int]  # adds its steps before a given step, and gives the first of them


class Program:
    """Reads the syntax that the pre-tokenizers use: groups, greedy repeats, (?!atom), and $ for the text's end."""

    def __init__(self, pattern: str) -> None:
        self.steps = [Step("match", [])]
        # An automaton has no stack to spare, and the blocks would take hundreds of states.
        self._unread: list[str] = _LEXEME.findall(pattern.replace(SPACES, r"\s+(?!\S)|\s+") + ")")[::-1]
        self._first = self._group()(0)

    def automaton(self, classes: Sequence[frozenset[str]]) -> list[int]:
        """A class is given as the atoms that match its characters."""
        states: list[tuple[int, ...]] = [(), (self._first,)]
        entries = []
        for state in states:
            for atoms in (*classes, None):
                following, is_match = self._advance(state, atoms)
                if following not in states:
                    states.append(following)
                entries.append(2 * states.index(following) + is_match)
        return entries

    def _advance(self, state: tuple[int, ...], atoms: frozenset[str] | None) -> tuple[tuple[int, ...], bool]:
        waiting, seen, reached = list(reversed(state)), set(), []
        while waiting and waiting[-1] != 0:
            if (index := waiting.pop()) not in seen:
                seen.add(index)
                kind, following, atom = self.steps[index]
                is_next = atoms is not None and atom in atoms
                if kind == "take" and is_next:
                    reached += following
                elif kind == "fork" or (kind == "unless" and not is_next) or (kind == "end" and atoms is None):
                    waiting += reversed(following)
        return tuple(dict.fromkeys(reached)), bool(waiting)

    def _add(self, kind: str, following: list[int], atom: str = "") -> int:
        self.steps.append(Step(kind, following, atom))
        return len(self.steps) - 1

    def _group(self) -> Part:
        choices: list[list[Part]] = [[]]
        while (lexeme := self._unread.pop()) != ")":
            if lexeme == "|":
                choices.append([])
            elif repeat := re.fullmatch(r"\{(\d+)(,?)(\d*)\}", _REPEATS.get(lexeme, lexeme)):
                most = repeat[3] if repeat[2] else repeat[1]
                choices[-1].append(self._repeated(choices[-1].pop(), int(repeat[1]), int(most) if most else None))
            else:
                choices[-1].append(self._part(lexeme))
        return lambda after: self._add("fork", [_chain(parts, after) for parts in choices])

    def _part(self, lexeme: str) -> Part:
        if lexeme == "(?:":
            return self._group()
        kind, atom = "end" if lexeme == "$" else "take", lexeme
        if lexeme == "(?!":
            kind, atom, _ = "unless", self._unread.pop(), self._unread.pop()
        return lambda after: self._add(kind, [after], "" if kind == "end" else atom)

    def _repeated(self, part: Part, least: int, most: int | None) -> Part:
        def add(after: int) -> int:
            rest = after
            if most is None:
                rest = self._add("fork", [])
                self.steps[rest].following.extend([part(rest), after])
            for _ in range(least, most or 0):
                rest = self._add("fork", [part(rest), after])
            return _chain([part] * least, rest)

        return add


def _chain(parts: list[Part], after: int) -> int:
    for part in reversed(parts):
        after = part(after)
    return after


def pattern_sections(patterns: Sequence[str]) -> tuple[Sections, int]:
    """The sections, and the number of classes."""
    programs = [Program(pattern) for pattern in patterns]
    atoms = sorted({step.atom for program in programs for step in program.steps if step.atom})
    starts = np.unique(np.concatenate([[0], *map(_edges, atoms)]))
    inside = {atom: np.searchsorted(_edges(atom), starts, "right") % 2 for atom in atoms}
    matching = [frozenset(atom for atom in atoms if inside[atom][index]) for index in range(len(starts))]
    classes = list(dict.fromkeys(matching))
    return {
        "class_starts": [starts.tolist()],
        "classes": [[classes.index(each) for each in matching]],
        "automata": [program.automaton(classes) for program in programs],
    }, len(classes)


@cache
def _edges(atom: str) -> NDArray[np.intp]:
    """Where runs of the atom's characters start and stop. The tokenizer's engine says, so Unicode versions agree."""
    every = np.r_[:0xD800, 0xE000:CODE_POINTS].astype("<u4").tobytes().decode("utf-32-le")
    builder = tokenizers.Tokenizer.from_str(as_json(dict(zip(ALPHABET, range(256), strict=True)), [], False))
    builder.pre_tokenizer = Split(tokenizers.Regex(f"{atom}+"), behavior="removed", invert=True)
    members = bytes(builder.compile().encode(every).ids).decode()
    is_member = np.zeros(CODE_POINTS, np.int8)
    is_member[np.frombuffer(members.encode("utf-32-le"), "<u4")] = 1
    return np.flatnonzero(np.diff(is_member, prepend=0))
