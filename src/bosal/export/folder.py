"""An export's folder. Its files are written aside and moved in together, once all of them are complete."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bosal.errors import InvalidRequest
from bosal.export.formats import WEIGHTS_MAGIC
from bosal.files.writing import writing_to

WEIGHTS = "weights.bin"
_GENERATED, _SYMBOL = ("bosal.h", "bosal.o", "bosal.wasm"), b"bosal_load_memory"  # each names that function


def _is_replaceable(old: Path, new: Path) -> bool:
    """Whether an export wrote it, and nobody is likely to have edited it since."""
    if not old.is_file():
        return not old.exists()
    if old.name == WEIGHTS:
        with old.open("rb") as file:
            return file.read(len(WEIGHTS_MAGIC)) == WEIGHTS_MAGIC
    data = old.read_bytes()
    return data == new.read_bytes() or (old.name in _GENERATED and _SYMBOL in data)


@contextmanager
def staging(folder: Path, force: bool, written: list[Path]) -> Iterator[Path]:
    """Yields an empty folder to write files in. They then replace those in `folder`, and are listed in `written`."""
    with writing_to(folder):
        if folder.exists() and not folder.is_dir():
            raise InvalidRequest(f"{folder} is a file, and an export is several. Name a folder for them.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as name:
            yield Path(name)
            drafts = sorted(Path(name).iterdir())
            for draft in drafts:
                old = folder / draft.name
                if old.is_dir() or not (force or _is_replaceable(old, draft)):
                    raise InvalidRequest(
                        f"{old} is not from an earlier export, or has been changed. Move it, export to another "
                        "folder, or replace it with --force."
                    )
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            written += [draft.replace(folder / draft.name) for draft in drafts]
