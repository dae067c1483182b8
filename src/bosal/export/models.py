"""`export_model`, which `bosal export` calls."""

import os
from pathlib import Path
from typing import Any

from bosal.errors import InvalidRequest
from bosal.export import native, wasm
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
    if target not in ("c", "wasm"):
        raise InvalidRequest(f"Unknown target {target!r}. Use c or wasm.")
    if target == "wasm" and cpu is not None:
        raise InvalidRequest("One WebAssembly module serves every CPU. Leave out cpu, or use the target c.")
    instructions = native.choose_target(cpu) if target == "c" else None
    with staging(checked_path(out), force, written) as folder:
        if instructions:
            native.write(model, settings, instructions, folder, progress)
        else:
            wasm.write(model, settings, folder, progress)
    return written
