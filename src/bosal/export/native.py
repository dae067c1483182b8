"""The export for C: bosal.h, bosal.o and weights.bin."""

import os
import shutil
from pathlib import Path

from bosal.errors import InvalidRequest
from bosal.export.build import ExportOptions, Progress, build
from bosal.export.folder import WEIGHTS
from bosal.export.header import HEADER
from bosal.export.runtime.posix import Posix
from bosal.jit.targets import TARGETS, default_target
from bosal.jit.targets.portable import Target

# An architecture's name stands for the instruction set that nearly all of its CPUs have.
_ARCHITECTURES = {"x86-64": "avx2", "amd64": "avx2", "aarch64": "neon", "arm64": "neon"}
CPUS = ("native", *(target.name for target in TARGETS), *_ARCHITECTURES)


def choose_target(cpu: str | None) -> Target:
    """By default the one that Python runs here, so that the export has its speed and gives its tokens."""
    name = "native" if cpu is None else str(cpu).lower().replace("_", "-")
    if name not in CPUS:
        raise InvalidRequest(f"Unknown cpu {cpu!r}. Use one of {', '.join(CPUS)}.")
    targets = {target.name: target for target in TARGETS}
    target = default_target() if name == "native" else targets[_ARCHITECTURES.get(name, name)]
    return target if "linux" in target.triple else type(target)(f"{target.architecture}-unknown-linux-gnu")


def write(
    model: str | os.PathLike[str], options: ExportOptions, target: Target, folder: Path, progress: Progress
) -> None:
    (folder / "bosal.o").write_bytes(build(model, options, target, Posix(), folder / WEIGHTS, progress))
    shutil.copyfile(HEADER, folder / HEADER.name)
