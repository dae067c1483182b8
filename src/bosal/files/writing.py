"""Write a file so that a reader sees all of it or none."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bosal.errors import BosalError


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
    with writing_to(path):
        if place.exists() and not place.is_file():
            raise CannotWrite(f"{path} is not a regular file, so it is left as it is. Choose another name.")
        kept = stat.S_IMODE(place.stat().st_mode) if place.exists() and not private else None
        with _new_draft(place.parent) as draft:
            draft.touch(0o600 if private or kept is not None else 0o666, exist_ok=False)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if kept is not None:
                with suppress(PermissionError):  # some file systems have no permissions
                    draft.chmod(kept)
            draft.replace(place)


@contextmanager
def _new_draft(folder: Path) -> Iterator[Path]:
    """Deletes the drafts of writers that were killed, and names a new one.

    A live writer holds a lock from before its draft exists. It is on a file beside the draft, since on Windows and SMB
    shares a lock bars writes through any other descriptor.
    """
    from filelock import lock_descriptor

    for other in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):
            with other.with_suffix(".lock").open("rb+") as file:
                is_abandoned = lock_descriptor(file.fileno(), blocking=False)
            if is_abandoned:
                _delete(other)
    draft = folder / f".{uuid.uuid4().hex}.partial"
    try:
        with draft.with_suffix(".lock").open("xb") as file:
            with suppress(OSError):  # some file systems have no locks, and there no draft counts as abandoned
                lock_descriptor(file.fileno())
            yield draft
    finally:
        _delete(draft)


def _delete(draft: Path) -> None:
    draft.unlink(missing_ok=True)
    draft.with_suffix(".lock").unlink(missing_ok=True)
