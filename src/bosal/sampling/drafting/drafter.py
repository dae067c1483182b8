"""The tables and odds that a model's requests share, and each request's own. One thread uses them at a time."""

import numpy as np

from bosal.plan.batch import MAX_DRAFT
from bosal.sampling.drafting import kernels
from bosal.sampling.drafting.costs import CHANCES, Costs
from bosal.sampling.drafting.tables import MARGIN, Table, new_table

HISTORY_BUCKETS = 2**17  # 8 MiB, for about 170,000 tokens
ROOM = 256  # tokens that a request may generate before its arrays first grow


def compile_kernels() -> None:
    """Spares the first reply a pause after its first token."""
    kernels.draft.compile()
    kernels.remember.compile()


class Drafter:
    """No draft holds a token id of `vocabulary` or more, whatever is in the tables."""

    def __init__(
        self, vocabulary: int, sequences: int, static: Table | None = None, history: Table | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self.tables = {
            "history": new_table(HISTORY_BUCKETS) if history is None else history,
            "static": new_table(1) if static is None else static,
        }
        self.odds = kernels.first_odds()
        self.chances = np.zeros((sequences, CHANCES), np.float32)
        self.costs = Costs(self.chances)


class Drafts:
    """One request's drafts. Its owner appends to `tokens`, and never changes them otherwise."""

    def __init__(self, drafter: Drafter, tokens: list[int], prompt_length: int) -> None:
        self.tokens = tokens
        self.request = request = np.zeros(1, kernels.REQUEST)
        request["prompt_length"] = request["learned"] = prompt_length
        request["vocabulary"] = drafter.vocabulary
        self._tables = dict(drafter.tables)
        self._length = 0  # tokens that the kernels have been given
        self._chances = drafter.chances.ctypes.data
        self._draft = kernels.draft.compile().bind(
            request=request, odds=drafter.odds, length=0, most=0, chances=drafter.chances
        )
        self._allocate()

    def propose(self, seat: int, most: int, forced: list[int] | None = None) -> None:
        """Drafts at most `most` tokens, and puts their chances in the drafter's row `seat`."""
        length = self._take_in()
        if forced is not None:
            self._forced[length : length + CHANCES] = (forced + [-1] * CHANCES)[:CHANCES]
        self._draft.set(length=length, most=min(most, MAX_DRAFT), chances=self._chances + 4 * CHANCES * seat)
        self._draft()

    def first(self, count: int) -> list[int]:
        """The start of the last proposal."""
        return self._text[self._length : self._length + count].tolist()

    def finish(self) -> None:
        """Lets later requests draft from what this one generated."""
        kernels.remember.compile().bind(request=self.request, length=self._take_in())()

    def _take_in(self) -> int:
        length = len(self.tokens)
        if length > self._capacity:
            self._allocate()
        for place in range(self._length, length):
            self._text[place] = self.tokens[place]
        self._length = length
        return length

    def _allocate(self) -> None:
        """The room grows by half each time, so indexing the text afresh takes linear time in all."""
        self._length = len(self.tokens)
        self._capacity: int = self._length + self._length // 2 + ROOM
        text = np.full(MARGIN + self._capacity + CHANCES, -1, np.int32)[MARGIN:]
        text[: self._length] = self.tokens
        self._text: memoryview = text.data  # quicker than NumPy, whose code a step pushes out of the CPU's caches
        self._forced = np.full_like(text, -1)
        self._tables["context"] = new_table(self._capacity)
        request = self.request
        request["text"], request["forced"], request["indexed"] = text.ctypes.data, self._forced.ctypes.data, 0
        for name, table in self._tables.items():
            request[name] = table.ctypes.data, len(table)
