"""A chat's threads. Each runs the executor's own loop, and sleeps on a semaphore when no step has come for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import numpy as np

from bosal.backends.cpu.kernels.control import Control, follow
from bosal.export.runtime.errors import OK, attempt, report
from bosal.export.runtime.posix import libc
from bosal.export.runtime.system import Block, System, contents, discard, reserve
from bosal.jit.control import loop, loop_while, when
from bosal.jit.linking import CInt, Text, function, leave, run
from bosal.jit.memory import Pointer

_NAP = 20  # microseconds

# `number` is 0 until the thread has started. `woken` is set while a post to the semaphore waits to be taken.
_WORKER = np.dtype(
    [
        ("semaphore", "u1", libc.SEMAPHORE_BYTES),
        *((name, "i8") for name in ("thread", "number", "control", "woken", "dismissed")),
    ]
)


@contextmanager
def _each_worker(crew: Pointer) -> Iterator[Pointer]:
    with loop(crew["size"] // _WORKER.itemsize) as index:
        worker = contents(crew, _WORKER) + index
        with when(worker["number"] > 0):
            yield worker


@function
def _serve(*, worker: Annotated[Pointer, _WORKER]) -> Text:
    def wait() -> CInt:
        libc.sem_wait(worker.field("semaphore"))  # a signal may end it early, which does no harm
        worker.field("woken").atomic("xchg", 0)
        return worker.field("dismissed").atomic_load().equals(0)

    with loop_while(wait):
        run(follow, worker["number"], control=worker["control"])
    return worker


@function
def start(system: System, *, crew: Block, control: Control) -> CInt:
    control["give_way"], control["sleep"], control["nap"] = libc.sched_yield.address, libc.usleep.address, _NAP
    attempt(reserve(system, block=crew, size=(control["threads"] - 1) * _WORKER.itemsize))
    with loop(1, control["threads"]) as number:
        worker = contents(crew, _WORKER) + (number - 1)
        libc.sem_init(worker.field("semaphore"), 0, 0)
        worker["number"], worker["control"] = number, control.address
        error = libc.pthread_create(worker.field("thread"), None, _serve.address(), worker)
        with when(error.differs(0)):
            worker["number"] = 0
            libc.sem_destroy(worker.field("semaphore"))
            leave(report("system_error", "Cannot start a thread: ", libc.strerror(error), ". Use fewer."))
    return OK


@function
def wake(*, crew: Block) -> None:
    with _each_worker(crew) as worker, when(worker.field("woken").atomic("xchg", 1).equals(0)):
        libc.sem_post(worker.field("semaphore"))


@function
def stop(system: System, *, crew: Block) -> None:
    with _each_worker(crew) as worker:
        worker.field("dismissed").atomic("xchg", 1)
        libc.sem_post(worker.field("semaphore"))
    with _each_worker(crew) as worker:
        libc.pthread_join(worker["thread"], None)
        libc.sem_destroy(worker.field("semaphore"))
    discard(system, block=crew)
