"""`export_model`, which `bosal export` calls."""

import os
from pathlib import Path
from typing import Any

from bosal.errors import InvalidRequest
from bosal.export import native
from bosal.export.build import ExportOptions, Progress
from bosal.export.folder import staging
from bosal.request import checked_path


def export_model(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    target: str = "c",
    cpu: str | None = None,
    force: bool = False,
    progress: Progress = None,
    **options: Any,
) -> list[Path]:
    """Compiles a model for a program without Python, and gives the files that it wrote in the folder `out`.

    `options` are the fields of `ExportOptions`. Files that no export wrote are replaced only with `force`.
    """
    settings, written = ExportOptions(**options), list[Path]()
    if target != "c":
        raise InvalidRequest(f"Unknown target {target!r}. Use c or wasm.")
    instructions = native.choose_target(cpu)
    with staging(checked_path(out), force, written) as folder:
        native.write(model, settings, instructions, folder, progress)
    return written
