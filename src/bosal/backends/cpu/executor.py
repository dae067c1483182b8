"""Runs a list of launches on several threads: one native call for each step, with no GIL and no allocation."""

import ctypes
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bosal.backends.cpu.kernels.control import CONTROL, LAUNCH, follow, lead
from bosal.backends.cpu.memory import allocate
from bosal.jit.kernel import Call, Compiled
from bosal.plan.sizes import round_up


@dataclass(frozen=True)
class Launch:
    name: str  # in profiles
    call: Call
    waits: bool  # for all earlier launches


def _system_calls() -> dict[str, int | None]:
    """How a waiting thread gives way and sleeps, and the argument of the shortest sleep."""
    if sys.platform == "win32":
        give_way, sleep, nap = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep, 0
    else:
        library = ctypes.CDLL(None)
        give_way, sleep, nap = library.sched_yield, library.usleep, 20
    addresses = {"give_way": give_way, "sleep": sleep}
    return {name: ctypes.cast(function, ctypes.c_void_p).value for name, function in addresses.items()} | {"nap": nap}


def _serve(call: Call, worker: int, wake: threading.Event, closed: threading.Event) -> None:
    while wake.wait():
        wake.clear()
        if closed.is_set():
            return
        call(worker=worker)


def _dismiss(wakes: list[threading.Event], closed: threading.Event) -> None:
    closed.set()
    for wake in wakes:
        wake.set()


class Executor:
    def __init__(self, launches: Sequence[Launch], threads: int, compile: Callable[..., Compiled]) -> None:
        self._launches = launches
        self._table = np.array([(x.call.compiled.address, x.call.address, x.waits, 0) for x in launches], LAUNCH)
        stride = round_up(len(launches), 32)
        self._taken = allocate(threads * stride * 4)
        self._control = allocate(CONTROL.itemsize).view(CONTROL)
        settings = {
            "launches": self._table.ctypes.data,
            "launch_count": len(launches),
            "threads": threads,
            "taken": self._taken.ctypes.data,
            "taken_stride": stride,
        }
        for name, value in (settings | _system_calls()).items():
            self._control[name] = value
        self._lead = compile(lead).bind(control=self._control)
        self._profiling, self._profiled_seconds = False, 0.0

        # Followers touch only the control record between steps, and hold no reference to this object.
        call, closed = compile(follow).bind(control=self._control), threading.Event()
        self._wakes = [threading.Event() for _ in range(1, threads)]
        self.close = weakref.finalize(self, _dismiss, self._wakes, closed)
        for worker, wake in enumerate(self._wakes, 1):
            threading.Thread(target=_serve, args=(call, worker, wake, closed), name="bosal-worker", daemon=True).start()

    def run(self) -> None:
        for wake in self._wakes:
            if not wake.is_set():
                wake.set()
        start = time.perf_counter()
        self._lead()
        if self._profiling:
            self._profiled_seconds += time.perf_counter() - start

    def profile(self, on: bool) -> None:
        """Switching on starts afresh."""
        self._control["profiling"] = self._profiling = on
        if on:
            self._table["ticks"], self._profiled_seconds = 0, 0.0

    def op_seconds(self) -> dict[str, float]:
        ticks: Counter[str] = Counter()
        for launch, count in zip(self._launches, self._table["ticks"].tolist(), strict=True):
            ticks[launch.name] += count
        return {name: self._profiled_seconds * count / max(ticks.total(), 1) for name, count in ticks.most_common()}
