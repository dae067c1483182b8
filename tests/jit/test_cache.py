import math
import subprocess
import sys

import pytest

from bosal import BosalError
from bosal.jit import targets
from bosal.jit.kernel import Int, kernel


def times(factor, *, number: Int):
    return number * factor


def run(factor=3):
    """The result for 14 from a kernel that this process has not seen, and whether it had to be compiled."""
    compiled = []
    return kernel(times).compile(factor, on_compile=lambda: compiled.append(1)).bind(number=14)(), bool(compiled)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BOSAL_TARGET", "portable")  # the check of any other leaves entries of its own
    monkeypatch.setenv("BOSAL_CACHE", str(tmp_path / "缓存 é"))
    return tmp_path / "缓存 é"


def test_object_code_is_reused_for_the_same_parameters_only(folder):
    assert [run(), run(), run(4)] == [(42, True), (42, False), (56, True)]


@pytest.mark.parametrize("damage", [lambda code: b"", lambda code: code[:-9], lambda code: code[:99] + bytes(999)])
def test_a_damaged_entry_is_replaced(folder, damage):
    run()
    (entry,) = (folder / "kernels").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(), run()] == [(42, True), (42, False)]


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file stands where the folder would")
    assert [run(), run()] == [(42, True), (42, True)]


def test_processes_that_start_together_leave_whole_entries(folder):
    script = "from tests.jit.test_cache import run; print(sum(run(factor)[0] for factor in range(20)))"
    processes = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    assert [int(process.communicate()[0]) for process in processes] == [14 * 190] * 3
    assert len(list((folder / "kernels").iterdir())) == 20


def test_a_cpu_without_avx2_gets_the_portable_target(monkeypatch):
    monkeypatch.delenv("BOSAL_TARGET", raising=False)
    monkeypatch.setattr(targets.llvm, "get_host_cpu_features", lambda: {"sse2": True, "avx2": False})
    monkeypatch.setattr(targets, "TARGETS", [each for each in targets.TARGETS if not each.name.startswith("neon")])
    monkeypatch.setattr(targets, "available_targets", targets.available_targets.__wrapped__)
    assert targets.default_target().name == "portable"
    assert "ymm" not in kernel(times).assembly(3)
    monkeypatch.setenv("BOSAL_TARGET", "avx2")
    with pytest.raises(BosalError, match="runs only: portable"):
        targets.default_target()


@pytest.mark.skipif(sys.platform == "win32", reason="its mmap cannot reserve addresses without memory")
def test_code_reaches_its_constants_in_a_fragmented_address_space(folder):
    """Each hole fits one page, and the holes are too far apart for a 32-bit offset."""
    script = """
import mmap, numpy as np
from tests.jit.test_language import apply
apply.compile("tanh")
filler = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(20_000)]
pairs = [(mmap.mmap(-1, mmap.PAGESIZE), mmap.mmap(-1, 3 << 30, prot=0)) for _ in range(8)]
for page, _ in pairs:
    page.close()
values = np.ones(16, np.float32)
apply.compile("exp").bind(values=values, count=16)()
print(values[0])
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == pytest.approx(math.e)
