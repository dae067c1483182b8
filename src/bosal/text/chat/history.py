"""Rewriting earlier tool calls and results into what a template can show."""

import hashlib
from itertools import groupby

from bosal.text.chat.controls import Controls
from bosal.text.chat.dialect import Dialect
from bosal.text.chat.messages import Message, paragraphs
from bosal.text.chat.syntaxes.base import WritableSyntax
from bosal.text.chat.tools import CALL_ID_LENGTH

# Without this, a small model that was not trained on tools repeats its call.
AFTER_RESULTS = "Now answer in plain words, unless you need another call."


def replay(messages: list[Message], dialect: Dialect, controls: Controls) -> list[Message]:
    if not dialect.takes_any_id:
        messages = [_with_short_ids(message) for message in messages]
    if not dialect.shows_parallel_calls:
        messages = _one_call_a_turn(messages)
    if not dialect.shows_calls and isinstance(dialect.syntax, WritableSyntax):
        messages = [_with_written_calls(message, dialect.syntax, controls) for message in messages]
    if not dialect.shows_results:
        messages = _results_as_user_turns(messages)
    return messages


def _short_id(call_id: str) -> str:
    if len(call_id) == CALL_ID_LENGTH and call_id.isalnum():
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:CALL_ID_LENGTH]


def _with_short_ids(message: Message) -> Message:
    if "tool_calls" in message:
        return {**message, "tool_calls": [{**call, "id": _short_id(call["id"])} for call in message["tool_calls"]]}
    if "tool_call_id" in message:
        return {**message, "tool_call_id": _short_id(message["tool_call_id"])}
    return message


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each call gets a turn of its own, followed by its result."""
    turns: list[list[Message]] = []
    unanswered: dict[str, list[Message]] = {}
    for message in messages:
        if "tool_calls" in message:
            unanswered = {}
            for index, call in enumerate(message["tool_calls"]):
                turn = {"role": "assistant", "content": ""} if index else message
                turns.append([{**turn, "tool_calls": [call]}])
                unanswered.setdefault(call["id"], turns[-1])
        elif message.get("tool_call_id") in unanswered:
            unanswered.pop(message["tool_call_id"]).append(message)
        else:
            turns.append([message])
    return [message for turn in turns for message in turn]


def _with_written_calls(message: Message, syntax: WritableSyntax, controls: Controls) -> Message:
    if "tool_calls" not in message:
        return message
    written = syntax.write([call["function"] for call in message["tool_calls"]], controls)
    kept = {key: value for key, value in message.items() if key != "tool_calls"}
    return {**kept, "content": paragraphs(message["content"], written)}


def _results_as_user_turns(messages: list[Message]) -> list[Message]:
    """Results and the user's messages beside them make one turn, since many templates want roles to alternate."""
    turns: list[Message] = []
    for _, group in groupby(messages, key=lambda message: message["role"] in ("user", "tool")):
        run = list(group)
        if any(message["role"] == "tool" for message in run):
            nudge = AFTER_RESULTS if run[-1]["role"] == "tool" else ""
            run = [{"role": "user", "content": paragraphs(*map(_as_prose, run), nudge)}]
        turns += run
    return turns


def _as_prose(message: Message) -> str:
    introduction = f"The result of {message.get('name', 'the call')} is: " if message["role"] == "tool" else ""
    return f"{introduction}{message['content']}"
