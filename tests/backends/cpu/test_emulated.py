"""Bosal's own tests, in an AArch64 Python under qemu-user. `.ci/arm-python FOLDER` unpacks that Python."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bosal
from tests.support.models import write_model

pytestmark = pytest.mark.external

REPOSITORY = Path(__file__).parents[3]
ROOT = Path(os.environ.get("BOSAL_ARM_ROOT", REPOSITORY / ".venv/arm"))
BACKEND, PRODUCTS, SCHEMES, OTHERS = (
    f"tests/backends/cpu/test_{name}.py" for name in ("backend", "products", "schemes", "other_machines")
)
WITH_DOT_PRODUCTS = [
    "tests/jit/test_language.py",
    f"{PRODUCTS}::test_products_match_gguf_and_ignore_the_tile",
    f"{BACKEND}::test_every_target_matches_the_reference[qwen3next-neon-dotprod]",
    f"{BACKEND}::test_neighbours_and_copies_change_nothing[qwen3next]",
    f"{SCHEMES}::test_every_target[q8/turbo2-neon-dotprod]",
    "tests/sampling/test_chain.py::test_every_stage_matches_the_reference[peaked-neon-dotprod]",
]
WITHOUT = [
    "tests/jit/test_language.py::test_byte_sums_are_exact_at_the_extremes",
    *(f"{PRODUCTS}::test_products_match_gguf_and_ignore_the_tile[{type}-neon]" for type in ("Q4_K", "Q8_0")),
]


def emulate(cpu, *arguments):
    assert ROOT.exists(), f"Run `.ci/arm-python {ROOT}` first."
    command = ["qemu-aarch64", "-cpu", cpu, "-L", ROOT, ROOT / "usr/bin/python3", *arguments]
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "src"), "BOSAL_TARGET": ""}
    result = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def passes(cpu, *selection):
    arguments = ["-m", "pytest", "-q", "-m", "", "-p", "no:cacheprovider", *selection]
    subprocess.run([sys.executable, *arguments, "-p", "tests.support.cross_compile", "--tb=no"], cwd=REPOSITORY)
    return int(re.search(r"(\d+) passed", emulate(cpu, *arguments))[1])


def test_neon_with_dot_products_matches_the_references():
    assert passes("neoverse-n1", *WITH_DOT_PRODUCTS, "-k", "(dotprod or not neon) and not portable") > 50


def test_a_cpu_without_dot_products_runs_plain_neon():
    assert passes("cortex-a72", *WITHOUT, "-k", "neon and not dotprod") == 9


def test_the_object_code_for_windows_and_macos_on_arm_runs():
    test = f"{OTHERS}::test_the_object_code_of_another_system_gives_the_same_bits_here"
    assert passes("neoverse-n1", test) == 2


def test_arm_chooses_its_target_and_writes_the_same_reply(tmp_path):
    path = write_model(tmp_path / "m.gguf", "qwen3next", type="F16")
    script = """
import bosal, sys
with bosal.load(sys.argv[1], threads=2) as model:
    print(model.info()["target"], *model.generate([1, 2, 3], max_tokens=12, temperature=0).tokens)
"""
    with bosal.load(path, threads=1) as model:
        expected = model.generate([1, 2, 3], max_tokens=12, temperature=0).tokens
    assert emulate("neoverse-n1", "-c", script, path).split() == ["neon-dotprod", *map(str, expected)]
