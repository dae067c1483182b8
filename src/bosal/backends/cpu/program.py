"""The launches of a step as they are being listed, and the memory that they work in."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu.executor import Launch
from bosal.backends.cpu.formats.base import PART
from bosal.backends.cpu.kernels.buffers import BUFFER, PACKED, WholeRows
from bosal.backends.cpu.kernels.step import STEP
from bosal.backends.cpu.memory import HUGE_PAGE, Record, allocate, record
from bosal.jit.kernel import Compiled, Kernel
from bosal.plan.ops import Buffer, Floats
from bosal.plan.sizes import round_up

MAX_ROWS = 256
MAX_LOGIT_ROWS = 128


def stride_of(width: int) -> int:
    """Whole units of a product, and one more cache line, which keeps rows out of each other's cache sets."""
    return round_up(width, 64) + 16


class Program:
    def __init__(self, compile: Callable[..., Compiled], threads: int, logit_rows: int = MAX_LOGIT_ROWS) -> None:
        self.launches: list[Launch] = []
        self.step = record(STEP)
        self._compile, self._threads, self._logit_rows = compile, threads, logit_rows
        self._count, self._most_rows = "rows", MAX_ROWS
        self.arrays: dict[Hashable, NDArray[Any]] = {}  # all that kernels write, besides the step and the scratch
        self._packers: dict[Buffer, Record | None] = {}
        self._read: set[Hashable] = set()  # since the last launch that waits
        self._written: set[Hashable] = set()
        self.scratch_bytes = 0  # for each thread

    def array(self, key: Hashable, count: int, dtype: Any) -> NDArray[Any]:
        """The same memory for the same key. It starts as zeros, and only kernels write it."""
        if key not in self.arrays:
            size = count * np.dtype(dtype).itemsize
            self.arrays[key] = allocate(size, huge=size >= HUGE_PAGE).view(dtype)
        return self.arrays[key]

    def floats(self, buffer: Buffer) -> Floats:
        stride = stride_of(buffer.width)
        return self.array(buffer, self._most_rows * buffer.fanout * stride, np.float32).reshape(-1, stride)

    def _rows(self, buffer: Buffer) -> Record:
        """The buffer as a kernel takes it."""
        return record(
            BUFFER,
            data=self.floats(buffer),
            stride=stride_of(buffer.width),
            width=buffer.width,
            fanout=buffer.fanout,
            count=self.step[self._count],
        )

    def pack(self, buffer: Buffer, passes: int) -> bool:
        """Has the buffer's last writer also pack its rows, while they are in the cache, if that kernel can."""
        rows = self._packers.get(buffer)
        if rows is None or rows["passes"] not in (0, passes):
            return False
        blocks = len(self.floats(buffer)) * buffer.width // PART * passes
        rows.set(packed=self.array((buffer, passes), blocks, PACKED), passes=passes)
        return True

    def keep_logit_rows(self) -> None:
        self._count, self._most_rows = "logit_count", self._logit_rows

    def launch(
        self,
        name: str,
        kernel: Kernel,
        *parameters: Hashable,
        reads: Iterable[Hashable] = (),
        writes: Iterable[Hashable] = (),
        scratch_bytes: int = 0,
    ) -> Callable[..., None]:
        """Call the result with the kernel's arguments. Buffers among them are read, and `output` is written.

        The step, the number of threads and scratch memory are supplied to a kernel that takes them.
        """
        self.scratch_bytes = max(self.scratch_bytes, round_up(scratch_bytes, 4096))
        supplied = {"step": self.step, "threads": self._threads, "scratch": None, "scratch_stride": 0}

        def append(**arguments: Any) -> None:
            buffers = {key: value for key, value in arguments.items() if isinstance(value, Buffer)}
            written = {*writes, buffers["output"]} if "output" in buffers else {*writes}
            waits = self._conflicts({STEP, *reads, *buffers.values()}, written)
            for key, buffer in buffers.items():
                arguments[key] = rows = self._rows(buffer)
                if key == "output":
                    self._packers[buffer] = rows if kernel.annotations[key] == WholeRows else None
                elif (packer := self._packers.get(buffer)) is not None and packer["passes"]:
                    rows.set(packed=packer.pointers["packed"], passes=int(packer["passes"]))
            arguments |= {key: value for key, value in supplied.items() if key in kernel.annotations}
            self.launches.append(Launch(name, self._compile(kernel, *parameters).bind(**arguments), waits))

        return append

    def _conflicts(self, read: set[Hashable], written: set[Hashable]) -> bool:
        """Whether a launch must wait for the earlier ones. Launches that share nothing run together."""
        conflicts = bool(self._written & read or written & (self._read | self._written))
        if conflicts:
            self._read, self._written = set(), set()
        self._read |= read
        self._written |= written
        return conflicts

    def finish(self) -> None:
        """Gives each thread as much scratch as the neediest kernel asked for."""
        scratch = allocate(self._threads * self.scratch_bytes, huge=True)
        for launch in self.launches:
            if "scratch" in launch.call.compiled.fields:
                launch.call.set(scratch=scratch, scratch_stride=self.scratch_bytes)
