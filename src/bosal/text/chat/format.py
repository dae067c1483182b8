"""From messages and options to a prompt, for one model."""

from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from bosal.errors import InvalidRequest
from bosal.files.metadata import Metadata
from bosal.request import STRUCTURES, Options
from bosal.text.chat.controls import Controls, unmarked
from bosal.text.chat.losses import with_last_words, without_losses
from bosal.text.chat.messages import Message, Messages, has_tool_use, read_messages, without_prefixes
from bosal.text.chat.prompt import ChatPrompt, ReasoningTokens
from bosal.text.chat.reader import ReplyReader, ReplyShape
from bosal.text.chat.reasoning import BlockState, block_of
from bosal.text.chat.refusals import WITHOUT_TEMPLATE
from bosal.text.chat.schemas import schema_instruction
from bosal.text.chat.tools import Offer, read_offer
from bosal.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bosal.text.chat.dialect import Dialect
    from bosal.text.chat.template import Template

TOOL_TEMPLATE = "tokenizer.chat_template.tool_use"  # some files keep a second template, for requests with tools


class ChatFormat:
    """Safe to share between threads.

    The template is compiled on first use, so a model without one still loads. What only tools or grammars need is
    imported when they do, since a first token waits for every import.
    """

    def __init__(self, metadata: Metadata, tokenizer: Tokenizer, key: str = "tokenizer.chat_template") -> None:
        self._source = metadata.string(key, "")
        has_another = key != TOOL_TEMPLATE and TOOL_TEMPLATE in metadata
        self._for_tools = ChatFormat(metadata, tokenizer, TOOL_TEMPLATE) if has_another else None
        self._tokenizer = tokenizer
        self._controls = Controls(tokenizer)
        self._block = block_of(self._source)

    def prepare(self, messages: Messages, options: Options) -> ChatPrompt:
        if self._for_tools and options.tools:
            return self._for_tools.prepare(messages, options)
        if options.reasoning and options.reasoning_budget is None and not self._block:  # no reasoning fits any budget
            raise InvalidRequest("This model's chat template has no reasoning to switch on. Leave `reasoning` out.")
        offer = read_offer(options)
        if offer.is_parallel and "parallel_tool_calls" not in options.model_fields_set:
            # A small model that was not trained on tools follows its call with invented ones, without end.
            offer = replace(offer, is_parallel=self._dialect.shows_tools)
        instruction = "" if options.json_schema is None else schema_instruction(options.json_schema)
        turns, start = without_prefixes(read_messages(messages))
        if start:
            options = _for_continuing(options, offer)
        text = self._render(turns, offer, options, instruction)
        if options.reasoning is False:
            text += self._end_of_reasoning(text, may_call=bool(offer.allowed) and not start)
        state = BlockState.CLOSED if start else self._state_after(text)
        syntax = self._dialect.syntax if offer.allowed else None
        if start and syntax and syntax.fills_reply:  # a reply that has begun as text is no call
            syntax = None
        shape = ReplyShape(self._block, state, syntax, offer.allowed, continues=bool(start))
        return ChatPrompt(
            tokens=self._with_one_bos(self._encode(text + start)),
            reader=partial(ReplyReader, self._controls, shape),
            grammar=self._grammar(shape, offer, options),
            reasoning=self._reasoning_tokens(state),
            instruction_tokens=self.count_tokens(instruction),
            continues=bool(start),
            tool_schemas={tool.name: tool.schema for tool in offer.allowed if not tool.is_lenient},
        )

    def outline(self, messages: Messages) -> tuple[list[str | int], ReplyShape]:
        """For default options: the prompt as texts and control tokens, before a BOS is added, and its reply's shape."""
        options = Options()
        text = self._render(read_messages(messages), read_offer(options), options, "")
        return self._controls.split(text), ReplyShape(self._block, self._state_after(text), None, ())

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode_parts([text]))

    @cached_property
    def _template(self) -> "Template":
        from bosal.text.chat.template import Template

        if not self._source.strip():
            raise InvalidRequest(f"This model has no chat template, so it cannot chat. {WITHOUT_TEMPLATE}")
        tokenizer = self._tokenizer
        bos, eos = ("" if id is None else tokenizer.decode([id], special=True) for id in (tokenizer.bos, tokenizer.eos))
        return Template(self._source, self._controls, bos, eos)

    @cached_property
    def _dialect(self) -> "Dialect":
        from bosal.text.chat.dialect import learn_dialect

        return learn_dialect(self._template)

    def _render(self, messages: list[Message], offer: Offer, options: Options, instruction: str) -> str:
        if has_tool_use(messages):
            from bosal.text.chat.history import replay

            messages = replay(messages, self._dialect, self._controls)
        tools = [tool.definition for tool in offer.shown]
        if tools and not self._dialect.shows_tools:
            from bosal.text.chat.dialect import with_tools_explained

            messages, tools = with_tools_explained(messages, tools, self._template, self._controls), []
        elif tools and self._dialect.needs_whole_functions:
            tools = [tool.whole_definition for tool in offer.shown]
        messages = with_last_words(messages, instruction)
        render = partial(self._template.render, tools=tools, reasoning=options.reasoning)
        return render(without_losses(messages, render))

    def _state_after(self, text: str) -> BlockState:
        return self._block.state_after(unmarked(text)) if self._block else BlockState.CLOSED

    def _end_of_reasoning(self, text: str, may_call: bool) -> str:
        """What the prompt needs so that the model does not reason, where the template has not seen to that."""
        if not (block := self._block):
            return ""
        state = self._state_after(text)
        if state is BlockState.CLOSED or (state is BlockState.POSSIBLE and self._template.switches_reasoning):
            return ""
        opening = block.opening if state is BlockState.POSSIBLE else ""
        return self._controls.mark(opening + block.closing + block.lead + ("" if may_call else block.header))

    def _grammar(self, shape: ReplyShape, offer: Offer, options: Options) -> str | None:
        has_structure = _has_structure(options)
        if has_structure and offer.is_required:
            raise InvalidRequest("tool_choice demands a call, so no answer can follow the schema or grammar. Drop one.")
        if not shape.syntax and not (has_structure and shape.state is not BlockState.CLOSED):
            return None
        from bosal.text.chat.grammar import reply_grammar
        from bosal.text.chat.lark import Lark

        lead, header = (self._block.lead, self._block.header) if self._block else ("", "")
        return reply_grammar(Lark(self._controls), shape.syntax, offer, has_structure, lead, header)

    def _reasoning_tokens(self, state: BlockState) -> ReasoningTokens | None:
        if not self._block or state is BlockState.CLOSED:
            return None
        opening = "" if state is BlockState.OPEN else self._block.opening
        closing = self._block.closing
        return ReasoningTokens(self._encode_marker(opening), self._encode_marker(closing), closing)

    def _encode_marker(self, marker: str) -> tuple[int, ...]:
        return tuple(self._encode(self._controls.mark(marker)))

    def _encode(self, marked: str) -> list[int]:
        return self._tokenizer.encode_parts(self._controls.split(marked))

    def _with_one_bos(self, tokens: list[int]) -> list[int]:
        bos = self._tokenizer.bos
        return [bos, *tokens] if bos is not None and self._tokenizer.add_bos and tokens[:1] != [bos] else tokens


def _has_structure(options: Options) -> bool:
    return any(getattr(options, name) is not None for name in STRUCTURES)


def _for_continuing(options: Options, offer: Offer) -> Options:
    """The answer has begun, so the time for reasoning, and for whatever binds a reply from its start, is past."""
    if _has_structure(options) or offer.is_required or (options.reasoning and options.reasoning_budget is None):
        raise InvalidRequest(
            "A reply that goes on from a prefix cannot also reason, follow a structure or be a required call. Drop one."
        )
    return options.model_copy(update={"reasoning": False})
