"""Whole replies, through a callback or as one string."""

from bosal.export.header import FINISH
from bosal.export.runtime import turns
from bosal.export.runtime.errors import OK, attempt, report
from bosal.export.runtime.interface import claimed
from bosal.export.runtime.posix import libc
from bosal.export.runtime.state import Chat, Runtime
from bosal.export.runtime.system import contents
from bosal.jit.control import loop, loop_while, when
from bosal.jit.linking import CFunction, CInt, Size, Text, function, is_null, leave
from bosal.jit.memory import Variable


@function
def _reply(runtime: Runtime, *, chat: Chat, text: Text, callback: Text, user: Text) -> CInt:
    size = Variable(0)
    with when(~is_null(text)):
        size.value = libc.strlen(text)
    attempt(turns.begin(runtime, chat=chat, text=text, size=size.value))
    with loop_while(lambda: chat["replying"].differs(0)):
        attempt(turns.advance(runtime, chat=chat))
        with when(~is_null(callback) & (chat["piece_size"] > 0)):
            stops = CFunction(callback, CInt, Text, Size, Text)(chat.field("piece"), chat["piece_size"], user)
            with when(stops.differs(0)):
                turns.end_reply(chat=chat, reason=FINISH["cancelled"])
    return OK


@function
def stream(runtime: Runtime, *, chat: Chat, text: Text, callback: Text, user: Text) -> CInt:
    with claimed(chat):
        status: CInt = _reply(runtime, chat=chat, text=text, callback=callback, user=user)
    return status


@function
def _answer(runtime: Runtime, *, chat: Chat, text: Text) -> Text:
    earlier = chat["history_size"]
    with when(_reply(runtime, chat=chat, text=text, callback=None, user=None).differs(OK)):
        leave()
    answer: Text = libc.calloc(chat["written"] - chat["reply_start"] + 1, 1)
    size = Variable(0)
    with when(is_null(answer)):
        chat["history_size"], chat["finish"] = earlier, FINISH["error"]
        report("system_error", "The system refused memory for the reply. Free some.")
        leave()
    with loop(chat["reply_start"], chat["written"]) as i:  # a NUL would hide the rest of the string
        answer[size.value] = byte = contents(chat.field("history"))[i]
        size.value += byte.differs(0).to(size.value.type)
    return answer


@function
def ask(runtime: Runtime, *, chat: Chat, text: Text) -> Text:
    with claimed(chat, gives_status=False):
        turns.end_reply(chat=chat, reason=FINISH["cancelled"])
        answer: Text = _answer(runtime, chat=chat, text=text)
    return answer
