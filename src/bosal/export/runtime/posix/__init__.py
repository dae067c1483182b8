"""The runtime on 64-bit Linux, with the C library: files, threads and the rest of bosal.h."""

from bosal.backends.cpu.memory import HUGE_PAGE
from bosal.export.runtime.posix import files, libc, processor, replies, workers
from bosal.export.runtime.system import System
from bosal.jit.control import when
from bosal.jit.linking import Function
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets.portable import Target
from bosal.jit.types import U8
from bosal.jit.values import Value


class Posix(System):
    most_threads = 1024

    def allocate(self, size: Value) -> Pointer:
        """Large blocks are committed as they are touched, in huge pages."""
        address = Variable(0)
        with when(size < HUGE_PAGE):
            # Kernels want whole cache lines, so the library's own pointer is kept just before the first.
            raw = libc.calloc(size + libc.LINE, 1)
            with when(raw.address.differs(0)):
                address.value = (raw.address + libc.LINE) & -libc.LINE
                Pointer.at(address.value, U8)[-1] = address.value - raw.address
        with when(size >= HUGE_PAGE):
            address.value = libc.map_memory(size, libc.READ | libc.WRITE, libc.PRIVATE | libc.ANONYMOUS, -1).address
        return Pointer.at(address.value, U8)

    def release(self, memory: Pointer, size: Value) -> None:
        with when(size < HUGE_PAGE):
            libc.free(Pointer.at(memory.address - memory[-1], U8))
        with when(size >= HUGE_PAGE):
            libc.unmap_memory(memory, size)

    def further_functions(self) -> dict[str, Function]:
        return {
            "load": files.load,
            "save": files.save,
            "restore": files.restore,
            "ask": replies.ask,
            "stream": replies.stream,
        }

    def check_cpu(self, target: Target) -> Value:
        status: Value = processor.check(target)
        return status

    def unmap(self, file: Pointer) -> None:
        files.unmap(file=file)

    def usable_cores(self) -> Value:
        cores: Value = processor.usable_cores()
        return cores

    def start_workers(self, crew: Pointer, control: Pointer) -> Value:
        status: Value = workers.start(self, crew=crew, control=control)
        return status

    def wake_workers(self, crew: Pointer) -> None:
        workers.wake(crew=crew)

    def stop_workers(self, crew: Pointer) -> None:
        workers.stop(self, crew=crew)
