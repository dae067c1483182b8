"""Write a file so that a reader sees all of it or none."""

import os
import re
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bosal.errors import BosalError

_DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
_SECONDS_TO_CLAIM = 60  # a new, empty draft may be one that its writer is about to claim


class CannotWrite(BosalError):
    code = "cannot_write"


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(
            f"Cannot write to {place}: {error.strerror or error}. Check that the folder is writable and has room."
        ) from error


@contextmanager
def atomically(path: Path, private: bool = False) -> Iterator[Path]:
    """Yields an empty file to write to. It replaces `path` if the block succeeds, and is deleted if not.

    A link stays a link, and a file keeps its permissions, unless it is to be `private` to its owner.
    """
    place = Path(os.path.realpath(path))
    draft = place.parent / f".{uuid.uuid4().hex}.partial"
    with writing_to(path):
        if place.exists() and not place.is_file():
            raise CannotWrite(f"{path} is not a regular file, so it is left as it is. Choose another name.")
        _delete_abandoned_drafts(place.parent)
        kept = stat.S_IMODE(place.stat().st_mode) if place.exists() and not private else None
        mode = 0o600 if private or kept is not None else 0o666
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                with suppress(OSError):  # some file systems have no locks, and there no draft counts as abandoned
                    _claim(file)
                yield draft
                os.fsync(file.fileno())
                if kept is not None:
                    with suppress(PermissionError):  # some have no permissions either
                        draft.chmod(kept)
                if sys.platform == "win32":  # it renames no open file
                    file.close()
                draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)


def _delete_abandoned_drafts(folder: Path) -> None:
    """A writer that is killed leaves its draft behind, and its claim on it ends."""
    for draft in folder.glob(".*.partial"):
        with suppress(OSError):
            status = draft.lstat()
            is_old = time.time() - status.st_mtime > _SECONDS_TO_CLAIM
            if _DRAFT_NAME.fullmatch(draft.name) and stat.S_ISREG(status.st_mode) and (is_old or status.st_size):
                with draft.open("rb+") as file:
                    _claim(file)
                draft.unlink()


def _claim(file: BinaryIO) -> None:
    """Fails while another holds the file. Windows needs no lock, since it does not delete a file that is open."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
