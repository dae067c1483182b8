"""Everything that a caller can ask for. Python, the CLI, NDJSON and HTTP all derive their options from here."""

import difflib
import numbers
import os
import reprlib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ModelWrapValidatorHandler,
    ValidationError,
    field_validator,
    model_validator,
)

from bosal.errors import InvalidRequest

STRUCTURES = ("grammar", "json_schema", "regex", "choices", "use")
CHAT_ONLY = ("tools", "tool_choice", "parallel_tool_calls", "reasoning", "reasoning_budget", "trim_history")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _several(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


def _phrase(text: str) -> str:
    if not 0 < len(text) <= 4096:
        raise ValueError("expected a text of 1 to 4,096 characters")
    return checked_text(text)


def checked_text(text: Any) -> str:
    if not isinstance(text, str):
        raise InvalidRequest(f"Expected text, not {reprlib.repr(text)}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequest(f"The text has a lone surrogate at character {error.start}. Send valid Unicode.") from None
    return text


def checked_path(path: Any) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InvalidRequest(f"Expected a path, not {reprlib.repr(path)}. Give a str or a pathlib.Path.")
    return Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises for an unknown user)


def checked_ids(tokens: Any) -> list[int]:
    """A list, tuple or array of whole numbers, as a list."""
    if isinstance(tokens, str | bytes | dict) or not hasattr(tokens, "__iter__"):
        raise InvalidRequest(f"Expected a list of token ids, not {reprlib.repr(tokens)}.")
    ids = list(tokens)
    for kind in set(map(type, ids)):
        if kind is bool or not issubclass(kind, numbers.Integral):
            raise InvalidRequest(f"Token ids are whole numbers, not {kind.__name__} values.")
    return list(map(int, ids))


Integer = Annotated[int, BeforeValidator(_number)]
Number = Annotated[float, BeforeValidator(_number)]
Phrases = Annotated[tuple[Annotated[str, AfterValidator(_phrase)], ...], BeforeValidator(_several)]


class Validated(BaseModel):
    """However it is constructed, a mistake raises one readable InvalidRequest. None stands for a field's default."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    beside: ClassVar[tuple[str, ...]] = ()  # other keywords of the same call, which a misspelling may have meant

    @model_validator(mode="wrap")
    @classmethod
    def _explain(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(given, dict):
            fields = cls.model_fields
            for name in given:
                if name not in fields:
                    nearest = difflib.get_close_matches(str(name), [*fields, *cls.beside], 1)
                    remedy = f"Did you mean {nearest[0]!r}?" if nearest else f"The options are {', '.join(fields)}."
                    raise InvalidRequest(f"Unknown option {reprlib.repr(name)}. {remedy}")
            given = {name: value for name, value in given.items() if value is not None}
        try:
            return validate(given)
        except ValidationError as error:
            # A union reports each of its members: the first says enough.
            problems = {problem["loc"][:1]: problem for problem in reversed(error.errors())}
            sentences = [
                f"The field {name[0]!r} is missing."
                if problem["type"] == "missing"
                else f"Invalid {name[0] if name else 'request'} {reprlib.repr(problem['input'])}: "
                f"{_plain(problem['msg'])}."
                for name, problem in reversed(problems.items())
            ]
            raise InvalidRequest(" ".join(sentences)) from None


def _plain(message: str) -> str:
    message = message.removeprefix("Value error, ").replace(" after validation", "")
    return (message[0].lower() + message[1:]).replace("tuple", "list")


class LoadOptions(Validated):
    beside = ("download", "wait", "progress")

    threads: Integer | None = Field(
        default=None, ge=1, le=1024, description="By default, the physical cores that may be used."
    )
    context: Integer | None = Field(
        default=None, ge=1, le=2**24, description="Most tokens in a request; by default, the trained length."
    )
    kv: str = Field(
        default="f16",
        description="How the cache stores keys and values: f16, q8, q4, turbo5 to turbo2, or delta4 to delta2. "
        "q8/turbo3 sets them apart.",
    )
    ngrams: Path | None = Field(default=None, description="An n-gram table of a corpus, to draft tokens from.")
    ngram_history: Path | None = Field(
        default=None, description="A file that keeps the n-grams of earlier requests from one run to the next."
    )
    max_sequences: Integer = Field(default=8, ge=1, le=1024, description="How many requests run at once.")
    max_queue: Integer = Field(default=1024, ge=0, description="How many more may wait.")
    cache_bytes: Integer | None = Field(
        default=None, ge=1, description="The cache's budget; by default, half of free memory."
    )
    weight_bytes: Integer | None = Field(
        default=None,
        ge=0,
        description="Most memory for weights, by default what fits; the rest stay on disk.",
    )
    backend: Literal["cpu", "reference"] = Field(default="cpu", description="The reference is plain NumPy, and slow.")


class Options(Validated):
    max_tokens: Integer | None = Field(
        default=None, ge=0, description="Most tokens to generate; by default, to the context."
    )
    stop: Phrases = Field(default=(), max_length=256, description="Texts that end the output, and are left out of it.")
    ignore_eos: bool = Field(default=False, description="Go on past the model's end-of-text tokens.")

    grammar: str | None = Field(default=None, description="A GBNF or Lark grammar that the output follows.")
    json_schema: dict[str, Any] | type[BaseModel] | None = Field(default=None, description="A schema for JSON output.")
    regex: str | None = Field(default=None, description="A regular expression that the whole output matches.")
    choices: tuple[str, ...] | None = Field(
        default=None, min_length=1, max_length=100_000, description="The output is exactly one of these texts."
    )
    use: str | None = Field(default=None, description="The name of a registered grammar that the output follows.")

    logit_bias: dict[int | str, Number] = Field(
        default={}, max_length=300_000, description="Added to the logit of a token id or a text; -100 or less bans it."
    )
    ban: Phrases = Field(default=(), max_length=10_000, description="Phrases that never appear in the output.")

    repeat_penalty: Number = Field(
        default=1.0, ge=0.01, le=100, description="Divides the logits of recent tokens; 1 is off."
    )
    repeat_window: Integer = Field(default=64, ge=0, lt=2**31, description="How many tokens count as recent.")
    frequency_penalty: Number = Field(
        default=0.0, ge=-1000, le=1000, description="Subtracted from a token's logit for each use in the output."
    )
    presence_penalty: Number = Field(
        default=0.0, ge=-1000, le=1000, description="Subtracted from the logit of a token that is in the output."
    )

    top_k: Integer = Field(default=40, ge=0, lt=2**31, description="Keep the k likeliest tokens; 0 is off.")
    top_p: Number = Field(
        default=0.95, ge=0, le=1, description="Keep the fewest tokens that hold this probability; 1 is off."
    )
    min_p: Number = Field(
        default=0.05, ge=0, le=1, description="Keep tokens at least this likely, relative to the best."
    )
    temperature: Number = Field(default=0.8, ge=0, le=1000, description="0 is greedy.")
    seed: Integer | None = Field(
        default=None, ge=-(2**63), lt=2**64, description="The same seed gives the same output."
    )

    logprobs: Integer | None = Field(
        default=None, ge=0, le=1000, description="Report log-probabilities, with this many alternatives."
    )

    speculate: bool = Field(default=True, description="Allow drafted tokens. Never changes the output.")
    reuse_prefix: bool = Field(default=True, description="Reuse cached prompt prefixes. Never changes the output.")

    tools: tuple[dict[str, Any], ...] = Field(
        default=(), max_length=1024, description="Functions that a chat reply may call, as OpenAI's."
    )
    tool_choice: Literal["auto", "none", "required"] | dict[str, Any] = Field(
        default="auto", description="As OpenAI's."
    )
    parallel_tool_calls: bool = Field(default=True, description="Allow several calls in one reply.")
    reasoning: bool | None = Field(default=None, description="Switch a chat model's reasoning on or off.")
    reasoning_budget: Integer | None = Field(default=None, ge=0, description="Most tokens of reasoning.")
    trim_history: bool = Field(
        default=False, description="Leave out the oldest turns of a conversation that outgrows the context."
    )

    @model_validator(mode="after")
    def _one_structure(self) -> Self:
        if len(given := [name for name in STRUCTURES if getattr(self, name) is not None]) > 1:
            raise InvalidRequest(f"The output can follow only one structure, but {' and '.join(given)} are given.")
        return self


class Request(Options):
    """Options with what they apply to: a prompt to continue, or messages to answer."""

    prompt: str | tuple[int, ...] | None = Field(
        default=None, description="Text or token ids to continue, with no template."
    )
    messages: tuple[dict[str, Any] | InstanceOf[BaseModel], ...] | None = Field(
        default=None, min_length=1, description="A conversation, as OpenAI's; a lone text is the user's message."
    )
    choice: Integer = Field(
        default=0, ge=0, lt=2**31, description="Requests with one seed and different choices draw apart."
    )
    prompt_logprobs: bool = Field(default=False, description="With logprobs: report those of the prompt's tokens too.")

    @field_validator("prompt", mode="plain", json_schema_input_type=str | list[int])
    @classmethod
    def _text_or_ids(cls, prompt: Any) -> str | tuple[int, ...]:
        return checked_text(prompt) if isinstance(prompt, str) else tuple(checked_ids(prompt))

    @field_validator("messages", mode="before")
    @classmethod
    def _lone_message(cls, messages: Any) -> Any:
        return ({"role": "user", "content": checked_text(messages)},) if isinstance(messages, str) else messages

    @model_validator(mode="after")
    def _one_input(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise InvalidRequest("A request needs either a prompt or messages, and not both.")
        if self.prompt_logprobs and self.logprobs is None:
            raise InvalidRequest("prompt_logprobs needs logprobs. Set it to the number of alternatives, or to 0.")
        if self.prompt is not None:
            if not self.prompt:
                raise InvalidRequest("The prompt is empty. Give some text, or at least one token id.")
            for name in CHAT_ONLY:
                if name in self.model_fields_set and getattr(self, name) != Options.model_fields[name].default:
                    raise InvalidRequest(f"{name} applies only to chat. Send messages instead of a prompt.")
        return self
