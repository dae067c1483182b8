import math
from typing import Annotated

import numpy as np
import pytest

from bosal.jit import maths
from bosal.jit.control import loop, loop_while, tiles, when
from bosal.jit.emitter import current_target
from bosal.jit.kernel import ByteArray, FloatArray, Int, IntArray, kernel
from bosal.jit.memory import Pointer, Variable
from bosal.jit.targets import available_targets, default_target
from bosal.jit.types import F16, F32, F64, I32, U32
from bosal.jit.values import constant, select

TARGETS = pytest.mark.parametrize("target", available_targets().values(), ids=repr)

# Each function as a kernel has it, as NumPy has it, and the range to try.
FUNCTIONS = {
    "exp": (maths.exp, np.exp, (-87, 88)),
    "log": (maths.log, np.log, (1e-6, 1e6)),
    "tanh": (maths.tanh, np.tanh, (-12, 12)),
    "sigmoid": (maths.sigmoid, lambda x: 1 / (1 + np.exp(-x)), (-60, 60)),
    "softplus": (maths.softplus, lambda x: np.logaddexp(0, x), (-60, 60)),
    "cos": (lambda x: maths.cos_sin(x.to(F64))[0] + 2, lambda x: np.cos(math.tau * x) + 2, (-3e4, 3e4)),
    "sin": (lambda x: maths.cos_sin(x.to(F64))[1] + 2, lambda x: np.sin(math.tau * x) + 2, (-3e4, 3e4)),
}


@kernel
def apply(name, *, values: FloatArray, count: Int):
    lanes = current_target().lanes
    with loop(0, count, lanes) as i:
        values.store(i, FUNCTIONS[name][0](values.load(i, lanes)))


@TARGETS
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_match_numpy(name, target):
    _, reference, bounds = FUNCTIONS[name]
    values = np.random.default_rng(0).uniform(*bounds, 4096).astype(np.float32)
    expected = reference(values.astype(np.float64))
    apply.compile(name, target=target).bind(values=values, count=len(values))()
    np.testing.assert_allclose(values, expected, rtol=1e-5 if name == "softplus" else 1e-6)


@TARGETS
def test_exp_is_exact_where_masked_attention_needs_it(target):
    values = np.array([0, -np.inf, -1e30, np.nan] * 4, np.float32)
    apply.compile("exp", target=target).bind(values=values, count=16)()
    np.testing.assert_array_equal(values[:4], [1, 0, 0, np.nan])


@kernel
def convert_halves(widen, *, halves: Annotated[Pointer, F16], floats: FloatArray, count: Int):
    with loop(0, count, 8) as i:
        if widen:
            floats.store(i, halves.load(i, 8).to(F32))
        else:
            halves.store(i, floats.load(i, 8).to(F16))


@TARGETS
def test_halves_convert_as_in_numpy(target):
    halves, floats = np.arange(2**16, dtype=np.uint16).view(np.float16), np.zeros(2**16, np.float32)
    convert_halves.compile(True, target=target).bind(halves=halves, floats=floats, count=2**16)()
    np.testing.assert_array_equal(floats, halves.astype(np.float32))

    with np.errstate(over="ignore", invalid="ignore"):
        ties = (floats + np.roll(floats, 1)) / 2
        for values in (ties, np.random.default_rng(0).integers(0, 2**32, 2**16, np.uint32).view(np.float32)):
            convert_halves.compile(False, target=target).bind(halves=halves, floats=values, count=2**16)()
            np.testing.assert_array_equal(halves, values.astype(np.float16))


@kernel
def byte_dot(largest, zero, *, codes: ByteArray, activations: ByteArray, correction: Int, result: IntArray):
    target = current_target()
    total = target.byte_sum(largest, zero, correction.to(I32).splat(target.lanes))
    for word in range(8):
        total.add(*(array.cast(U32)[word].splat(target.lanes) for array in (codes, activations)))
    result[0] = total.total()[target.lanes - 1]


@TARGETS
@pytest.mark.parametrize(("largest", "zero"), [(3, 0), (15, 8), (16, 0), (31, 16), (63, 32), (124, 62), (255, 128)])
def test_byte_sums_are_exact_at_the_extremes(largest, zero, target):
    result = np.zeros(1, np.int32)
    for code in (0, largest):
        for activation in (-127, 127):
            arrays = {"codes": np.full(32, code, np.uint8), "activations": np.full(32, activation, np.int8)}
            dot = byte_dot.compile(largest, zero, target=target)
            dot.bind(**arrays, correction=-128 * 32 * activation, result=result)()
            assert result[0] == 32 * (code - zero) * activation


@kernel
def collatz_steps(*, start: Int):
    number, steps = Variable(start), Variable(0)
    with loop_while(lambda: number.value.differs(1)):
        number.value = select((number.value % 2).equals(0), number.value // 2, 3 * number.value + 1)
        steps.value += 1
    return steps.value


def test_loops_and_variables():
    assert [collatz_steps.compile().bind(start=start)() for start in (1, 6, 27)] == [0, 8, 111]


@kernel
def mark_tiles(*, marks: IntArray, start: Int, stop: Int):
    for first, width in tiles(start, stop, 4):
        for offset in range(width):
            with when(marks[first + offset].equals(0)):
                marks[first + offset] = width


@pytest.mark.parametrize("count", range(10))
def test_tiles_cover_a_range_once(count):
    marks = np.zeros(16, np.int32)
    mark_tiles.compile().bind(marks=marks, start=2, stop=2 + count)()
    rest = count % 4
    assert marks.tolist() == [0, 0, *[4] * (count - rest), *[rest] * rest, *[0] * (14 - count)]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda n: n + constant(1, F32),
        lambda n: n * 0.5,
        lambda n: n / n,
        lambda n: constant(1, F32.vector(4)) + constant(1, F32.vector(8)),
        lambda n: 1 if n > 0 else 2,
    ],
)
def test_mixed_types_and_python_branches_on_values_are_refused(mistake):
    def body(*, n: Int):
        return mistake(n)

    with pytest.raises(TypeError):
        kernel(body).source(target=default_target())
