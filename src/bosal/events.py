"""What a request gives back: any number of `Token` events, then exactly one `Done` or `Failed`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from bosal.errors import BosalError

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """A token's log-probability in the model's own distribution, and the likeliest tokens at its position."""

    token: int
    logprob: float
    top: list["Logprob"] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolCallDelta:
    """More of the call numbered `index`. Its first delta has the id and name; `arguments`, joined, are JSON text."""

    index: int
    arguments: str = ""
    id: str | None = None
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    drafted_tokens: int = 0
    accepted_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Timings:
    prefill_seconds: float
    decode_seconds: float


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    tokens: list[int]
    finish_reason: FinishReason
    usage: Usage
    timings: Timings
    parsed: Any = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprob] | None = None
    dropped_messages: int = 0  # how many `trim_history` left out, from the first after the system message on
    prompt_logprobs: list[Logprob] | None = None  # the first token is given, not predicted, and has 0


@dataclass(frozen=True, slots=True)
class Token:
    """One generated token, with the output that it settles. Joined, each part equals the completion's."""

    token: int
    text: str
    reasoning: str = ""
    tool_calls: tuple[ToolCallDelta, ...] = ()
    logprob: Logprob | None = None


@dataclass(frozen=True, slots=True)
class Done:
    completion: Completion


@dataclass(frozen=True, slots=True)
class Failed:
    error: BosalError


Event = Token | Done | Failed
