"""The functions of bosal.h that every system has. Those that change a chat first claim it."""

from collections.abc import Iterator
from contextlib import contextmanager

from bosal.export.header import FINISH
from bosal.export.runtime import chats, contexts, errors, models, turns
from bosal.export.runtime.errors import OK, refuse, refuse_null
from bosal.export.runtime.state import Chat, Runtime
from bosal.jit.control import when
from bosal.jit.kernel import IntArray
from bosal.jit.linking import CInt, Module, Size, Text, function, is_null, leave, store_size
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import U8
from bosal.jit.values import Index


@function
def _claim(*, chat: Chat) -> CInt:
    refuse_null(chat, "chat")
    taken = chat.field("busy").atomic("xchg", 1).differs(0)
    refuse(taken, "busy", "Another call is using the chat. Wait for it, or give each thread a chat of its own.")
    return OK


@contextmanager
def claimed(chat: Pointer, gives_status: bool = True) -> Iterator[None]:
    """If it cannot, it leaves the function with the status or else with 0. The block must not leave the function."""
    status = _claim(chat=chat)
    with when(status.differs(OK)):
        leave(status if gives_status else None)
    yield
    chat.field("busy").atomic("xchg", 0)


def _tell_size(place: Pointer, size: Index) -> None:
    with when(~is_null(place)):
        store_size(place, size)


@function
def _begin(runtime: Runtime, *, chat: Chat, text: Text, size: Size) -> CInt:
    with claimed(chat):
        status: CInt = turns.begin(runtime, chat=chat, text=text, size=size)
    return status


@function
def _next(runtime: Runtime, *, chat: Chat, size: Text) -> Text:
    piece = Variable(0)
    _tell_size(size, 0)
    with (
        claimed(chat, gives_status=False),
        when(chat["replying"].differs(0)),
        when(turns.advance(runtime, chat=chat).equals(OK)),
    ):
        piece.value = chat.field("piece").address
        _tell_size(size, chat["piece_size"])
    return Pointer.at(piece.value, U8)


@function
def _cancel(*, chat: Chat) -> CInt:
    with claimed(chat):
        turns.end_reply(chat=chat, reason=FINISH["cancelled"])
    return OK


@function
def _finish_reason(*, chat: Chat) -> CInt:
    with when(is_null(chat)):
        leave(FINISH["none"])
    return chat["finish"]


@function
def _prompt_tokens(*, chat: Chat) -> CInt:
    with when(is_null(chat)):
        leave(0)
    return chat["prompt_tokens"]


@function
def _reply_tokens(runtime: Runtime, *, chat: Chat, count: Text) -> IntArray:
    _tell_size(count, 0)
    with when(is_null(chat)):
        leave()
    _tell_size(count, chat["token_count"] - chat["prompt_tokens"])
    return runtime.array(chat, "tokens") + chat["prompt_tokens"]


@function
def _save_memory(runtime: Runtime, *, chat: Chat, buffer: Text, capacity: Size) -> Size:
    with claimed(chat, gives_status=False):
        size: Size = contexts.save(runtime, chat=chat, buffer=buffer, capacity=capacity)
    return size


@function
def _restore_memory(runtime: Runtime, *, chat: Chat, saved: Text, size: Size) -> CInt:
    with claimed(chat):
        status: CInt = contexts.restore(runtime, chat=chat, saved=saved, size=size)
    return status


def compile_runtime(runtime: Runtime) -> bytes:
    module = Module(runtime.target)
    for name, each in {
        "error": errors.error_message,
        "error_status": errors.error_status,
        "cancel": _cancel,
        "finish_reason": _finish_reason,
        "prompt_tokens": _prompt_tokens,
    }.items():
        module.export(f"bosal_{name}", each)
    for name, each in {
        "load_memory": models.load_memory,
        "free": models.free_model,
        "chat_new": chats.new_chat,
        "chat_free": chats.free_chat,
        "begin": _begin,
        "next": _next,
        "reply_tokens": _reply_tokens,
        "save_memory": _save_memory,
        "restore_memory": _restore_memory,
        **runtime.system.further_functions(),
    }.items():
        module.export(f"bosal_{name}", each, runtime)
    return module.object_code()
