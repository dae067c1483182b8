"""The kernels that an export's runtime calls. They call nothing, allocate nothing and never write to the tables.

As in a Python session, a chat's state is its text, and each turn's prompt is encoded from all of it. The runtime keeps
a `history`: every earlier user's text and reply in order, each followed by the byte SEPARATOR. One turn goes so:

1. `encode_chat` gives the whole prompt. It need not continue the ids that the cache holds, because a reply may
   tokenize otherwise than it was generated, and templates trim it and drop its reasoning. So keep the cache only for
   the ids that both start with. State that cannot be rewound is read again, from the start or from a checkpoint taken
   `unsettled_tokens` before the end of the last prompt.
2. Zero a REPLY record. For each generated token: give out the bytes of `read_token`, and stop if `ends_reply`.
   Unless the reply is cancelled, call `read_token` once more at its end, with END_OF_REPLY.
3. Add to the history: the user's text, SEPARATOR, all the bytes that were given out, SEPARATOR.
"""

from typing import Annotated

from bosal.export.text.encoder import INVALID_UTF8, TEXT_TOO_LONG, UNSPELLABLE, Encoder, scratch_bytes
from bosal.export.text.prompt import SEPARATOR, Prompt
from bosal.export.text.reader import PIECE_BYTES, REPLY, Reader
from bosal.export.text.tables import ENDS_REPLY, Row, Tables
from bosal.export.text.utf8 import is_valid
from bosal.jit.control import when
from bosal.jit.kernel import ByteArray, Int, IntArray, kernel
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I64
from bosal.jit.values import Value, select

__all__ = [
    "END_OF_REPLY",
    "INVALID_UTF8",
    "MOST_TEXT_BYTES",
    "PIECE_BYTES",
    "REPLY",
    "SEPARATOR",
    "TEXT_TOO_LONG",
    "UNSPELLABLE",
    "encode_chat",
    "encode_text",
    "ends_reply",
    "read_token",
    "scratch_size",
    "unsettled_tokens",
]

END_OF_REPLY = -1
MOST_TEXT_BYTES = 1 << 24
Reply = Annotated[Pointer, REPLY]


@kernel
def scratch_size(*, tables: ByteArray, history: ByteArray, history_length: Int, length: Int) -> Value:
    """The bytes of scratch that encoding needs, about 40 for each of the prompt's, or TEXT_TOO_LONG."""
    room = Prompt(Tables(tables), Row(history, history_length)).room(length)
    return select(room > MOST_TEXT_BYTES, TEXT_TOO_LONG, scratch_bytes(room))


@kernel
def encode_text(
    *, tables: ByteArray, text: ByteArray, length: Int, tokens: IntArray, capacity: Int, scratch: ByteArray
) -> Value:
    """As `Tokenizer.encode`. The scratch is a chat's with no history, and the result is as `encode_chat`'s."""
    result = Variable(INVALID_UTF8)
    with when(is_valid(Row(text, length))):
        encoder = Encoder(Tables(tables), scratch, length, Row(tokens, capacity))
        encoder.add(Row(text, length))
        result.value = encoder.encode()
    return result.value


@kernel
def encode_chat(
    *,
    tables: ByteArray,
    history: ByteArray,
    history_length: Int,
    text: ByteArray,
    length: Int,
    tokens: IntArray,
    capacity: Int,
    scratch: ByteArray,
) -> Value:
    """The whole prompt for the user's `text` after the history. Both are checked, so either may come from a file.

    The scratch has the size that `scratch_size` gives, which must not be negative.
    Gives the number of tokens, of which only the first `capacity` are written, or else a negative code.
    """
    prompt, result = Prompt(Tables(tables), Row(history, history_length)), Variable(INVALID_UTF8)
    encoder = Encoder(Tables(tables), scratch, prompt.room(length), Row(tokens, capacity))
    with when(prompt.write(Row(text, length), encoder)):
        result.value = encoder.encode()
    return result.value


@kernel
def unsettled_tokens(*, tables: ByteArray) -> Value:
    """How many tokens at the end of a prompt the next turn's prompt usually does not repeat."""
    return Tables(tables).setting("unsettled_tokens")


@kernel
def ends_reply(*, tables: ByteArray, token: Int) -> Value:
    """1 or 0."""
    result = Variable(0)
    with when(_is_token(Tables(tables), token)):
        result.value = Tables(tables).has_flag(token, ENDS_REPLY).to(I64)
    return result.value


@kernel
def read_token(*, tables: ByteArray, reply: Reply, token: Int, text: ByteArray) -> Value:
    """Writes the whole UTF-8 characters of the answer that this token settles, and gives their size, often 0.

    `text` has room for PIECE_BYTES. Joined, they are Python's `Completion.text`, so reasoning is left out.
    """
    reader = Reader(Tables(tables), reply)
    with when(_is_token(Tables(tables), token)):
        reader.push(token)
    with when(token.equals(END_OF_REPLY)):
        reader.finish()
    return reader.settle(text, token.equals(END_OF_REPLY))


def _is_token(tables: Tables, token: Value) -> Value:
    """Some models have more logits than tokens."""
    return (token >= 0) & (token < tables.count("token_bytes"))
