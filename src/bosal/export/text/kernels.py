"""The kernels that an export's runtime calls. They call nothing, allocate nothing and never write to the tables.

As in a Python session, a chat's state is its text, and each turn's prompt is encoded from all of it. The runtime keeps
a `history`: every earlier user's text and reply in order, each followed by the byte SEPARATOR. One turn goes so:

1. `encode_chat` gives the whole prompt. It need not continue the ids that the cache holds, because a reply may
   tokenize otherwise than it was generated, and templates trim it and drop its reasoning. So keep the cache only for
   the ids that both start with. State that cannot be rewound is read again, from the start or from a checkpoint taken
   `unsettled_tokens` before the end of the last prompt.
2. Zero a REPLY record. For each generated token: stop if `ends_reply`, else give out the bytes of `read_token`.
   However the reply ends, call `read_token` once more with END_OF_REPLY.
3. Add to the history: the user's text, SEPARATOR, all the bytes that were given out, SEPARATOR.
"""

from typing import Annotated

import numpy as np

from bosal.jit.kernel import ByteArray, Int, IntArray, kernel
from bosal.jit.memory import Pointer
from bosal.jit.values import Value

SEPARATOR = 0xFF  # no UTF-8 holds it
END_OF_REPLY = -1
PIECE_BYTES = 4096  # the most that `read_token` writes
MOST_TEXT_BYTES = 1 << 24
INVALID_UTF8, UNSPELLABLE, TEXT_TOO_LONG = -1, -2, -3  # UNSPELLABLE: the vocabulary has no tokens for a character

REPLY = np.dtype([("private", "i4", 80)])
Reply = Annotated[Pointer, REPLY]


@kernel
def scratch_size(*, tables: ByteArray, history: ByteArray, history_length: Int, length: Int) -> Value:
    """The bytes of scratch that encoding needs, about 40 for each of the prompt's, or TEXT_TOO_LONG."""
    raise NotImplementedError


@kernel
def encode_text(
    *, tables: ByteArray, text: ByteArray, length: Int, tokens: IntArray, capacity: Int, scratch: ByteArray
) -> Value:
    """As `Tokenizer.encode`. The scratch is that of a chat with no history, and the result is as `encode_chat`'s."""
    raise NotImplementedError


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

    Gives the number of tokens, of which only the first `capacity` are written, or else a negative code.
    """
    raise NotImplementedError


@kernel
def unsettled_tokens(*, tables: ByteArray) -> Value:
    """How many tokens at the end of a prompt the next turn's prompt usually does not repeat."""
    raise NotImplementedError


@kernel
def ends_reply(*, tables: ByteArray, token: Int) -> Value:
    """1 or 0."""
    raise NotImplementedError


@kernel
def read_token(*, tables: ByteArray, reply: Reply, token: Int, text: ByteArray) -> Value:
    """Writes the whole UTF-8 characters of the answer that this token settles, and gives their size, often 0.

    Joined, they are Python's `Completion.text`, so reasoning is left out.
    """
    raise NotImplementedError
