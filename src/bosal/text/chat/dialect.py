"""What a template can say about tools, learnt by rendering small conversations through it."""

from dataclasses import dataclass
from typing import Any

from bosal.text.chat.controls import Controls, unmarked
from bosal.text.chat.messages import Message, paragraphs
from bosal.text.chat.refusals import TemplateRefusal
from bosal.text.chat.syntaxes import FALLBACK, SYNTAXES
from bosal.text.chat.syntaxes.base import Syntax, WritableSyntax
from bosal.text.chat.template import Template

QUESTION: Message = {"role": "user", "content": "question"}
PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}
BARE_FUNCTION = {"name": "probe"}
TOOL = {"type": "function", "function": {**BARE_FUNCTION, "description": "probe_description", "parameters": PARAMETERS}}


@dataclass(frozen=True, slots=True)
class Dialect:
    syntax: Syntax
    shows_tools: bool = False
    shows_calls: bool = False
    shows_results: bool = False
    shows_parallel_calls: bool = True
    takes_any_id: bool = True
    needs_whole_functions: bool = False


def learn_dialect(template: Template) -> Dialect:
    """A template whose own syntax is unknown to us is treated as one without tools."""
    text = _attempt(template, _exchange("probe0001"), TOOL)
    offer = text or _attempt(template, [QUESTION], TOOL)
    syntax = next((syntax for syntax in SYNTAXES if syntax.sign.search(offer)), None)
    shows_calls = "argument_probe0001" in text
    if not syntax or "probe_description" not in offer or not (shows_calls or isinstance(syntax, WritableSyntax)):
        return Dialect(FALLBACK)
    both = _attempt(template, _exchange("probe0001", "probe0002"), TOOL)
    return Dialect(
        syntax,
        shows_tools=True,
        shows_calls=shows_calls,
        shows_results="probe_result" in text,
        shows_parallel_calls=not shows_calls or "argument_probe0002" in both,
        takes_any_id=not shows_calls or bool(_attempt(template, _exchange("call_of_any_length"), TOOL)),
        needs_whole_functions=not _attempt(template, [QUESTION], {"type": "function", "function": BARE_FUNCTION}),
    )


def with_tools_explained(
    messages: list[Message], tools: list[dict[str, Any]], template: Template, controls: Controls
) -> list[Message]:
    """For a template that shows no tools: describes them in the system message, or else in the first one."""
    instruction = FALLBACK.explain(tools, controls)
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": paragraphs(first["content"], instruction)}, *rest]
    if "probe" in _attempt(template, [{"role": "system", "content": "probe"}, QUESTION]):
        return [{"role": "system", "content": instruction}, *messages]
    return [{**first, "content": paragraphs(instruction, first["content"])}, *rest]


def _exchange(*ids: str) -> list[Message]:
    calls = [
        {"id": id, "type": "function", "function": {"name": "probe", "arguments": {"key": f"argument_{id}"}}}
        for id in ids
    ]
    results = [{"role": "tool", "content": "probe_result", "tool_call_id": id, "name": "probe"} for id in ids]
    return [QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}, *results]


def _attempt(template: Template, messages: list[Message], *tools: dict[str, Any]) -> str:
    try:
        return unmarked(template.render(messages, tools))
    except TemplateRefusal:
        return ""
