"""A lowered plan as weights.bin: the memory that its launches point to, with offsets in place of addresses.

The file has a stamp, small constants, a chat's records and then the repacked matrices. All but the matrices is under a
checksum that the object holds, so no damage can turn into an access out of bounds.

A chat's memory is a copy of the records, then zeroed working memory, then each thread's scratch. For each word of the
records, `bases` says what a new chat adds to it.
"""

import hashlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu.caches import StateLayout
from bosal.backends.cpu.executor import Launch
from bosal.backends.cpu.kernels.control import LAUNCH
from bosal.backends.cpu.kernels.panels import repack
from bosal.backends.cpu.lowering import Lowering, Statistics
from bosal.backends.cpu.memory import HUGE_PAGE, Record, allocate
from bosal.backends.cpu.program import Program
from bosal.backends.cpu.weights import Weights, repacked_bytes
from bosal.export.formats import STAMP, VERSION, WEIGHTS_MAGIC, checksum, word
from bosal.jit.kernel import Compiled, Kernel
from bosal.jit.targets import available_targets, twin
from bosal.jit.targets.portable import Target
from bosal.plan.ops import Matrix, Plan
from bosal.plan.sizes import round_up

_LINE, _SYSTEM_PAGE = 64, 4096


class Base(IntEnum):
    NOTHING = 0
    RECORDS = 1
    WORKING = 2
    SCRATCH = 3
    FILE = 4
    MATRICES = 5
    THREADS = 6
    KERNELS = 7  # the address of the first; the others follow


@dataclass(frozen=True, eq=False)
class Image:
    """Where everything is, which the runtime is compiled with."""

    identity: bytes
    size: int
    checked_bytes: int  # the matrices start here
    checksum: int
    constants: dict[str, int]  # offsets in the file: "records", "bases" and those that were given
    record_bytes: int
    working_bytes: int
    scratch_bytes: int
    page_bytes: int
    slot_bytes: int
    step: int  # offset in the records
    launches: int  # the same
    launch_count: int
    logits: int  # offset in the working memory
    kernels: list[tuple[Kernel, tuple[Hashable, ...]]]


def write_image(
    file: BinaryIO,
    plan: Plan,
    target: Target,
    layout: StateLayout,
    statistics: Statistics,
    tables: dict[str, bytes],
    origin: str,
) -> Image:
    """`origin` tells apart all that the file's small part does not, such as the model and the kernels."""
    weights, program = Weights((), target, 0, 1), Program(Compiled, threads=1, logit_rows=1)
    Lowering(plan, program, weights, layout, statistics).run()
    mover = _Mover(program, weights)
    launches = mover.add_launches(program.launches)
    tables = tables | {"records": bytes(mover.records), "bases": mover.bases()}
    constants = {name: mover.add_constant(table) for name, table in tables.items()}

    head = mover.constants.ljust(round_up(len(mover.constants), _SYSTEM_PAGE), b"\0")
    identity, size = hashlib.sha256(origin.encode() + head).digest(), len(head) + mover.matrix_bytes
    stamp = word(WEIGHTS_MAGIC), VERSION, np.frombuffer(identity, np.int64), size
    head[: STAMP.itemsize] = np.array(stamp, STAMP).tobytes()
    _write(file, head, (_repacked(matrix, weights) for matrix in weights.placed))

    return Image(
        identity=identity,
        size=size,
        checked_bytes=len(head),
        checksum=checksum.compile().bind(earlier=0, data=np.frombuffer(head, np.uint8), size=len(head))(),
        constants=constants,
        record_bytes=len(mover.records),
        working_bytes=mover.working_bytes,
        scratch_bytes=program.scratch_bytes,
        page_bytes=layout.page_bytes,
        slot_bytes=layout.slot_bytes,
        step=mover.place(program.step)[1],
        launches=launches,
        launch_count=len(program.launches),
        logits=mover.place(program.arrays[plan.logits])[1],
        kernels=list(mover.kernels),
    )


def _write(file: BinaryIO, head: bytearray, matrices: Iterable[NDArray[np.uint8]]) -> None:
    """In whole huge pages, which Linux then caches and maps as such."""
    pending = head.copy()
    for matrix in matrices:
        for start in range(0, len(matrix), HUGE_PAGE):
            pending += matrix[start : start + HUGE_PAGE].data
            whole = len(pending) // HUGE_PAGE * HUGE_PAGE
            file.write(pending[:whole])
            del pending[:whole]
    file.write(pending)


def _repacked(matrix: Matrix, weights: Weights) -> NDArray[np.uint8]:
    """One matrix at a time is in memory."""
    placed, target = weights[matrix], weights.target
    panels, flags = allocate(repacked_bytes(matrix, target), huge=True), placed.record.pointers["repacked"]
    fields = placed.record.copy()
    fields["panels"], fields["repacked"] = panels.ctypes.data, flags.ctypes.data
    kernel = repack.compile(placed.format, target=target if target in available_targets().values() else twin(target))
    kernel.bind(matrix=fields, start=0, stop=matrix.experts * int(fields["units"]))()
    matrix.tensor.release()
    return panels


class _Mover:
    """Follows pointers from the launches, and gives each thing that it reaches a base and an offset."""

    def __init__(self, program: Program, weights: Weights) -> None:
        self.records, self.constants = bytearray(), bytearray(STAMP.itemsize)
        self.kernels: dict[tuple[Kernel, tuple[Hashable, ...]], int] = {}
        self.working_bytes = self.matrix_bytes = 0
        self._bases: dict[int, int] = {}  # by offset in the records
        self._known: dict[bytes, int] = {}  # layers have much in common, and one copy serves them all
        self._known_records: dict[Hashable, int] = {}
        self._places: dict[int, tuple[int, int]] = {}  # by address in this process

        for array in program.arrays.values():
            self._places[array.ctypes.data] = Base.WORKING, self.working_bytes
            self.working_bytes += round_up(array.nbytes, _LINE)
        step = self._add_record(program.step.tobytes(), self._pointers(program.step))
        for offset in range(0, program.step.nbytes, 8):  # buffers point to its counts
            self._places[program.step.ctypes.data + offset] = Base.RECORDS, step + offset
        for matrix, placed in weights.placed.items():
            all_repacked = self.add_constant(b"\1" * placed.record.pointers["repacked"].nbytes)
            moves = {
                "source": (Base.NOTHING, 0),
                "panels": (Base.MATRICES, self.matrix_bytes),
                "repacked": (Base.FILE, all_repacked),
            }
            moved = {_offset(placed.record.dtype, name): move for name, move in moves.items()}
            self._places[placed.record.ctypes.data] = Base.RECORDS, self._add_record(placed.record.tobytes(), moved)
            self.matrix_bytes += repacked_bytes(matrix, weights.target)

    def add_constant(self, data: bytes) -> int:
        if data not in self._known:
            self.constants += bytes(-len(self.constants) % _LINE)
            self._known[data] = len(self.constants)
            self.constants += data
        return self._known[data]

    def add_launches(self, launches: list[Launch]) -> int:
        table, moves = np.zeros(len(launches), LAUNCH), {}
        table["waits"] = [launch.waits for launch in launches]
        for index, launch in enumerate(launches):
            call, kernel, row = launch.call, launch.call.compiled.kernel, index * LAUNCH.itemsize
            given = {name: value for name, value in call.arguments.items() if isinstance(value, np.ndarray)}
            supplied = {"scratch": (Base.SCRATCH, 0), "threads": (Base.THREADS, 0)}
            arguments = {
                _offset(kernel.layout, name): supplied.get(name) or self.place(given[name])
                for name in call.arguments
                if name in supplied or name in given
            }
            number = self.kernels.setdefault((kernel, call.compiled.parameters), len(self.kernels))
            moves[row + _offset(LAUNCH, "function")] = Base.KERNELS + number, 0
            moves[row + _offset(LAUNCH, "arguments")] = Base.RECORDS, self._add_record(bytes(call.record), arguments)
        return self._add_record(table.tobytes(), moves)

    def place(self, array: NDArray[Any]) -> tuple[int, int]:
        if array.ctypes.data in self._places:
            return self._places[array.ctypes.data]
        if isinstance(array, Record):
            return Base.RECORDS, self._add_record(array.tobytes(), self._pointers(array))
        return Base.FILE, self.add_constant(array.tobytes())

    def bases(self) -> bytes:
        bases = np.zeros(len(self.records) // 8, np.uint16)
        bases[[offset // 8 for offset in self._bases]] = list(self._bases.values())
        return bases.tobytes()

    def _pointers(self, record: Record) -> dict[int, tuple[int, int]]:
        return {_offset(record.dtype, name): self.place(array) for name, array in record.pointers.items()}

    def _add_record(self, data: bytes, moves: Mapping[int, tuple[int, int]]) -> int:
        """`moves` has the base and the offset for each word that needs them, by its own offset in the record."""
        moved = bytearray(data.ljust(round_up(len(data), 8), b"\0"))
        for at, (_, offset) in moves.items():
            moved[at : at + 8] = offset.to_bytes(8, "little")
        key = bytes(moved), tuple(moves.items())
        if key not in self._known_records:
            self._known_records[key] = len(self.records)
            self._bases |= {len(self.records) + at: base for at, (base, _) in moves.items()}
            self.records += moved
        return self._known_records[key]


def _offset(layout: np.dtype[Any], name: str) -> int:
    assert layout.fields is not None
    return int(layout.fields[name][1])
