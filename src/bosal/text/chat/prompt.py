"""What the engine and the sampler need to know about one conversation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bosal.text.chat.reader import ReplyReader


@dataclass(frozen=True, slots=True)
class ReasoningTokens:
    """The block of free text that may start a reply. No constraint applies inside it, nor to its markers.

    With an empty `opening`, the prompt has opened the block. Otherwise `opening[0]` is allowed as the reply's first
    token whatever the constraint, and if the model picks it, the rest of `opening` is forced and the block is open.
    It ends once the bytes of its tokens hold `closing_text`. When the budget is spent, `closing` is forced.
    """

    opening: tuple[int, ...]
    closing: tuple[int, ...]
    closing_text: str


@dataclass(frozen=True, slots=True)
class ChatPrompt:
    """A prompt, and how to constrain and read the reply to it.

    `grammar` is llguidance Lark text for all that follows the reasoning. It takes the place of the request's own
    `grammar`, `json_schema`, `regex` or `choices`, which it may refer to as `@answer`: the sampler lists that one
    after it, under the name "answer". It writes control tokens as `<[id]>`, and user-defined tokens as their text.
    Where it is None, the request's own constraint applies alone.

    Each JSON schema in it fills one line, `name: %json {...}`, as the caller wrote it but for its `x-guidance`.
    `tool_schemas` has each callable tool's whole schema by its name, to say which one llguidance refuses and where.
    `instruction_tokens` counts what was added to the last user message, and which the next turn's prompt will lack.
    A reply that `continues` a prefix keeps the white space at its start.
    """

    tokens: list[int]
    reader: Callable[[], ReplyReader]
    grammar: str | None = None
    reasoning: ReasoningTokens | None = None
    tool_schemas: dict[str, dict[str, Any]] = field(default_factory=dict)
    instruction_tokens: int = 0
    continues: bool = False
