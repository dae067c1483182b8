"""The loop that every thread runs through a step's launches, and how threads join and leave a step.

Each launch's tasks are dealt out in ranges, one for each thread, and a thread that has finished its own takes from the
others'. Threads wait for tasks, never for one another: one that the system has put aside holds up only the task that it
is in, and one that arrives late finds nothing left and catches up.
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from bosal.jit.control import call_kernel, call_system, loop, loop_while, when, worker_index
from bosal.jit.emitter import current_target
from bosal.jit.kernel import kernel
from bosal.jit.maths import ceil_div
from bosal.jit.memory import Pointer, Variable
from bosal.jit.types import I32, I64, U8
from bosal.jit.values import Value, constant

# `waits` is set if the launch needs all the earlier ones finished. `ticks` adds up its time in the leading thread.
LAUNCH = np.dtype([(name, "i8") for name in ("function", "arguments", "waits", "ticks")])

# `taken` counts, for each thread and launch, the tasks taken from that thread's range. `finished` counts the step's
# finished tasks. `state` has the step's number, whether it is open, and how many threads have joined it. Those two
# change often, so each has cache lines to itself.
_SETTINGS = ("launches", "launch_count", "threads", "taken", "taken_stride", "profiling", "give_way", "sleep", "nap")
CONTROL = np.dtype(
    [*((name, "i8") for name in _SETTINGS), ("gap", "i8", 23), ("finished", "i8", 16), ("state", "i8", 16)]
)
Control = Annotated[Pointer, CONTROL]

_OPEN, _NEXT_STEP = 1 << 16, 1 << 17
_NO_TASK = 1 << 62

_SPINS = 300  # turns of a wait before the thread offers its core to others
_YIELDS = 2000  # further turns before it sleeps, which lets the system move a thread that was put aside onto this core
_IDLE_YIELDS = 3000  # between steps, before it returns to Python to sleep until it is woken


def _pause(control: Pointer, turn: Value) -> None:
    current_target().relax()
    with when(turn > _SPINS):
        call_system(control["give_way"], 0)


def _wait_until(control: Pointer, condition: Callable[[], Value]) -> None:
    turn = Variable(0)
    with loop_while(lambda: ~condition()):
        _pause(control, turn.value)
        with when(turn.value > _SPINS + _YIELDS):
            call_system(control["sleep"], control["nap"])
        turn.value += 1


def _work(control: Pointer) -> None:
    """Under profiling, every launch waits for the one before."""
    profiling = control["profiling"].differs(0)
    me, threads, finished = worker_index(), control["threads"], control.field("finished")
    launches, expected, unreported, clock = (
        Pointer.at(control["launches"], LAUNCH),
        Variable(0),
        Variable(0),
        Variable(0),
    )

    def finish_earlier() -> None:
        with when(unreported.value > 0):
            finished.atomic("add", unreported.value)
            unreported.value = 0
        _wait_until(control, lambda: finished.atomic_load() >= expected.value)

    with loop(control["launch_count"]) as index:
        launch = launches + index
        function, arguments = launch["function"], Pointer.at(launch["arguments"], U8)
        with when(launch["waits"].differs(0)):
            finish_earlier()
        with when(profiling):
            clock.value = current_target().ticks()
        tasks = call_kernel(function, arguments, constant(_NO_TASK, I64), me)
        expected.value += tasks
        with loop(me, me + threads) as turn:
            owner = turn % threads
            start, stop = (ceil_div(tasks * bound, threads) for bound in (owner, owner + 1))
            taken = Pointer.at(control["taken"], I32) + (owner * control["taken_stride"] + index)
            with loop_while(lambda: start + taken.atomic_load() < stop):
                task = start + taken.atomic("add", 1)
                with when(task < stop):
                    call_kernel(function, arguments, task, me)
                    unreported.value += 1
        with when(profiling):
            finish_earlier()
        with when(profiling & me.equals(0)):
            launch["ticks"] += current_target().ticks() - clock.value
    finish_earlier()


@kernel
def lead(*, control: Control) -> None:
    """Runs one step. When it returns, no other thread is in the step."""
    state, lanes = control.field("state"), current_target().lanes
    with loop(0, control["threads"] * control["taken_stride"], lanes) as i:
        Pointer.at(control["taken"], I32).store(i, constant(0, I32.vector(lanes)))
    control["finished"] = 0
    state.atomic("add", _NEXT_STEP + _OPEN)
    _work(control)
    state.atomic("add", -_OPEN)
    _wait_until(control, lambda: (state.atomic_load() % _OPEN).equals(0))


@kernel
def follow(*, control: Control) -> None:
    """Joins each step as it opens, and returns when none has for a while."""
    state, last_step, idle = control.field("state"), Variable(0), Variable(0)
    with loop_while(lambda: idle.value < _SPINS + _IDLE_YIELDS):
        seen = state.atomic_load()
        with when((seen & _OPEN).differs(0) & (seen // _NEXT_STEP).differs(last_step.value)):
            joined = state.atomic("add", 1)
            with when((joined & _OPEN).differs(0)):
                last_step.value = joined // _NEXT_STEP
                _work(control)
            state.atomic("add", -1)
            idle.value = 0
        _pause(control, idle.value)
        idle.value += 1
