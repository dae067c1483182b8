"""A body for one of the two completion endpoints, read into requests."""

import reprlib
from dataclasses import dataclass
from typing import Any

from bosal.errors import InvalidRequest
from bosal.frontends.openai.spellings import read_options
from bosal.frontends.openai.wire import Json, as_object, take_flag
from bosal.request import Request

CHAT_URL, TEXT_URL = "/v1/chat/completions", "/v1/completions"
MOST_N = 128
MOST_CHOICES = 1024
# Fields of `Request` that OpenAI's format asks for in another way.
NOT_IN_BODIES = {"choice": "Did you mean 'choices' or 'n'?", "prompt_logprobs": "Send echo with logprobs."}


@dataclass(frozen=True)
class Call:
    chat: bool
    model: str | None
    requests: list[Request]  # one for each choice of the reply: `n` for each prompt, in order
    n: int
    stream: bool
    include_usage: bool
    echo: bool


def take_model(fields: Json) -> str | None:
    if not isinstance(model := fields.pop("model", ""), str):
        raise InvalidRequest("model must be a text. /v1/models lists the names.")
    return model or None


def read_call(body: Json, chat: bool) -> Call:
    fields = dict(body)
    model, stream, echo = take_model(fields), take_flag(fields, "stream"), take_flag(fields, "echo")
    include_usage = take_flag(as_object(fields.pop("stream_options", {}), "stream_options"), "include_usage")
    n = fields.pop("n", 1)
    if type(n) is not int or not 1 <= n <= MOST_N:
        raise InvalidRequest(f"Invalid n {reprlib.repr(n)}: expected a whole number from 1 to {MOST_N}.")

    continues, prompts_reply = take_flag(fields, "continue_final_message"), fields.pop("add_generation_prompt", None)
    if prompts_reply not in (None, not continues):
        raise InvalidRequest("add_generation_prompt must be the opposite of continue_final_message. Leave it out.")

    options = read_options(fields)
    wanted, other = ("messages", "prompt") if chat else ("prompt", "messages")
    if wanted not in options or other in options:
        raise InvalidRequest(f"This endpoint needs {wanted}. Send messages to {CHAT_URL}, or a prompt to {TEXT_URL}.")
    for name, remedy in NOT_IN_BODIES.items():
        if name in options:
            raise InvalidRequest(f"Unknown option {name!r}. {remedy}")
    if echo and (chat or (stream and "logprobs" in options)):
        raise InvalidRequest("Bosal cannot honour echo in a chat, or in a stream with logprobs. Leave it out.")
    if echo and "logprobs" in options:
        options["prompt_logprobs"] = True
    if continues:
        options["messages"] = _with_last_as_prefix(options.get("messages"))

    inputs = [options[wanted]] if chat else _prompts(options[wanted])
    if len(inputs) * n > MOST_CHOICES:
        raise InvalidRequest(f"The request asks for {len(inputs) * n} choices. Ask for at most {MOST_CHOICES} at once.")
    firsts = [Request.model_validate(options | {wanted: given}) for given in inputs]
    requests = [first.model_copy(update={"choice": choice}) for first in firsts for choice in range(n)]
    return Call(chat, model, requests, n, stream, include_usage, echo)


def _with_last_as_prefix(messages: Any) -> list[Any]:
    match messages:
        case [*earlier, {"role": "assistant"} as last]:
            return [*earlier, {**last, "prefix": True}]
    raise InvalidRequest("continue_final_message needs messages that end with the assistant's. Add one.")


def _prompts(prompt: Any) -> list[Any]:
    is_several = isinstance(prompt, list) and prompt and all(isinstance(item, str | list) for item in prompt)
    return list(prompt) if is_several else [prompt]
