"""Finds the lexemes that llguidance's greedy lexer could run over the end of another lexeme.

It explores the lexer's states ahead of time. A state is a set of positions: the character classes, in any lexeme,
that may just have matched. Bounded repeats count as unbounded, and a rule may return to any of its callers. Both
only add states, so no overrun is missed.

Points are numbers and states are tuples, which the garbage collector passes over. It stops every thread while it
counts other objects, and a list of words has a point for each character.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import chain

from bosal.sampling.structure.gbnf import Characters, Either, Lexeme, Node, Reference, Repeat, Series

MAX_WORK = 4_000_000  # points and letters visited, in all the searches of one grammar

Ranges = tuple[tuple[int, int], ...]
State = tuple[int, ...]


class TooMuchWork(Exception):
    pass


class OverrunSearch:
    def __init__(self) -> None:
        self._work = 0

    def find(self, rules: dict[str, Node]) -> set[Lexeme]:
        if isinstance(rules["root"], Lexeme):
            return set()
        self._automaton = automaton = _Automaton(rules)
        self._spend(len(automaton.after))
        # A letter is a run of code points that no class tells apart.
        classes = set(automaton.ranges)
        edges = sorted({edge for ranges in classes for low, high in ranges for edge in (low, high + 1)})
        self._alphabet = {ranges: self._letters_of(ranges, edges) for ranges in classes}
        pending: list[State] = []
        seen: set[State] = set()

        def visit(positions: set[int]) -> set[int]:
            """Queues the states after one more character, and gives the letters that lead to them."""
            by_letter = defaultdict(list)
            for position in sorted(positions):
                letters = self._alphabet[automaton.ranges[position]]
                self._spend(len(letters))
                for letter in letters:
                    by_letter[letter].append(position)
            new = set(map(tuple, by_letter.values())) - seen
            seen.update(new)
            pending.extend(new)
            return set(by_letter)

        @cache
        def starts_beyond(exits: State) -> set[int]:
            return visit(self._reachable(exits, leave=True))

        starts_beyond((automaton.entries["root"],))
        overruns: set[Lexeme] = set()
        while pending:
            inside = self._reachable(chain.from_iterable(automaton.after[at] for at in pending.pop()), leave=False)
            visit(inside)
            starts = starts_beyond(tuple(sorted(point for point in inside if automaton.lexemes[point] is None)))
            for point in inside if starts else ():
                lexeme, letters = automaton.lexemes[point], self._alphabet[automaton.ranges[point]]
                if lexeme and not starts.isdisjoint(letters):
                    overruns.add(lexeme)
        return overruns

    def _letters_of(self, ranges: Ranges, edges: list[int]) -> tuple[int, ...]:
        runs = [range(bisect_left(edges, low), bisect_left(edges, high + 1)) for low, high in ranges]
        self._spend(sum(map(len, runs)))
        return tuple(chain.from_iterable(runs))

    def _reachable(self, points: Iterable[int], leave: bool) -> set[int]:
        """The next positions. Unless it may `leave` a lexeme, it stops at the first point outside, and keeps that."""
        automaton, found, seen = self._automaton, set(), set(points)
        pending = list(seen)
        while pending:
            point = pending.pop()
            if automaton.ranges[point] or (automaton.lexemes[point] is None and not leave):
                found.add(point)
            else:
                pending += [other for other in automaton.after[point] if other not in seen]
                seen.update(automaton.after[point])
        self._spend(len(seen))
        return found

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK:
            raise TooMuchWork


class _Automaton:
    """A point with `ranges` is a position; the others pass on without reading a character."""

    def __init__(self, rules: dict[str, Node]) -> None:
        self.lexemes: list[Lexeme | None] = []
        self.ranges: list[Ranges] = []
        self.after: list[tuple[int, ...]] = []
        self.entries = {name: self._point(None) for name in rules}
        returns = {name: self._point(None) for name in rules}
        self._callers: dict[str, list[int]] = {name: [] for name in rules}
        for name, body in rules.items():
            self.after[self.entries[name]] = (self._build(body, returns[name], None),)
        for name, callers in self._callers.items():
            self.after[returns[name]] = tuple(callers)

    def _point(self, lexeme: Lexeme | None, *after: int, ranges: Ranges = ()) -> int:
        self.lexemes.append(lexeme)
        self.ranges.append(ranges)
        self.after.append(after)
        return len(self.after) - 1

    def _build(self, node: Node, then: int, lexeme: Lexeme | None) -> int:
        """The point that matches `node` and goes on to `then`."""
        match node:
            case Characters(ranges):
                return self._point(lexeme, then, ranges=ranges)
            case Reference(name):
                self._callers[name].append(then)
                return self.entries[name]
            case Lexeme(item):
                return self._build(item, self._point(None, then), node)
            case Series(items):
                for item in reversed(items):
                    then = self._build(item, then, lexeme)
                return then
            case Either(items):
                return self._point(lexeme, *[self._build(item, then, lexeme) for item in items])
            case Repeat(item, least, most):
                again = self._point(lexeme, then)
                start = self._build(item, again, lexeme)
                if most != 1:
                    self.after[again] += (start,)
                return start if least else self._point(lexeme, start, then)
