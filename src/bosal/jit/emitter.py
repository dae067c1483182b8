"""The function under construction. A kernel's Python body runs once, and all that it does lands here as LLVM IR."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

from llvmlite import ir

if TYPE_CHECKING:
    from bosal.jit.targets.portable import Target

ADDRESS = ir.PointerType()
WORD = ir.IntType(64)
# Every kernel has this signature: (arguments, task, worker) -> result.
SIGNATURE = ir.FunctionType(WORD, [ADDRESS, WORD, WORD])
SYMBOL = "kernel"


class Emitter:
    def __init__(self, target: "Target", function: ir.Function | None = None) -> None:
        """By default, it writes a kernel in a module of its own."""
        self.target = target
        self.function = function or ir.Function(ir.Module(), SIGNATURE, SYMBOL)
        self.module = self.function.module
        self.function.attributes.add("nounwind")
        self.entry = ir.IRBuilder(self.function.append_basic_block())
        self.start = self.function.append_basic_block()
        self.builder = ir.IRBuilder(self.start)

    def allocate(self, size: int, align: int) -> ir.Value:
        """Stack memory. LLVM turns it into registers wherever the offsets are constant."""
        slot = self.entry.alloca(ir.ArrayType(ir.IntType(8), size))
        slot.align, slot.type = align, ADDRESS
        return slot

    def embed(self, data: bytes, align: int = 64) -> ir.Value:
        kind = ir.ArrayType(ir.IntType(8), len(data))
        table = ir.GlobalVariable(self.module, kind, self.module.get_unique_name("table"))
        table.initializer = ir.Constant(kind, bytearray(data))
        table.global_constant, table.linkage, table.align, table.type = True, "private", align, ADDRESS
        return table

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def write(self, body: Callable[[], ir.Value | None]) -> None:
        """Runs the Python body, which gives the function's result."""
        token = active.set(self)
        try:
            result = body()
        finally:
            active.reset(token)
        self.entry.branch(self.start)
        self.builder.ret_void() if result is None else self.builder.ret(result)


active: ContextVar[Emitter] = ContextVar("emitter")


def builder() -> ir.IRBuilder:
    return active.get().builder


def current_target() -> "Target":
    return active.get().target
