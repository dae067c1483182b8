"""From messages and options to a prompt, for one model."""

from functools import cached_property, partial

from bosal.errors import InvalidRequest
from bosal.files.metadata import Metadata
from bosal.request import STRUCTURES, Options
from bosal.text.chat.controls import Controls, unmarked
from bosal.text.chat.dialect import Dialect, learn_dialect, takes_system_message
from bosal.text.chat.grammar import reply_grammar
from bosal.text.chat.history import has_tool_use, paragraphs, replay
from bosal.text.chat.lark import Lark
from bosal.text.chat.losses import with_last_words, without_losses
from bosal.text.chat.messages import Message, Messages, read_messages
from bosal.text.chat.prompt import ChatPrompt, ReasoningTokens
from bosal.text.chat.reader import ReplyReader, ReplyShape
from bosal.text.chat.reasoning import BlockState, block_of
from bosal.text.chat.schemas import schema_instruction
from bosal.text.chat.syntaxes import FALLBACK
from bosal.text.chat.template import WITHOUT_TEMPLATE, Template
from bosal.text.chat.tools import Offer, read_offer
from bosal.text.tokenizer import Tokenizer

TOOL_TEMPLATE = "tokenizer.chat_template.tool_use"  # some files keep a second template, for requests with tools


class ChatFormat:
    """Safe to share between threads. The template is compiled on first use, so a model without one still loads."""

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
        instruction = "" if options.json_schema is None else schema_instruction(options.json_schema)
        text = self._render(read_messages(messages), offer, options, instruction)
        if options.reasoning is False:
            text += self._end_of_reasoning(text, offer)
        state = self._block.state_after(unmarked(text)) if self._block else BlockState.CLOSED
        syntax = self._dialect.syntax if offer.allowed else None
        shape = ReplyShape(self._block, state, syntax, offer.allowed)
        return ChatPrompt(
            tokens=self._with_one_bos(self._encode(text)),
            reader=partial(ReplyReader, self._controls, shape),
            grammar=self._grammar(shape, offer, options),
            reasoning=self._reasoning_tokens(state),
            instruction_tokens=self.count_tokens(instruction),
            tool_schemas={tool.name: tool.schema for tool in offer.allowed if not tool.is_lenient},
        )

    def outline(self, messages: Messages) -> tuple[list[str | int], ReplyShape]:
        """For default options: the prompt as texts and control tokens, before a BOS is added, and its reply's shape."""
        options = Options()
        text = self._render(read_messages(messages), read_offer(options), options, "")
        state = self._block.state_after(unmarked(text)) if self._block else BlockState.CLOSED
        return self._controls.split(text), ReplyShape(self._block, state, None, ())

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode_parts([text]))

    @cached_property
    def _template(self) -> Template:
        if not self._source.strip():
            raise InvalidRequest(f"This model has no chat template, so it cannot chat. {WITHOUT_TEMPLATE}")
        tokenizer = self._tokenizer
        bos, eos = ("" if id is None else tokenizer.decode([id], special=True) for id in (tokenizer.bos, tokenizer.eos))
        return Template(self._source, self._controls, bos, eos)

    @cached_property
    def _dialect(self) -> Dialect:
        return learn_dialect(self._template)

    def _render(self, messages: list[Message], offer: Offer, options: Options, instruction: str) -> str:
        if has_tool_use(messages):
            messages = replay(messages, self._dialect, self._controls)
        tools = [tool.definition for tool in offer.shown]
        if tools and not self._dialect.shows_tools:
            messages, tools = self._with_instruction(messages, FALLBACK.explain(tools, self._controls)), []
        elif tools and self._dialect.needs_whole_functions:
            tools = [tool.whole_definition for tool in offer.shown]
        messages = with_last_words(messages, instruction)
        render = partial(self._template.render, tools=tools, reasoning=options.reasoning)
        return render(without_losses(messages, render))

    def _with_instruction(self, messages: list[Message], instruction: str) -> list[Message]:
        first, *rest = messages
        if first["role"] == "system":
            return [{**first, "content": paragraphs(first["content"], instruction)}, *rest]
        if takes_system_message(self._template):
            return [{"role": "system", "content": instruction}, *messages]
        return [{**first, "content": paragraphs(instruction, first["content"])}, *rest]

    def _end_of_reasoning(self, text: str, offer: Offer) -> str:
        """What the prompt needs so that the model does not reason, where the template has not seen to that."""
        if not (block := self._block):
            return ""
        state = block.state_after(unmarked(text))
        if state is BlockState.CLOSED or (state is BlockState.POSSIBLE and self._template.switches_reasoning):
            return ""
        opening = block.opening if state is BlockState.POSSIBLE else ""
        return self._controls.mark(opening + block.closing + block.lead + ("" if offer.allowed else block.header))

    def _grammar(self, shape: ReplyShape, offer: Offer, options: Options) -> str | None:
        has_structure = any(getattr(options, name) is not None for name in STRUCTURES)
        if has_structure and offer.is_required:
            raise InvalidRequest("tool_choice demands a call, so no answer can follow the schema or grammar. Drop one.")
        if not shape.syntax and not (has_structure and shape.state is not BlockState.CLOSED):
            return None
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
