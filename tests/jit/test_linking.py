import ctypes

import numpy as np

from bosal.jit import compiler
from bosal.jit.control import loop, when
from bosal.jit.emitter import SYMBOL
from bosal.jit.kernel import Int, IntArray, kernel
from bosal.jit.linking import CFunction, CInt, Module, Size, Text, function, leave, run
from bosal.jit.targets import default_target


@kernel
def fill(*, values: IntArray, count: Int, first: Int):
    with loop(count) as i:
        values[i] = first + i
    return 2 * count


@function
def factorial(*, n: Int) -> Int:
    with when(n < 2):
        leave(1)
    return n * factorial(n=n - 1)


@function
def program(extra, *, text: Text, values: IntArray, n: CInt) -> Size:
    length = CFunction("strlen", Size, Text)
    return run(fill, values=values, count=length(text), first=factorial(n=n)) + length(extra)


def test_functions_call_one_another_kernels_and_c():
    module = Module(default_target())
    module.export(SYMBOL, program, "four")
    address, _library = compiler.link(module.object_code())
    call = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)(address)
    values = np.zeros(4, np.int32)
    assert call(b"abc", values.ctypes.data, 5) == 2 * 3 + 4
    assert values.tolist() == [120, 121, 122, 0]
