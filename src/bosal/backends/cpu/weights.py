"""Puts each matrix where kernels read it: repacked in memory or, if the model does not fit, left in the file."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bosal.backends.cpu.formats import format_of
from bosal.backends.cpu.formats.base import Format
from bosal.backends.cpu.kernels.panels import MATRIX, repack
from bosal.backends.cpu.memory import HUGE_PAGE, Record, allocate, record
from bosal.jit.kernel import Compiled
from bosal.jit.targets.portable import Target
from bosal.plan.ops import Matrix
from bosal.plan.sizes import round_up

_PIECE = 4 * HUGE_PAGE  # repacked before the file's pages are released


@dataclass(frozen=True)
class Placed:
    format: Format
    record: Record


def padded_rows(rows: int, target: Target) -> int:
    return round_up(rows, target.panels * target.lanes)


def repacked_bytes(matrix: Matrix, target: Target) -> int:
    return round_up(matrix.experts * padded_rows(matrix.rows, target) * matrix.tensor.data.shape[1], 64)


class Weights:
    """Dense matrices get memory first, since every token reads them. The rest are paged by the operating system."""

    def __init__(self, multiplied: Iterable[Matrix], target: Target, memory: int, threads: int) -> None:
        self.target = target
        self.placed: dict[Matrix, Placed] = {}
        self._offsets: dict[Matrix, int] = {}
        self._pool = ThreadPoolExecutor(threads, "bosal-repack")
        self._pieces: list[tuple[Compiled, Matrix, int, int]] = []
        self._jobs: list[Future[None]] = []
        self.resident_bytes = 0
        for matrix in sorted(dict.fromkeys(multiplied), key=lambda matrix: matrix.experts > 1):
            size = repacked_bytes(matrix, target)
            if self.resident_bytes + size <= memory:
                self._offsets[matrix] = self.resident_bytes
                self.resident_bytes += size
        self._arena = allocate(self.resident_bytes, huge=True)

    def __getitem__(self, matrix: Matrix) -> Placed:
        if matrix not in self.placed:
            format, rows = format_of(matrix.tensor), padded_rows(matrix.rows, self.target)
            fields = record(
                MATRIX,
                source=matrix.tensor.data,
                panels=self._arena[self._offsets[matrix] :] if matrix in self._offsets else 0,
                repacked=np.zeros(matrix.experts * rows // self.target.lanes, np.uint8),
                blocks=matrix.columns // format.size,
                units=rows // padded_rows(1, self.target),
                **{name: getattr(matrix, name) for name in ("rows", "first", "run", "stride")},
            )
            self.placed[matrix] = Placed(format, fields)
        return self.placed[matrix]

    def prepare(self, compile: Callable[..., Compiled]) -> None:
        for matrix in self._offsets:
            kernel, units = compile(repack, self[matrix].format), matrix.experts * int(self[matrix].record["units"])
            together = max(1, _PIECE * units // matrix.tensor.data.nbytes)
            self._pieces += [(kernel, matrix, at, min(at + together, units)) for at in range(0, units, together)]

    def start_repacking(self) -> None:
        """Steps may run meanwhile, more slowly and with the same results."""
        if self._pieces:
            pieces, self._pieces = self._pieces, []
            self._jobs = [self._pool.submit(self._repack, *piece) for piece in pieces]
            self._pool.shutdown(wait=False)

    def _repack(self, kernel: Compiled, matrix: Matrix, start: int, stop: int) -> None:
        kernel.bind(matrix=self[matrix].record, start=start, stop=stop)()
        matrix.tensor.release()

    def wait(self, seconds: float | None = None) -> None:
        """Closing ends the wait with an error."""
        began = time.monotonic()
        with suppress(TimeoutError):
            for job in self._jobs:
                job.result(seconds and seconds - (time.monotonic() - began))
            self._jobs = []

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._jobs.clear()
