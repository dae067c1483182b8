"""The prefix index: a tree of pages, in which a path from the root spells the tokens that those pages hold."""

from bisect import bisect_left
from dataclasses import dataclass, field

from bosal.plan.batch import PAGE


def common_length(first: list[int], second: list[int]) -> int:
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


@dataclass(eq=False, slots=True)
class Page:
    """Only a full page has children or several users."""

    number: int
    tokens: list[int] = field(default_factory=list)
    users: int = 1
    parent: "Page | None" = None  # None while the page is outside the index
    children: list["Page"] = field(default_factory=list)  # sorted by their tokens, so a crowd is quick to search

    def attach(self, parent: "Page") -> None:
        self.parent = parent
        parent.children.insert(parent._place(self.tokens), self)

    def detach(self) -> None:
        if (parent := self.parent) is not None:
            del parent.children[parent.children.index(self, parent._place(self.tokens))]
            self.parent = None

    def extend(self, tokens: list[int]) -> None:
        if (parent := self.parent) is None or len(parent.children) == 1:
            self.tokens += tokens
        else:
            self.detach()
            self.tokens += tokens
            self.attach(parent)

    def twin(self) -> "Page | None":
        """A sibling that holds all of this page's tokens, and so the same bytes for them."""
        if self.parent is None:
            return None
        place, count = self.parent._place(self.tokens), len(self.tokens)
        nearest = self.parent.children[place : place + 2]
        return next((page for page in nearest if page is not self and page.tokens[:count] == self.tokens), None)

    def closest_child(self, tokens: list[int]) -> tuple["Page | None", int]:
        """The child that starts with the most of these tokens, and with how many."""
        place, closest, length = self._place(tokens), None, 0
        for child in self.children[max(0, place - 1) : place + 1]:
            if (common := common_length(child.tokens, tokens)) > length:
                closest, length = child, common
        return closest, length

    def match(self, tokens: list[int], limit: int) -> tuple[list["Page"], int]:
        """The pages that hold the longest prefix of `tokens[:limit]`, and its length. The last may match in part."""
        path: list[Page] = []
        page, length = self, 0
        while length == len(path) * PAGE:
            child, common = page.closest_child(tokens[length : min(length + PAGE, limit)])
            if child is None:
                break
            path.append(page := child)
            length += common
        return path, length

    def _place(self, tokens: list[int]) -> int:
        return bisect_left(self.children, tokens, key=lambda child: child.tokens)
