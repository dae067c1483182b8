"""Whether the CPU has the export's instructions, and how many cores the process may use."""

from bosal.export.runtime.errors import OK, refuse
from bosal.export.runtime.posix import libc
from bosal.jit.control import loop, when
from bosal.jit.kernel import Int
from bosal.jit.linking import CInt, Text, assemble, function, is_null
from bosal.jit.maths import maximum, minimum
from bosal.jit.memory import Pointer, Variable, local_array
from bosal.jit.targets import TARGETS
from bosal.jit.targets.portable import Target
from bosal.jit.targets.x86 import Avx2
from bosal.jit.types import I64, U8, U32
from bosal.jit.values import Value, select

_EAX, _EBX, _ECX = 0, 1, 2
_YMM, _ZMM = 0x06, 0xE6  # the registers that the system must save, as bits of XCR0
_OSXSAVE = 27
# For each feature: the leaf and subleaf of cpuid, the register and the bit, and the registers that it uses.
X86_FEATURES = {
    "fma": (1, 0, _ECX, 12, _YMM),
    "f16c": (1, 0, _ECX, 29, _YMM),
    "bmi": (7, 0, _EBX, 3, 0),
    "avx2": (7, 0, _EBX, 5, _YMM),
    "bmi2": (7, 0, _EBX, 8, 0),
    "avxvnni": (7, 1, _EAX, 4, _YMM),
    "avx512f": (7, 0, _EBX, 16, _ZMM),
    "avx512dq": (7, 0, _EBX, 17, _ZMM),
    "avx512bw": (7, 0, _EBX, 30, _ZMM),
    "avx512vl": (7, 0, _EBX, 31, _ZMM),
    "avx512vnni": (7, 0, _ECX, 11, _ZMM),
}
AARCH64_FEATURES = {"dotprod": 20}  # bits of AT_HWCAP

_AFFINITY_BYTES = 1024


def _cpuid(leaf: int, subleaf: int) -> list[Value]:
    return assemble("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", 4, U32, leaf, subleaf)


def _has(architecture: str, feature: str) -> Value:
    if architecture == "aarch64":
        capabilities: Value = libc.getauxval(libc.HARDWARE_CAPABILITIES)
        return (capabilities >> AARCH64_FEATURES[feature] & 1).equals(1)
    leaf, subleaf, register, bit, registers = X86_FEATURES[feature]
    saved = Variable(0)
    with when((_cpuid(1, 0)[_ECX] >> _OSXSAVE & 1).equals(1)):
        saved.value = assemble("xgetbv", "={ax},={dx},{cx}", 2, U32, 0)[0]
    listed = (_cpuid(0, 0)[_EAX] >= leaf) & (_cpuid(leaf, subleaf)[register] >> bit & 1).equals(1)
    return listed & (saved.value & registers).equals(registers)


def _plainest_without(target: Target, feature: str) -> Target:
    """Of the architecture's own instruction sets, or else the portable one."""
    *own, portable = TARGETS
    others = [each for each in own if each.architecture == target.architecture and feature not in each.features]
    return others[-1] if others else portable


@function
def check(target: Target) -> CInt:
    for feature in target.features:
        remedy = f", which code for {target} needs. Export again with --cpu {_plainest_without(target, feature)}."
        if target.architecture == "x86_64" and feature not in Avx2.features:
            remedy += " Valgrind needs that too."
        refuse(~_has(target.architecture, feature), "unsupported_cpu", "This CPU lacks ", feature, remedy)
    return OK


@function
def _read_numbers(*, path: Text, numbers: Text) -> None:
    """Overwrites up to two, as far as the file starts with them."""
    file = libc.fopen(path, "re")
    with when(~is_null(file)):
        libc.fscanf(file, "%ld %ld", numbers, numbers + I64.itemsize)
        libc.fclose(file)


def _numbers(*paths: str) -> Pointer:
    """Two numbers, from one file or from one each. Those that are missing are 0."""
    numbers = local_array(I64, 3)
    numbers[0] = numbers[1] = 0
    for index, path in enumerate(paths):
        _read_numbers(path=path, numbers=numbers + index)
    return numbers


@function
def usable_cores() -> Int:
    """The least of the physical cores, the affinity and the container's quota."""
    shared = _numbers("/sys/devices/system/cpu/smt/active")[0] > 0
    cores = Variable(libc.sysconf(libc.ONLINE_PROCESSORS) // select(shared, 2, 1))
    mask, allowed = local_array(U8, _AFFINITY_BYTES), Variable(0)
    with when(libc.sched_getaffinity(0, _AFFINITY_BYTES, mask).equals(0)):
        with loop(8 * _AFFINITY_BYTES) as bit:
            allowed.value += mask[bit // 8] >> bit % 8 & 1
        cores.value = minimum(cores.value, allowed.value)
    for files in (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")):
        numbers = _numbers(*(f"/sys/fs/cgroup/{name}" for name in files))
        with when((numbers[0] > 0) & (numbers[1] > 0)):
            cores.value = minimum(cores.value, numbers[0] // numbers[1])
    return maximum(cores.value, 1)
