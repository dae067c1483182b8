"""Kernels: Python functions that run once to emit their machine code.

    @kernel
    def power(exponent: int, *, values: Annotated[Pointer, F32], count: Annotated[Value, I64]) -> None:
        with loop(count) as i:
            values[i] = math.prod([values[i]] * exponent)

    power.compile(3).bind(values=array, count=len(array))()

Positional parameters are fixed when compiling, and their repr() is part of the cache key. Keyword-only parameters
are passed when the kernel runs. It may return an integer.
"""

import ctypes
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import numpy as np

from bosal.jit import cache, compiler
from bosal.jit.emitter import Emitter
from bosal.jit.memory import Pointer
from bosal.jit.targets import default_target
from bosal.jit.targets.portable import Target
from bosal.jit.types import F32, I32, I64, U8, Type
from bosal.jit.values import Value, convert

Int = Annotated[Value, I64]
Float = Annotated[Value, F32]
FloatArray = Annotated[Pointer, F32]
IntArray = Annotated[Pointer, I32]
ByteArray = Annotated[Pointer, U8]

_NATIVE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_LAYERS = Path(__file__).parents[1]
llvm_lock = threading.Lock()  # LLVM's context serves one thread at a time


@functools.cache
def _folder_digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(folder.rglob("*.py")))).hexdigest()


def source_digest(file: str) -> str:
    """Changes with all that this file's kernels can draw on: their own layer, the language and the plan."""
    folder = Path(file).parent
    while folder.is_relative_to(_LAYERS) and _LAYERS not in (folder, folder.parent):
        folder = folder.parent
    return "".join(map(_folder_digest, (folder, _LAYERS / "jit", _LAYERS / "plan")))


class Call:
    """A compiled kernel with its arguments. Calling it releases the GIL."""

    def __init__(self, compiled: "Compiled", arguments: dict[str, Any]) -> None:
        if arguments.keys() != compiled.fields.keys():
            raise TypeError(f"the kernel takes {list(compiled.fields)}, not {list(arguments)}")
        self.compiled = compiled
        self.record = compiled.record()
        self.arguments: dict[str, Any] = {}
        self.address = ctypes.addressof(self.record)
        self.set(**arguments)

    def set(self, **arguments: Any) -> None:
        """A pointer is an array, which this call keeps alive, an address, or None."""
        self.arguments.update(arguments)
        for name, value in arguments.items():
            setattr(self.record, name, value.ctypes.data if isinstance(value, np.ndarray) else value)

    def __call__(self, task: int = 0, worker: int = 0) -> int:
        return int(self.compiled.function(self.address, task, worker))


class Compiled:
    """A kernel with its parameters fixed. It takes arguments at once, and runs here once it has loaded its code."""

    def __init__(self, kernel: "Kernel", *parameters: Hashable) -> None:
        self.kernel, self.parameters, self.fields = kernel, parameters, kernel.fields()
        self.record = type("Arguments", (ctypes.Structure,), {"_fields_": list(self.fields.items()), "__slots__": ()})

    def load(self, code: bytes) -> Self:
        self.address, self._library = compiler.link(code)
        self.function = _NATIVE(self.address)
        return self

    def bind(self, **arguments: Any) -> Call:
        return Call(self, arguments)


class Kernel:
    def __init__(self, body: Callable[..., Value | int | None]) -> None:
        self.body = body
        parameters = inspect.signature(body).parameters.values()
        self.annotations = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}
        self._arguments = {name: get_args(annotation)[:2] for name, annotation in self.annotations.items()}
        self._compiled: dict[tuple[Hashable, ...], Compiled] = {}

    def fields(self) -> dict[str, Any]:
        def native(type: Type) -> Any:
            return np.ctypeslib.as_ctypes_type(np.dtype(f"{type.kind}{type.itemsize}"))

        return {
            name: ctypes.c_void_p if kind is Pointer else native(type) for name, (kind, type) in self._arguments.items()
        }

    @property
    def layout(self) -> np.dtype[Any]:
        """Of the record that holds its arguments."""
        return np.dtype(list(self.fields().items()), align=True)

    def emit(self, emitter: Emitter, *parameters: Hashable) -> None:
        def body() -> Any:
            record = Pointer(self.layout, emitter.function.args[0])
            arguments = {
                name: Pointer.at(record[name], type) if kind is Pointer else record[name]
                for name, (kind, type) in self._arguments.items()
            }
            result = self.body(*parameters, **arguments)
            return convert(0 if result is None else result, I64).llvm

        emitter.write(body)

    def source(self, *parameters: Hashable, target: Target) -> str:
        """The kernel's LLVM IR."""
        emitter = Emitter(target)
        self.emit(emitter, *parameters)
        return str(emitter.module)

    def assembly(self, *parameters: Hashable, target: Target | None = None) -> str:
        """For reading, when tuning."""
        target = target or default_target()
        with llvm_lock:
            return compiler.assembly(self.source(*parameters, target=target), target)

    def compile(
        self, *parameters: Hashable, target: Target | None = None, on_compile: Callable[[], None] | None = None
    ) -> Compiled:
        """From memory, else from the cache on disk, else after calling `on_compile`, from source."""
        target = target or default_target()
        if compiled := self._compiled.get((target, *parameters)):
            return compiled
        sources = source_digest(inspect.getfile(self.body))
        key = f"{self.body.__module__}.{self.body.__qualname__}{parameters} {sources} {compiler.identity(target)}"
        with llvm_lock:
            code = cache.read(key)
            if code is None:
                if on_compile:
                    on_compile()
                code = compiler.object_code(self.source(*parameters, target=target), target)
                cache.write(key, code)
            return self._compiled.setdefault((target, *parameters), Compiled(self, *parameters).load(code))


kernel = Kernel
