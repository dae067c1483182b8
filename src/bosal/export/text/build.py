"""The tables for one model."""

from bosal.export.text.comparison import compare_prompts, compare_replies, compare_tokenizer
from bosal.export.text.native import NativeText
from bosal.export.text.reader import reader_sections
from bosal.export.text.tables import SETTINGS, pack
from bosal.export.text.turns import Turns, conversation
from bosal.export.text.vocabulary import encoder_sections
from bosal.files.metadata import Metadata
from bosal.text.chat import ChatFormat
from bosal.text.tokenizer import Tokenizer


def build_tables(metadata: Metadata, tokenizer: Tokenizer, system: str | None = None) -> bytes:
    """One flat array that holds offsets and no addresses. Place it at a multiple of 8 bytes.

    Every chat starts with the `system` message. A model is refused, with a BosalError, if it has no chat template or
    if the kernels would read or write its text otherwise than Python does.
    """
    chat = ChatFormat(metadata, tokenizer)
    _, shape = chat.outline(conversation(system, ["Why?"]))
    turns = Turns(chat, tokenizer, system)
    encoding, settings = encoder_sections(metadata, tokenizer)
    reading, first_phase = reader_sections(tokenizer, shape)
    settings |= {"first_phase": first_phase, "unsettled_tokens": turns.unsettled_tokens()}
    tables = pack({**encoding, **reading, **turns.sections(), "settings": [[settings[name] for name in SETTINGS]]})

    native = NativeText(tables)
    compare_tokenizer(native, tokenizer)
    compare_prompts(native, chat, tokenizer, system)
    compare_replies(native, chat, tokenizer, shape.block)
    return tables
