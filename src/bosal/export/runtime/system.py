"""What the runtime needs from its surroundings. `Bare` needs only memory; `posix` has the form with a C library."""

from abc import ABC, abstractmethod
from typing import Annotated

import numpy as np

from bosal.export.runtime.errors import OK, refuse
from bosal.jit.control import when
from bosal.jit.kernel import Int
from bosal.jit.linking import CFunction, CInt, Function, Size, Text, function, is_null
from bosal.jit.memory import Element, Pointer
from bosal.jit.targets.portable import Target
from bosal.jit.types import I64, U8
from bosal.jit.values import Value, constant

# Memory that a model or a chat owns. All zeros is none.
BLOCK = np.dtype([("address", "i8"), ("size", "i8")])
Block = Annotated[Pointer, BLOCK]


class System(ABC):
    """The defaults are those of one thread, no files, and a CPU that was checked when the code was loaded."""

    most_threads = 1

    @abstractmethod
    def allocate(self, size: Value) -> Pointer:
        """Zeros, or null."""

    @abstractmethod
    def release(self, memory: Pointer, size: Value) -> None: ...

    def further_functions(self) -> dict[str, Function]:
        """What it adds to bosal.h's functions, by name."""
        return {}

    def check_cpu(self, target: Target) -> Value:
        return OK

    def unmap(self, file: Pointer) -> None:  # noqa: B027
        """`file` is a block."""

    def usable_cores(self) -> Value:
        return constant(1, I64)

    def start_workers(self, crew: Pointer, control: Pointer) -> Value:
        """Starts all but the first of the control record's threads, which the block `crew` then describes."""
        return OK

    def wake_workers(self, crew: Pointer) -> None:  # noqa: B027
        """Before each step."""

    def stop_workers(self, crew: Pointer) -> None:  # noqa: B027
        """However many were started."""


class Bare(System):
    def allocate(self, size: Value) -> Pointer:
        result: Pointer = CFunction("allocate", Text, Size)(size)
        return result

    def release(self, memory: Pointer, size: Value) -> None:
        CFunction("release", None, Text, Size)(memory, size)


def contents(block: Pointer, element: Element = U8) -> Pointer:
    return Pointer.at(block["address"], element)


@function
def reserve(system: System, *, block: Block, size: Int) -> CInt:
    """Fills an empty block."""
    with when(size > 0):
        fits = Pointer.at(size, U8).address.equals(size)  # in a size_t
        refuse(~fits, "system_error", size, " bytes are beyond the address space. Use a smaller model.")
        memory = system.allocate(size)
        remedy = " bytes of memory. Free some, or use a smaller model or a shorter chat."
        refuse(is_null(memory), "system_error", "The system refused ", size, remedy)
        block["address"], block["size"] = memory.address, size
    return OK


@function
def discard(system: System, *, block: Block) -> None:
    """The block may lie in the memory that it describes."""
    memory, size = contents(block), block["size"]
    block["address"] = block["size"] = 0
    with when(size > 0):
        system.release(memory, size)
