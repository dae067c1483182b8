"""Whole programs, compiled ahead of time: functions that call one another, kernels and C.

    @function
    def twice(*, number: Int) -> Int:
        return number * 2

As with a kernel, positional parameters are fixed when compiling. The others, and the result, follow C's convention.
A function or a kernel is written into the module when it is first called. Functions use only the instructions that
every CPU of the architecture has, so they may run before the CPU is checked; kernels use all of the target's.
"""

import inspect
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Annotated, Any, get_args

from llvmlite import ir

from bosal.jit import compiler
from bosal.jit.emitter import ADDRESS, SIGNATURE, Emitter, active, builder
from bosal.jit.kernel import Kernel, llvm_lock
from bosal.jit.memory import Element, Pointer, local_array
from bosal.jit.targets.portable import Target
from bosal.jit.types import BOOL, I32, I64, U8, Type
from bosal.jit.values import Index, Operand, Value, constant, convert

CInt = Annotated[Value, I32]
Size = Annotated[Value, I64, "as wide as a pointer in C"]
Text = Annotated[Pointer, U8]

Argument = Pointer | Operand | str | None  # a str is a C string, and None is a null pointer

_BASELINE = ('"target-cpu"="generic"', '"target-features"=""')


class Module:
    def __init__(self, target: Target) -> None:
        self.target, self.llvm = target, ir.Module()
        self.defined: dict[Hashable, ir.Value] = {}

    def export(self, name: str, function: "Function", *parameters: Hashable) -> None:
        """Only what is exported is a global symbol."""
        token = _module.set(self)
        try:
            function.define(parameters, name).linkage = ""
        finally:
            _module.reset(token)

    def declare(self, key: Hashable, signature: ir.FunctionType, name: str) -> ir.Function:
        self.defined[key] = declared = ir.Function(self.llvm, signature, self.llvm.get_unique_name(name))
        declared.linkage = "internal"
        return declared

    def object_code(self) -> bytes:
        with llvm_lock:
            return compiler.object_code(str(self.llvm), self.target)


_module: ContextVar[Module] = ContextVar("module")
_result: ContextVar[Any] = ContextVar("result")


def _c_type(annotation: Any) -> ir.Type:
    if annotation is None:
        return ir.VoidType()
    kind, type = get_args(annotation)[:2]
    return ADDRESS if kind is Pointer or annotation == Size else type.llvm


def _to_c(value: Argument, annotation: Any) -> ir.Value:
    if annotation is None:
        return None
    if isinstance(value, str):
        return active.get().embed(value.encode() + b"\0", align=1)
    if isinstance(value, Pointer):
        return value.llvm
    number = convert(0 if value is None else value, I64 if _c_type(annotation) == ADDRESS else get_args(annotation)[1])
    return Pointer.at(number, U8).llvm if _c_type(annotation) == ADDRESS else number.llvm


def _from_c(llvm: ir.Value, annotation: Any) -> Any:
    if annotation is None:
        return None
    kind, type = get_args(annotation)[:2]
    return Pointer(U8, llvm).address if annotation == Size else kind(type, llvm)


class Function:
    def __init__(self, body: Callable[..., Argument]) -> None:
        self.body, signature = body, inspect.signature(body)
        self.result = signature.return_annotation
        parameters = signature.parameters.values()
        self.annotations = {each.name: each.annotation for each in parameters if each.kind is each.KEYWORD_ONLY}

    def define(self, parameters: tuple[Hashable, ...], name: str | None = None) -> ir.Function:
        module, key = _module.get(), (self, parameters, name)
        if key not in module.defined:
            signature = ir.FunctionType(_c_type(self.result), [*map(_c_type, self.annotations.values())])
            declared = module.declare(key, signature, name or self.body.__name__)
            set.update(declared.attributes, _BASELINE)  # llvmlite's own method takes no attribute that has a value

            def body() -> ir.Value | None:
                arguments = map(_from_c, declared.args, self.annotations.values())
                result = self.body(*parameters, **dict(zip(self.annotations, arguments, strict=True)))
                return _to_c(result, self.result)

            token = _result.set(self.result)
            Emitter(module.target, declared).write(body)
            _result.reset(token)
        return module.defined[key]

    def address(self, *parameters: Hashable) -> Pointer:
        return Pointer(U8, self.define(parameters))

    def __call__(self, *parameters: Hashable, **arguments: Argument) -> Any:
        values = [_to_c(arguments[name], annotation) for name, annotation in self.annotations.items()]
        return _from_c(builder().call(self.define(parameters), values), self.result)


function = Function


def leave(result: Argument = None) -> None:
    """Returns from a function early."""
    value = _to_c(result, _result.get())
    builder().ret_void() if value is None else builder().ret(value)
    builder().position_at_end(builder().append_basic_block())


class CFunction:
    """A function of C's, by name or by address. `...` ends the fixed parameters of one that takes further pointers."""

    def __init__(self, place: str | Pointer, result: Any, *parameters: Any) -> None:
        self._place, self._result = place, result
        self._parameters = [each for each in parameters if each is not ...]
        self._signature = ir.FunctionType(_c_type(result), [*map(_c_type, self._parameters)], ... in parameters)

    def _callee(self) -> ir.Value:
        if isinstance(self._place, Pointer):
            return builder().inttoptr(self._place.address.llvm, self._signature.as_pointer())
        module = active.get().module
        return module.globals.get(self._place) or ir.Function(module, self._signature, self._place)

    @property
    def address(self) -> Value:
        return Pointer(U8, self._callee()).address

    def __call__(self, *arguments: Argument) -> Any:
        annotations = self._parameters + [Text] * (len(arguments) - len(self._parameters))
        values = [_to_c(*pair) for pair in zip(arguments, annotations, strict=True)]
        return _from_c(builder().call(self._callee(), values), self._result)


def _kernel_function(kernel: Kernel, parameters: tuple[Hashable, ...]) -> ir.Function:
    module, key = _module.get(), (kernel, parameters)
    if key not in module.defined:
        kernel.emit(Emitter(module.target, module.declare(key, SIGNATURE, kernel.body.__name__)), *parameters)
    return module.defined[key]


def kernel_address(kernel: Kernel, *parameters: Hashable) -> Value:
    return Pointer(U8, _kernel_function(kernel, parameters)).address


def run(kernel: Kernel, worker: Index = 0, /, **arguments: Pointer | Operand) -> Value:
    """Calls a kernel that has no fixed parameters."""
    if arguments.keys() != kernel.annotations.keys():
        raise TypeError(f"the kernel takes {list(kernel.annotations)}, not {list(arguments)}")
    record = local_array(kernel.layout, 1)
    for name, value in arguments.items():
        record[name] = value.address if isinstance(value, Pointer) else value
    words = (convert(word, I64).llvm for word in (0, worker))
    return Value(I64, builder().call(_kernel_function(kernel, ()), [record.llvm, *words]))


def thread_variable(name: str, element: Element) -> Pointer:
    """Memory that starts as zeros, and of which each thread has its own."""
    module = active.get().module
    if name not in module.globals:
        kind = ir.ArrayType(U8.llvm, element.itemsize)
        variable = ir.GlobalVariable(module, kind, name)
        variable.initializer, variable.linkage = ir.Constant(kind, None), "internal thread_local"
        variable.align, variable.type = 16, ADDRESS
    return Pointer(element, module.globals[name])


def is_null(pointer: Pointer) -> Value:
    return pointer.address.equals(0)


def store_size(place: Pointer, size: Index) -> None:
    """Writes a `size_t`."""
    builder().store(_to_c(size, Size), place.llvm, align=1)


def copy(target: Pointer, source: Pointer, size: Index) -> None:
    """Of bytes that do not overlap."""
    _fill("llvm.memcpy.p0.p0.i64", target, source.llvm, size)


def clear(target: Pointer, size: Index) -> None:
    _fill("llvm.memset.p0.i64", target, constant(0, U8).llvm, size)


def _fill(name: str, target: Pointer, source: ir.Value, size: Index) -> None:
    active.get().intrinsic(name, ir.VoidType(), target.llvm, source, convert(size, I64).llvm, constant(0, BOOL).llvm)


def assemble(instruction: str, constraints: str, outputs: int, type: Type, *inputs: Index) -> list[Value]:
    """One instruction that has several outputs, with all of its operands of one type."""
    signature = ir.FunctionType(ir.LiteralStructType([type.llvm] * outputs), [type.llvm] * len(inputs))
    values = [convert(each, type).llvm for each in inputs]
    results = builder().asm(signature, instruction, constraints, values, side_effect=True)
    return [Value(type, builder().extract_value(results, index)) for index in range(outputs)]
