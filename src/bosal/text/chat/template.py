"""A model's own chat template, rendered so that only its literals yield control tokens."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from bosal.errors import ContextExceeded, InvalidModel, InvalidRequest
from bosal.text.chat import sandbox
from bosal.text.chat.budget import MOST_CHARACTERS, Budget, LimitExceeded
from bosal.text.chat.controls import Controls, unmarked
from bosal.text.chat.messages import Message
from bosal.text.chat.refusals import WITHOUT_TEMPLATE, TemplateRefusal
from bosal.text.chat.rewriting import Rewriter

MOST_SOURCE_CHARACTERS = 250_000
SWITCHES = ("enable_thinking", "thinking")  # the variables with which templates turn reasoning on and off


class Template:
    def __init__(self, source: str, controls: Controls, bos: str, eos: str) -> None:
        if len(source) > MOST_SOURCE_CHARACTERS:
            raise InvalidModel(
                f"The model's chat template has more than {MOST_SOURCE_CHARACTERS:,} characters. {WITHOUT_TEMPLATE}"
            )
        environment = sandbox.Sandbox()
        self._special = {"bos_token": controls.mark(bos), "eos_token": controls.mark(eos)}
        try:
            rewriter = Rewriter(controls)
            tree = rewriter.visit(environment.parse(source))
            self.switches_reasoning = not rewriter.names.isdisjoint(SWITCHES)
            with Budget():
                self._compiled = environment.from_string(tree.set_environment(environment))
        except (TemplateError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise InvalidModel(f"The model's chat template is not valid Jinja: {error}. {WITHOUT_TEMPLATE}") from None

    def render(
        self, messages: Sequence[Message], tools: Sequence[dict[str, Any]] = (), reasoning: bool | None = None
    ) -> str:
        """The prompt for the assistant's next turn, as marked text."""
        if (size := sum(len(message.get("content") or "") for message in messages)) > MOST_CHARACTERS:
            raise ContextExceeded(
                f"The conversation has {size:,} characters, and a prompt may have {MOST_CHARACTERS:,}. Shorten it."
            )
        switches = {} if reasoning is None else dict.fromkeys(SWITCHES, reasoning)
        try:
            with Budget():
                return self._compiled.render(
                    messages=messages,
                    tools=list(tools) or None,
                    documents=None,
                    add_generation_prompt=True,
                    **self._special,
                    **switches,
                )
        except sandbox.Refusal as error:
            raise TemplateRefusal(f"The model's chat template refuses these messages: {unmarked(str(error))}") from None
        except (LimitExceeded, RecursionError, OverflowError, MemoryError) as error:
            raise InvalidRequest(
                f"The model's chat template was stopped: {error}. If the conversation is not huge, the template is "
                f"at fault. {WITHOUT_TEMPLATE}"
            ) from None
        except Exception as error:  # a template is a program, and can fail in any way that Python can
            raise TemplateRefusal(
                f"The model's chat template fails on this request ({type(error).__name__}: {unmarked(str(error))}). "
                "Check that the messages and tools have the shape that the model expects."
            ) from None
