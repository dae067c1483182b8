"""Finding the messages that a template leaves out or has no role for, and moving their text to where it shows."""

import re
from collections.abc import Callable

from bosal.errors import InvalidRequest
from bosal.text.chat.messages import Message, paragraphs
from bosal.text.chat.refusals import TemplateRefusal

Render = Callable[[list[Message]], str]


def without_losses(messages: list[Message], render: Render) -> list[Message]:
    try:
        lost = _lost(messages, render)
    except TemplateRefusal:
        lost = {index for index, message in enumerate(messages) if message["role"] == "system"}
        if not lost or _has_system_role(render):
            raise
        return without_losses(_move(messages, lost, in_own_turn=True), render)
    if not lost:
        return messages
    for in_own_turn in (True, False):
        moved = _move(messages, lost, in_own_turn)
        try:
            if not _lost(moved, render):
                return moved
        except TemplateRefusal:
            continue
    message = messages[min(lost)]
    raise InvalidRequest(
        f"The model's chat template would leave out the {message['role']} message that starts "
        f"{message['content'][:40]!r}. Move its text into a user message."
    )


def _has_system_role(render: Render) -> bool:
    try:
        render([{"role": "system", "content": "rules"}, {"role": "user", "content": "question"}])
    except TemplateRefusal:
        return False
    return True


def _lost(messages: list[Message], render: Render) -> set[int]:
    """Renders a label in place of each text, since a template may rightly trim or quote the text itself."""
    labels = {index: f"0bosal{index}label" for index, message in enumerate(messages) if message["content"].strip()}
    text = render([{**message, "content": labels.get(index, "")} for index, message in enumerate(messages)])
    return labels.keys() - {int(index) for index in re.findall(r"0bosal(\d+)label", text, re.IGNORECASE)}


def _move(messages: list[Message], lost: set[int], in_own_turn: bool) -> list[Message]:
    """Instructions go before the next user message. What the assistant said beside a call goes into a turn of its
    own, or else before the call's result."""
    moved: list[Message] = []
    waiting: dict[str, list[str]] = {"user": [], "tool": []}
    for index, message in enumerate(messages):
        role, content = message["role"], message["content"]
        if index in lost and role == "system":
            waiting["user"].append(content)
        elif index in lost and "tool_calls" in message:
            if in_own_turn:
                moved.append({"role": role, "content": content})
            else:
                waiting["tool"].append(f"Before this call, the assistant said: {content}")
            moved.append({**message, "content": ""})
        elif waiting.get(role):
            moved.append({**message, "content": paragraphs(*waiting[role], content)})
            waiting[role] = []
        else:
            moved.append(message)
    return with_last_words(moved, paragraphs(*waiting["user"], *waiting["tool"]))


def with_last_words(messages: list[Message], text: str) -> list[Message]:
    """Adds `text` to the end of the last user message."""
    if not text:
        return messages
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "user":
            longer = {**messages[index], "content": paragraphs(messages[index]["content"], text)}
            return [*messages[:index], longer, *messages[index + 1 :]]
    return [*messages, {"role": "user", "content": text}]
