"""OpenAI-style messages, checked and brought into the one shape that chat templates read."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from bosal.errors import InvalidRequest
from bosal.text.chat.values import load_json, require_json

Message = dict[str, Any]
Messages = str | Sequence[Mapping[str, Any] | BaseModel]

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
FIELDS = {
    "system": {"name"},
    "user": {"name"},
    "assistant": {"name", "tool_calls", "prefix", "reasoning_content", "reasoning", "refusal", "annotations", "parsed"},
    "tool": {"name", "tool_call_id"},
}
HARMLESS = {"id", "cache_control"}  # what clients add for their own records, or for another server's cache
MOST_MESSAGES = 100_000


def read_messages(messages: Messages) -> list[Message]:
    """Each message gets a role and a string content. Arguments become objects; a result names its call."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list | tuple) or not messages:
        raise InvalidRequest('messages must be a text, or a list such as [{"role": "user", "content": "Hi"}].')
    if len(messages) > MOST_MESSAGES:
        raise InvalidRequest(f"There are {len(messages)} messages. Send at most {MOST_MESSAGES}.")
    read = [_read_message(message, index) for index, message in enumerate(messages)]
    require_json(read, "messages")
    _link_results(read)
    return read


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def has_tool_use(messages: list[Message]) -> bool:
    return any(message["role"] == "tool" or "tool_calls" in message for message in messages)


def without_prefixes(messages: list[Message]) -> tuple[list[Message], str]:
    """The finished turns, and the start of the reply. An earlier prefix joins the reply that went on from it."""
    turns: list[Message] = []
    start = ""
    for message in messages:
        if message.get("prefix"):
            start += message["content"]
            continue
        if start and message["role"] == "assistant":
            message = {**message, "content": start + message["content"]}
        elif start:
            turns.append({"role": "assistant", "content": start})
        turns.append(message)
        start = ""
    if not turns:
        raise InvalidRequest("The conversation has only the start of a reply. Put a user's message before it.")
    return turns, start


def _read_message(given: Any, index: int) -> Message:
    where = f"messages[{index}]"
    if isinstance(given, BaseModel):
        given = given.model_dump()
    if not isinstance(given, Mapping):
        raise InvalidRequest(f"{where} must be an object with a role and a content.")
    role = ROLES.get(_text(given.get("role"), f"{where}.role"))
    if role is None:
        raise InvalidRequest(f"{where}.role is {given['role']!r}. Use one of: {', '.join(ROLES)}.")
    known = {"role", "content", *FIELDS[role]}
    if unknown := [key for key, value in given.items() if value and key not in known | HARMLESS]:
        raise InvalidRequest(f"{where} has the field {unknown[0]!r}. A {role} message has: {', '.join(sorted(known))}.")
    content = given.get("content")
    if content is None:
        if role in ("system", "user"):
            raise InvalidRequest(f"{where} has no content. Give a text or a list of text parts.")
        content = given.get("refusal") or ""

    message: Message = {"role": role, "content": _read_content(content, f"{where}.content")}
    for key in ("name", "tool_call_id"):
        if given.get(key):
            message[key] = _text(given[key], f"{where}.{key}")
    if reasoning := given.get("reasoning_content") or given.get("reasoning"):
        message["reasoning_content"] = _text(reasoning, f"{where}.reasoning_content")
        if not message["content"]:  # gpt-oss reads this name, and takes it only in place of content
            message["thinking"] = reasoning
    if calls := given.get("tool_calls"):
        if not isinstance(calls, list | tuple):
            raise InvalidRequest(f"{where}.tool_calls must be a list.")
        message["tool_calls"] = [
            _read_call(call, f"{where}.tool_calls[{number}]", f"call_{index}_{number}")
            for number, call in enumerate(calls)
        ]
    if prefix := given.get("prefix"):
        if prefix is not True or message.keys() & {"tool_calls", "reasoning_content"}:
            raise InvalidRequest(f"{where}.prefix must be true or false, in a message without calls or reasoning.")
        message["prefix"] = True
    return message


def _read_content(content: Any, where: str) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        raise InvalidRequest(f"{where} must be a text or a list of text parts.")
    texts = []
    for index, part in enumerate(content):
        kind = part.get("type") if isinstance(part, Mapping) else None
        if kind not in ("text", "refusal"):
            raise InvalidRequest(
                f'{where}[{index}] has the type {kind!r}, but Bosal reads only text. Send parts of the type "text".'
            )
        texts.append(_text(part.get(kind), f"{where}[{index}].{kind}"))
    return "".join(texts)


def _read_call(call: Any, where: str, default_id: str) -> dict[str, Any]:
    function = call.get("function") if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping):
        raise InvalidRequest(f'{where} must be {{"id": ..., "function": {{"name": ..., "arguments": ...}}}}.')
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = load_json(arguments)
        except (ValueError, RecursionError) as error:
            raise InvalidRequest(f"{where}.function.arguments must be the JSON text of an object: {error}") from None
    if not isinstance(arguments, dict):
        raise InvalidRequest(f"{where}.function.arguments must be an object, or the JSON text of one.")
    return {
        "id": _text(call.get("id") or default_id, f"{where}.id"),
        "type": "function",
        "function": {"name": _text(function.get("name"), f"{where}.function.name"), "arguments": arguments},
    }


def _link_results(messages: list[Message]) -> None:
    """A result without an id answers the first call that has no result yet."""
    waiting: dict[str, str] = {}
    for message in messages:
        if "tool_calls" in message:
            waiting = {call["id"]: call["function"]["name"] for call in message["tool_calls"]}
        elif message["role"] == "tool" and waiting:
            call_id = message.setdefault("tool_call_id", next(iter(waiting)))
            if call_id in waiting:
                message.setdefault("name", waiting.pop(call_id))


def _text(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise InvalidRequest(f"{where} must be a text, not {type(value).__name__}.")
    return value
