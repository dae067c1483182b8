"""Which target is chosen, and what happens to one that computes wrongly."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from bosal import BosalError
from bosal.jit import selfcheck, targets
from bosal.jit.targets import arm
from bosal.jit.targets.portable import ByteSum, Target
from bosal.jit.types import F16, F32, U16, U32
from bosal.jit.values import select


class SaturatingSum(ByteSum):
    """Wrong only near the largest sums."""

    def total(self):
        return select(self.sum > 500_000, 500_000, self.sum)


FAULTS = {
    "byte_sum": SaturatingSum,
    "spread": lambda self, words, index: Target.spread(self, words, index % 4),
    "lookup": lambda self, table, indices: Target.lookup(self, table, indices & 0x07070707),
    "gather": lambda self, entries, indices: Target.gather(self, entries, [indices[0] & 0x003F003F]),
    "permute": lambda self, vector, indices: Target.permute(self, vector, indices & 3),
    "widen_half": lambda self, half: Target.widen_half(self, (half.view(U16) & 0xFFFE).view(F16)),
    "narrow_half": lambda self, value: Target.narrow_half(self, (value.view(U32) & ~0x1FFF).view(F32)),
}


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Makes this CPU's fastest target one with the given primitives."""
    monkeypatch.delenv("BOSAL_TARGET", raising=False)
    monkeypatch.setenv("BOSAL_CACHE", str(tmp_path))

    def offer(**primitives):
        offered = {"new": type("New", (Target,), {"name": "new", **primitives})(), "portable": Target()}
        monkeypatch.setattr(targets, "available_targets", lambda: offered)

    return offer


@pytest.mark.parametrize("target", targets.available_targets().values(), ids=repr)
def test_every_target_here_passes(target):
    assert selfcheck.agrees(target, targets.twin(target))


@pytest.mark.parametrize("primitive", FAULTS)
def test_a_wrong_target_gives_way_to_the_next_and_the_user_is_told_once(offer, caplog, primitive):
    offer(**{primitive: FAULTS[primitive]})
    assert [targets.default_target().name for _ in range(2)] == ["portable"] * 2
    assert ["new instructions gave wrong results" in message for message in caplog.messages] == [True]


def test_a_wrong_target_is_an_error_if_it_is_asked_for(offer, monkeypatch):
    offer(byte_sum=SaturatingSum)
    monkeypatch.setenv("BOSAL_TARGET", "new")
    for _ in range(2):
        with pytest.raises(BosalError, match=r"wrong results.*Unset BOSAL_TARGET"):
            targets.default_target()


def test_a_pass_is_remembered_for_the_same_cpu_only(offer, monkeypatch):
    runs, outputs = [], selfcheck._outputs
    monkeypatch.setattr(selfcheck, "_outputs", lambda target: runs.append(target.name) or outputs(target))
    for cpu in ("first", "first", "second"):
        monkeypatch.setattr(selfcheck.llvm, "get_host_cpu_name", lambda cpu=cpu: cpu)
        offer()
        assert targets.default_target().name == "new"
    assert runs == ["new", "twin of new"] * 2


@pytest.mark.parametrize("present", [False, True])
@pytest.mark.parametrize("system", ["linux", "win32", "darwin"])
def test_each_system_is_asked_for_dot_products_in_its_own_way(monkeypatch, system, present):
    library = SimpleNamespace(getauxval=lambda key: {16: 0xFFFFF | present << 20}[key.value])
    kernel32 = SimpleNamespace(IsProcessorFeaturePresent=lambda feature: {43: present}[feature])
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", lambda name: library)
        patch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel32), raising=False)
        patch.setattr(sys, "platform", system)
        found = arm.has_dot_products()
    assert found == (present or system == "darwin")
