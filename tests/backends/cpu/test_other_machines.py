"""What can be checked here of the targets and systems that this machine does not run."""

import re
import sys

import numpy as np
import pytest

from bosal.backends.cpu.backend import CpuBackend
from bosal.backends.cpu.formats import FORMATS
from bosal.backends.cpu.kernels.control import lead
from bosal.backends.cpu.kernels.matmul import matmul
from bosal.jit import compiler
from bosal.jit.targets import TARGETS, available_targets, twin
from bosal.jit.targets.arm import Neon, NeonDot
from bosal.jit.targets.portable import Target
from bosal.jit.targets.x86 import Avx2, Avx512, AvxVnni
from tests.backends.cpu import test_products
from tests.support.forward import logits_of, plan_of, random_tokens, reference_logits
from tests.support.models import write_model
from tests.support.objects import (
    MACOS,
    MACOS_ARM,
    WINDOWS,
    WINDOWS_ARM,
    kernels_of_a_reply,
    load_as_on,
    undefined_symbols,
)

# Targets that differ only in their primitives have the same twin.
TWINS = {
    (target.lanes, target.accumulators, target.panels, target.streams, target.fuses): twin(target)
    for target in TARGETS
    if target.name not in available_targets()
}
SYSTEMS = [Avx512(WINDOWS), NeonDot(WINDOWS_ARM), Avx2(MACOS), NeonDot(MACOS_ARM)]


def foreign_symbols(kernel, parameters, target):
    """Windows' own libraries export the routine that probes a large stack frame."""
    code = compiler.object_code(kernel.source(*parameters, target=target), target)
    return undefined_symbols(code) - ({"__chkstk"} if target.triple == WINDOWS else set())


@pytest.mark.parametrize("target", TWINS.values(), ids=repr)
def test_tiles_match_the_reference_with_the_portable_primitives(tmp_path, target):
    test_products.test_products_match_gguf_and_ignore_the_tile("Q4_1", target)
    path, tokens = write_model(tmp_path / "m.gguf", "qwen3next", type="F16"), random_tokens(70)
    logits = logits_of(CpuBackend(plan_of(path), threads=1, target=target), tokens)
    np.testing.assert_allclose(logits, reference_logits(path, tokens), atol=0.02)


def test_a_twin_gives_the_same_bits():
    """On the narrowest target that is not the portable one, whose twin is the quickest to compile."""
    target, rng = list(available_targets().values())[-2:][0], np.random.default_rng(0)
    weights, activations = test_products.random_weights("Q4_0", 70, rng), rng.standard_normal((9, 512), np.float32)
    results = [
        logits_of(test_products.product(weights, activations, each), range(9)) for each in (target, twin(target))
    ]
    assert np.array_equal(*results)


@pytest.mark.parametrize(
    ("target", "instructions"),
    [
        (Avx512(), [r"vpdpbusd\s.*zmm", r"vpshufb\s.*zmm", "vcvtph2ps", "vfmadd"]),
        (AvxVnni(), [r"\{vex\}\s+vpdpbusd\s.*ymm", "vpshufb", "vcvtph2ps", "vfmadd"]),
        (Avx2(), ["vpmaddubsw", "vpshufb", "vcvtph2ps", "vfmadd"]),
        (NeonDot(), [r"sdot\s.*\.4b\[3\]", "tbl", "fcvtl", "fmla"]),
        (Neon(), ["smlal", "tbl", "fcvtl", "fmla"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_products_use_the_instructions_of_their_target_and_call_nothing(target, instructions):
    code = matmul.assembly(FORMATS["IQ4_NL"], 1, target=target)
    assert [pattern for pattern in instructions if not re.search(pattern, code)] == []
    assert not re.search(r"\t(callq?|blr?)\t", code)
    assert ("zmm" in code, "sdot" in code) == (isinstance(target, Avx512), isinstance(target, NeonDot))


@pytest.mark.parametrize("target", SYSTEMS, ids=lambda target: target.triple)
def test_kernels_need_no_symbol_that_another_system_lacks(target):
    for kernel, *parameters in [(matmul, FORMATS["Q4_K"], 1), (lead,)]:
        assert foreign_symbols(kernel, parameters, target) == set()


@pytest.mark.external
@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for the other systems")
@pytest.mark.parametrize(
    "triple", [each.triple for each in SYSTEMS if each.architecture == Target.architecture], ids=str
)
def test_the_object_code_of_another_system_gives_the_same_bits_here(monkeypatch, triple):
    """This format has constants, tables and a frame of more than a page."""
    native, rng = next(iter(available_targets().values())), np.random.default_rng(0)
    weights, activations = test_products.random_weights("IQ2_XS", 70, rng), test_products.exact_activations(60, rng)
    expected = logits_of(test_products.product(weights, activations, native, threads=1), range(60))
    load_as_on(triple, monkeypatch)
    actual = logits_of(test_products.product(weights, activations, type(native)(triple), threads=1), range(60))
    assert np.array_equal(actual, expected)


def test_large_frames_are_probed_on_windows():
    def code(target):
        return compiler.assembly(
            """define void @large(ptr %use) nounwind {
                %frame = alloca [5000 x i8]
                call void %use(ptr %frame)
                ret void
            }""",
            target,
        )

    assert "__chkstk" in code(Avx2(WINDOWS))
    assert len(re.findall(r"sub\tsp, sp, #2048\n\tstr\txzr, \[sp\]", code(Neon(WINDOWS_ARM)))) == 2


def test_a_call_into_the_c_library_would_be_noticed():
    source = "define float @f(float %x) { %y = frem float %x, 3.0 ret float %y }"
    found = [undefined_symbols(compiler.object_code(source, target)) for target in SYSTEMS]
    assert found == [{"fmodf"}, {"fmodf"}, {"_fmodf"}, {"_fmodf"}]


@pytest.mark.external
@pytest.mark.parametrize("target", SYSTEMS, ids=lambda target: target.triple)
def test_no_kernel_of_a_reply_needs_a_symbol_that_another_system_lacks(tmp_path, target):
    kernels = kernels_of_a_reply(tmp_path, "qwen3next", "Q8_0", "delta3")
    assert len(kernels) > 20
    assert set().union(*(foreign_symbols(*kernel, target) for kernel in kernels)) == set()
