"""The most that this machine can do, against which a speed can be judged."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from bosal.backends.cpu.kernels import probes
from bosal.backends.cpu.memory import HUGE_PAGE, allocate
from bosal.backends.machine import available_memory
from bosal.jit.kernel import Call
from bosal.jit.targets import default_target

_READ_BYTES = 1 << 30  # beyond the reach of any CPU's cache
_STREAMS = (1, 2, 4, 8)  # for each thread
_TURNS = 500_000
_TRIES = 3


class Limits(NamedTuple):
    bytes_per_second: float
    multiplies_per_second: float  # of int8, each with its addition


class Probe:
    """Holds the memory that it reads, so that it can measure again quickly."""

    def __init__(self, threads: int) -> None:
        share = max(1, min(_READ_BYTES, available_memory() // 2) // threads // HUGE_PAGE) * HUGE_PAGE
        memory = allocate(threads * share, huge=True).view(np.int32).reshape(threads, -1)
        memory.fill(1)  # pages that were never written are all one page
        target, readers = default_target(), [probes.read.compile(streams) for streams in _STREAMS]
        self._reads = [[reader.bind(values=own, count=len(own)) for own in memory] for reader in readers]
        multiply = probes.multiply.compile().bind(values=memory, turns=_TURNS)
        self._multiplies = [multiply] * threads
        self._work = memory.nbytes, threads * _TURNS * probes.WORDS * target.accumulators * target.lanes * 4

    def measure(self) -> Limits:
        """The best of a few tries, and of several numbers of streams."""
        with ThreadPoolExecutor(len(self._multiplies)) as pool:

            def seconds(calls: Sequence[Call]) -> float:
                start = time.perf_counter()
                list(pool.map(Call.__call__, calls))
                return time.perf_counter() - start

            reading, multiplying = (min(map(seconds, jobs * _TRIES)) for jobs in (self._reads, [self._multiplies]))
        return Limits(self._work[0] / reading, self._work[1] / multiplying)
