"""Instruction sets. Only a target names an instruction."""

import functools
import logging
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
    plainest = [each for each in available_targets().values() if each.fuses or not target.fuses]
    host = plainest[-1] if plainest else result  # with no fused instruction, LLVM calls the C library's fmaf
    result.name, result.cpu, result.features = f"twin of {target.name}", host.cpu, host.features
    return result


@functools.cache
def _is_trusted(target: Target, forced: bool) -> bool:
    from bosal.jit import selfcheck  # its kernel is compiled by code that imports this module

    if type(target) is Target or selfcheck.agrees(target, twin(target)):
        return True
    fault = f"The {target.name} instructions gave wrong results in a check on this machine"
    if forced:
        raise BosalError(f"{fault}. Unset BOSAL_TARGET, or set it to portable.")
    logging.getLogger(__name__).warning(
        "%s, so Bosal uses slower ones. Please report this, with the CPU's name.", fault
    )
    return False


def default_target() -> Target:
    """The fastest that this CPU runs correctly, unless BOSAL_TARGET names another."""
    targets, name = available_targets(), os.environ.get("BOSAL_TARGET")
    if name and name not in targets:
        raise BosalError(f"BOSAL_TARGET is {name!r}, but this CPU runs only: {', '.join(targets)}.")
    candidates = [targets[name]] if name else targets.values()
    return next(target for target in candidates if _is_trusted(target, bool(name)))
