"""The tables for one model."""

from bosal.errors import InvalidModel, InvalidRequest
from bosal.export.text.comparison import compare_prompts, compare_replies, compare_tokenizer
from bosal.export.text.native import NativeText
from bosal.export.text.reader import reader_sections
from bosal.export.text.tables import SETTINGS, pack
from bosal.export.text.turns import Turns, conversation, irreducible
from bosal.export.text.vocabulary import encoder_sections
from bosal.files.metadata import Metadata
from bosal.text.chat import ChatFormat
from bosal.text.tokenizer import Tokenizer


def build_tables(metadata: Metadata, tokenizer: Tokenizer, system: str | None = None) -> bytes:
    """One flat array that holds offsets and no addresses. Place it at a multiple of 8 bytes.

    Every chat starts with the `system` message. A model is refused, with a BosalError, if it has no chat template or
    if the kernels would read or write its text otherwise than Python does.
    """
    if not metadata.string("tokenizer.chat_template", "").strip():
        raise InvalidModel(
            "This model has no chat template, and an export is a chat. Export the model's instruct version, or give "
            "the file a tokenizer.chat_template, as `gguf-new-metadata --chat-template` does."
        )
    chat = ChatFormat(metadata, tokenizer)
    _, shape = chat.outline(conversation(system, ["Why?"]))
    turns = Turns(chat, tokenizer, system)
    try:
        pieces, unsettled = turns.sections(), turns.unsettled_tokens()
    except InvalidRequest as error:  # its remedy is for a caller who chose the messages
        raise irreducible("it refuses or leaves out a message when there are several turns") from error
    encoding, settings = encoder_sections(metadata, tokenizer)
    reading, first_phase = reader_sections(tokenizer, shape)
    settings |= {"first_phase": first_phase, "unsettled_tokens": unsettled}
    tables = pack({**encoding, **reading, **pieces, "settings": [[settings[name] for name in SETTINGS]]})

    native = NativeText(tables)
    compare_tokenizer(native, tokenizer)
    compare_prompts(native, chat, tokenizer, system)
    compare_replies(native, chat, tokenizer, shape.block)
    return tables
