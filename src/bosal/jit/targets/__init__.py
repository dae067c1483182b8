"""Instruction sets. Only a target names an instruction."""

import functools
import os

import llvmlite.binding as llvm

from bosal.errors import BosalError
from bosal.jit.targets.arm import Neon, NeonDot, has_dot_products
from bosal.jit.targets.portable import HOST, Target
from bosal.jit.targets.x86 import Avx2, Avx512, AvxVnni

TARGETS = (Avx512(), AvxVnni(), Avx2(), NeonDot(), Neon(), Target())  # the fastest first
_INSTRUCTION_SET = ("name", "architecture", "features", "cpu")


@functools.cache
def available_targets() -> dict[str, Target]:
    host = llvm.get_host_cpu_features()
    host["dotprod"] = Target.architecture == "aarch64" and has_dot_products()
    native = (target for target in TARGETS if target.triple == HOST)
    return {target.name: target for target in native if all(host.get(feature) for feature in target.features)}


@functools.cache
def twin(target: Target) -> Target:
    """A target that runs here, with the layouts and the results of `target`, from the portable primitives."""
    result = Target()
    for name, default in vars(Target).items():
        if not (name.startswith("_") or name in _INSTRUCTION_SET or callable(default)):
            setattr(result, name, getattr(target, name))
    fastest = next(iter(available_targets().values()))
    result.name, result.cpu, result.features = f"twin of {target.name}", fastest.cpu, fastest.features
    return result


def default_target() -> Target:
    """The fastest that this CPU runs, unless BOSAL_TARGET names another."""
    targets = available_targets()
    name = os.environ.get("BOSAL_TARGET") or next(iter(targets))
    if name not in targets:
        raise BosalError(f"BOSAL_TARGET is {name!r}, but this CPU runs only: {', '.join(targets)}.")
    return targets[name]
