"""A saved context: a header, the conversation's text, the cached tokens, the slot, the checkpoint and the pages."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from bosal.export.formats import CONTEXT_MAGIC, STAMP, checksum
from bosal.export.header import FINISH
from bosal.export.runtime.chats import reserve_history, reserve_pages
from bosal.export.runtime.errors import OK, attempt, refuse
from bosal.export.runtime.stamps import check_stamp, write_stamp
from bosal.export.runtime.state import Chat, Runtime
from bosal.export.runtime.system import contents
from bosal.export.runtime.turns import end_reply
from bosal.jit.control import loop, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Text, clear, copy, function, is_null, run
from bosal.jit.maths import ceil_div
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.types import I32, I64, U8, U64
from bosal.jit.values import Index, Value, select
from bosal.plan.batch import PAGE

_COUNTS = ("history_size", "computed", "checkpointed")
# The checksum covers the rest of the header, and each piece in turn.
HEADER = np.dtype([("stamp", STAMP), *((name, "i8") for name in _COUNTS), ("checksum", "i8")])
Header = Annotated[Pointer, HEADER]

Visit = Callable[[Pointer, Index], None]

_REMEDY = "Restore a context that this export saved, or start a new chat."


def _page(runtime: Runtime, chat: Pointer, index: Value) -> Pointer:
    return Pointer.at(runtime.array(chat, "page_addresses")[index], U8)


def _each_piece(runtime: Runtime, chat: Pointer, counts: Pointer, visit: Visit) -> None:
    """Visits the chat's memory for each piece of a context with these counts, with the piece's size."""
    image = runtime.image
    visit(contents(chat.field("history")), counts["history_size"])
    visit(runtime.array(chat, "tokens"), counts["computed"] * I32.itemsize)
    for block, count in (("slot", "computed"), ("checkpoint", "checkpointed")):
        visit(contents(chat.field(block)), select(counts[count] > 0, image.slot_bytes, 0))
    with loop(ceil_div(counts["computed"], PAGE)) as index:
        visit(_page(runtime, chat, index), image.page_bytes)


@function
def _size(runtime: Runtime, *, chat: Chat, counts: Header) -> Int:
    size = Variable(HEADER.itemsize)

    def add(_: Pointer, piece_size: Index) -> None:
        size.value += piece_size

    _each_piece(runtime, chat, counts, add)
    return size.value


@function
def _checksum(runtime: Runtime, *, chat: Chat, header: Header, saved: Text) -> Int:
    """Of the chat's own pieces if `saved` is null."""
    total = Variable(run(checksum, earlier=0, data=header, size=HEADER.itemsize - I64.itemsize))
    offset = Variable(HEADER.itemsize)

    def add(piece: Pointer, size: Index) -> None:
        data = select(is_null(saved), piece.address, (saved + offset.value).address)
        total.value = run(checksum, earlier=total.value, data=data, size=size)
        offset.value += size

    _each_piece(runtime, chat, header, add)
    return total.value


@function
def describe(runtime: Runtime, *, chat: Chat, header: Header) -> Int:
    """Fills in the chat's header but for the checksum, and gives the context's size."""
    end_reply(chat=chat, reason=FINISH["cancelled"])
    for name in _COUNTS:
        header[name] = chat[name]
    size: Value = _size(runtime, chat=chat, counts=header)
    write_stamp(runtime, header.field("stamp"), CONTEXT_MAGIC, size)
    return size


def write_context(runtime: Runtime, chat: Pointer, header: Pointer, write: Visit) -> None:
    """After `describe`."""
    header["checksum"] = _checksum(runtime, chat=chat, header=header, saved=None)
    write(header, HEADER.itemsize)
    _each_piece(runtime, chat, header, write)


@function
def save(runtime: Runtime, *, chat: Chat, buffer: Text, capacity: Int) -> Int:
    header, offset = local_array(HEADER, 1), Variable(0)
    size: Value = describe(runtime, chat=chat, header=header)

    def write(piece: Pointer, piece_size: Index) -> None:
        copy(buffer + offset.value, piece, piece_size)
        offset.value += piece_size

    with when(~is_null(buffer) & (capacity.view(U64) >= size.view(U64))):
        write_context(runtime, chat, header, write)
    return size


@function
def restore(runtime: Runtime, *, chat: Chat, saved: Text, size: Int) -> CInt:
    """Nothing changes until all is checked and has its memory."""
    refuse(is_null(saved), "invalid_argument", "The saved context is NULL.")
    check_stamp(runtime, saved, size, CONTEXT_MAGIC, "invalid_context", "saved context", _REMEDY)
    header, damage = saved.cast(HEADER), f"The saved context is damaged. {_REMEDY}"
    refuse(size < HEADER.itemsize, "invalid_context", damage)
    history_size, computed, checkpointed = (header[name].view(U64) for name in _COUNTS)
    beyond = (history_size > size.view(U64)) | (computed > runtime.context) | (checkpointed > computed)
    refuse(beyond, "invalid_context", damage)
    refuse(_size(runtime, chat=chat, counts=header).differs(size), "invalid_context", damage)
    found = _checksum(runtime, chat=chat, header=header, saved=saved)
    refuse(found.differs(header["checksum"]), "invalid_context", damage)
    tokens, context = header["computed"], chat.field("options")["context"].to(I64)
    counts = "The saved context has ", tokens, " tokens, and this chat's context is ", context
    refuse(tokens > context, "context_full", *counts, ". Restore it in a chat with a larger context.")
    attempt(reserve_pages(runtime, chat=chat, tokens=tokens))
    attempt(reserve_history(runtime, chat=chat, size=header["history_size"]))

    offset = Variable(HEADER.itemsize)

    def read(piece: Pointer, piece_size: Index) -> None:
        copy(piece, saved + offset.value, piece_size)
        offset.value += piece_size

    # Slots and pages are saved whole, so nothing of the conversation that this one replaces may stay in them.
    for name in ("slot", "checkpoint"):
        clear(contents(chat.field(name)), runtime.image.slot_bytes)
    with loop(ceil_div(tokens, PAGE), chat["pages"]) as index:
        clear(_page(runtime, chat, index), runtime.image.page_bytes)
    _each_piece(runtime, chat, header, read)
    for name in _COUNTS:
        chat[name] = header[name]
    chat["replying"], chat["finish"], chat["prompt_tokens"], chat["token_count"] = 0, FINISH["none"], 0, 0
    return OK
