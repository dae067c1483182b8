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


def choose_target(cpu: str | None) -> Target:
    """By default the one that Python runs here, so that the export has its speed and gives its tokens."""
    targets = {target.name: target for target in TARGETS}
    if cpu is not None and cpu not in targets:
        raise InvalidRequest(f"Unknown cpu {cpu!r}. Use one of {', '.join(targets)}.")
    target = default_target() if cpu is None else targets[cpu]
    return target if "linux" in target.triple else type(target)(f"{target.architecture}-unknown-linux-gnu")


def write(
    model: str | os.PathLike[str], options: ExportOptions, target: Target, folder: Path, progress: Progress
) -> None:
    (folder / "bosal.o").write_bytes(build(model, options, target, Posix(), folder / WEIGHTS, progress))
    shutil.copyfile(HEADER, folder / HEADER.name)
