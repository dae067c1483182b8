"""Each thread's last failure. Inside the runtime, a function that can fail gives a status."""

import numpy as np

from bosal.export.header import STATUS
from bosal.jit.control import loop_while, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Text, function, is_null, leave, thread_variable
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.types import I32, U8
from bosal.jit.values import Value, constant

OK = constant(STATUS["ok"], I32)

_LONGEST_PART = 500  # so that a long path leaves room for the rest of its message
# `gave_null` is set if the failure left its caller with NULL for a model or a chat.
_ERROR = np.dtype([("status", "i4"), ("length", "i4"), ("gave_null", "i4"), ("message", "u1", 2 * _LONGEST_PART + 1)])

Part = str | Pointer | Value  # text, a C string, or a count


def _error() -> Pointer:
    return thread_variable("last_error", _ERROR)


@function
def error_message() -> Text:
    return _error().field("message")


@function
def error_status() -> CInt:
    return _error()["status"]


@function
def _start(*, status: CInt) -> None:
    _error()["status"], _error()["length"], _error()["gave_null"] = status, 0, 0


@function
def _add_text(*, text: Text) -> None:
    error, i = _error(), Variable(0)
    with loop_while(lambda: (i.value < _LONGEST_PART) & (error["length"] < 2 * _LONGEST_PART) & (text[i.value] > 0)):
        error.field("message")[error["length"]] = text[i.value]
        error["length"] += 1
        i.value += 1
    error.field("message")[error["length"]] = 0


@function
def _add_count(*, count: Int) -> None:
    room = 21  # for the digits of 2⁶⁴, and a NUL
    digits, first, rest = local_array(U8, room), Variable(room - 1), Variable(count)
    digits[room - 1] = 0
    with loop_while(lambda: rest.value.differs(0) | first.value.equals(room - 1)):
        first.value -= 1
        digits[first.value] = rest.value % 10 + ord("0")
        rest.value //= 10
    _add_text(text=digits + first.value)


def report(status: str, *parts: Part) -> Value:
    _start(status=STATUS[status])
    for part in parts:
        _add_count(count=part) if isinstance(part, Value) else _add_text(text=part)
    return constant(STATUS[status], I32)


def refuse(condition: Value, status: str, *parts: Part) -> None:
    """Leaves a function that gives a status."""
    with when(condition):
        leave(report(status, *parts))


def attempt(status: Value) -> None:
    """Leaves such a function with the failure of another."""
    with when(status.differs(OK)):
        leave(status)


def require(status: Value) -> None:
    """Leaves a function that makes a model or a chat, with null, if the status is a failure."""
    with when(status.differs(OK)):
        _error()["gave_null"] = 1
        leave()


def refuse_null(handle: Pointer, name: str) -> None:
    """The failure that gave the null stands, so a program that checks only its last call still learns the cause."""
    with when(is_null(handle)):
        with when(_error()["gave_null"].differs(0)):
            leave(_error()["status"])
        leave(report("invalid_argument", f"The {name} is NULL. See whether making it failed."))
