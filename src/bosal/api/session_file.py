"""Session files, format 1: a header, the cache's bytes and a JSON record. Nothing here needs a model."""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from bosal.errors import InvalidRequest, InvalidSession
from bosal.files.writing import CannotWrite, atomically, writing_to
from bosal.request import Options, checked_path
from bosal.text.chat.messages import Message, Messages
from bosal.text.chat.transcript import plain_messages
from bosal.text.chat.values import dump_json, load_json, require_json

MAGIC = b"BOSALSES"
VERSION = 1
HEADER = struct.Struct("<8sIQQ32s")  # magic, version, and the record's offset, length and SHA-256
MOST_RECORD_BYTES = 2**30
MOST_METADATA_CHARACTERS = 2**20
READ_BYTES = 2**20
PROMPT_OPTIONS = ("tools", "tool_choice", "reasoning", "trim_history", "max_tokens")  # they decide a prompt's start

PathLike = str | os.PathLike[str]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class SavedCache(Record):
    """The bytes that follow the header: `tokens` int32 ids, the pages that hold them, and a slot."""

    identity: str
    tokens: NonNegativeInt
    bytes: NonNegativeInt
    sha256: str


class SavedSession(Record):
    model: str  # its name, for people
    fingerprint: str
    messages: list[Message]
    metadata: dict[str, Any]
    prompt_options: dict[str, Any]
    cache: SavedCache | None

    @property
    def cache_end(self) -> int:
        return HEADER.size + (self.cache.bytes if self.cache else 0)


def read_session(path: PathLike) -> SavedSession:
    """A file's `messages`, `metadata` and `model` name. The cache's bytes are neither read nor checked."""
    with opening(path) as (saved, _):
        return saved


def update_session(path: PathLike, *, messages: Messages | None = None, metadata: dict[str, Any] | None = None) -> None:
    """Replaces a file's messages, which drops its cache, or only its metadata, which leaves the cache untouched."""
    changes: dict[str, Any] = {} if metadata is None else {"metadata": checked_metadata(metadata)}
    if messages is not None:
        saved = read_session(path).model_copy(update=changes | {"messages": plain_messages(messages), "cache": None})
        with creating(path) as draft:
            return draft.finish(saved)
    from filelock import lock_descriptor

    place = checked_path(path)
    read_session(place)
    with writing_to(place), place.open("r+b") as file:
        lock_descriptor(file.fileno())  # closing the file releases it
        saved, offset, length = _read_record(file, path)
        record = _encoded(saved.model_copy(update=changes))
        # The old record stays whole until the header, which is one small write, points to the new one.
        start = saved.cache_end if saved.cache_end + len(record) <= offset else offset + length
        _write_record(file, record, start)
        return None


def checked_metadata(metadata: Any) -> dict[str, Any]:
    """A copy, as it would be read back."""
    if not isinstance(metadata, dict):
        raise InvalidRequest(f"A session's metadata is a dict, not {type(metadata).__name__}.")
    require_json(metadata, "metadata")
    if len(text := dump_json(metadata)) > MOST_METADATA_CHARACTERS:
        raise InvalidRequest(f"The metadata has over {MOST_METADATA_CHARACTERS:,} characters of JSON. Keep less in it.")
    return dict(load_json(text))


def recovery(path: PathLike) -> str:
    return (
        f"`bosal transcript {path}` prints the messages, and in Python "
        "model.session(messages=bosal.read_session(path).messages) goes on from them."
    )


class Draft:
    """A file that is being written. The cache's bytes go to `file`, and then `finish` adds the rest."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        file.seek(HEADER.size)

    def finish(self, saved: SavedSession) -> None:
        self.file.seek(saved.cache_end)
        self.file.write(record := _encoded(saved))
        self.file.truncate()  # a cache that was evicted while it was being written leaves bytes behind
        _write_header(self.file, record, saved.cache_end)


@contextmanager
def creating(path: PathLike) -> Iterator[Draft]:
    """The file is its owner's alone from the first byte on. Only an empty file or a session file is replaced."""
    place = checked_path(path)
    with writing_to(place):
        if place.exists() and not (place.is_file() and _start(place) in (b"", MAGIC)):
            raise CannotWrite(f"{path} exists and is not a session file, so it is left as it is. Choose another name.")
    with atomically(place, private=True) as draft, draft.open("wb") as file:
        yield Draft(file)


class CacheBytes:
    """The cache's part of an open file."""

    def __init__(self, file: BinaryIO, path: PathLike) -> None:
        self._file, self._path = file, path

    def verify(self, cache: SavedCache) -> None:
        digest, buffer = hashlib.sha256(), memoryview(bytearray(READ_BYTES))
        for start in range(0, cache.bytes, READ_BYTES):
            self.read_into(part := buffer[: cache.bytes - start], start)
            digest.update(part)
        if digest.hexdigest() != cache.sha256:
            raise self.damaged("its cache fails the checksum")

    def read_into(self, memory: memoryview, start: int) -> None:
        self._file.seek(HEADER.size + start)
        if self._file.readinto(memory) != memory.nbytes:  # type: ignore[attr-defined]
            raise self.damaged("its cache is cut short")

    def damaged(self, cause: str) -> InvalidSession:
        return InvalidSession(
            f"{self._path} is damaged: {cause}. {recovery(self._path)} `bosal transcript --drop-cache` mends the file."
        )


@contextmanager
def opening(path: PathLike) -> Iterator[tuple[SavedSession, CacheBytes]]:
    place = checked_path(path)
    try:
        if place.exists() and not place.is_file():  # opening a pipe would wait for ever
            raise InvalidSession(f"{path} is not a regular file. Name a session file.")
        with place.open("rb") as file:
            yield _read_record(file, path)[0], CacheBytes(file, path)
    except OSError as error:
        raise InvalidSession(f"The session {path} cannot be read: {error.strerror}. Check the path.") from None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(MAGIC))


def _read_record(file: BinaryIO, path: PathLike) -> tuple[SavedSession, int, int]:
    def damaged(cause: str) -> InvalidSession:
        return InvalidSession(
            f"{path} is damaged: {cause}. Restore it from a copy. What is left of the messages is plain JSON at the "
            "end of the file, which a text editor shows."
        )

    header = file.read(HEADER.size)
    if not header.startswith(MAGIC):
        raise InvalidSession(f"{path} is not a Bosal session file. Name a file that Bosal has saved.")
    if len(header) < HEADER.size:
        raise damaged("it is cut short")
    _, version, offset, length, checksum = HEADER.unpack(header)
    if version > VERSION:
        raise InvalidSession(
            f"{path} has session format {version}, and this Bosal reads format {VERSION}. "
            "Upgrade Bosal to open it or to read its messages."
        )
    if version < 1 or length > MOST_RECORD_BYTES or offset + length > os.fstat(file.fileno()).st_size:
        raise damaged("it is cut short, or its header is wrong")
    file.seek(offset)
    if hashlib.sha256(record := file.read(length)).digest() != checksum:
        raise damaged("its messages fail the checksum")
    try:
        saved = SavedSession.model_validate_json(record)
        Options.model_validate(saved.prompt_options)
        checked = {"messages": plain_messages(saved.messages), "metadata": checked_metadata(saved.metadata)}
    except (ValidationError, InvalidRequest):
        raise damaged("its record is not that of a session") from None
    if saved.cache_end > offset:
        raise damaged("its cache is longer than the room for it")
    return saved.model_copy(update=checked), offset, length


def _encoded(saved: SavedSession) -> bytes:
    if len(record := saved.model_dump_json().encode()) > MOST_RECORD_BYTES:
        raise InvalidRequest(f"The messages take over {MOST_RECORD_BYTES:,} bytes. Start a new session.")
    return record


def _write_header(file: BinaryIO, record: bytes, offset: int) -> None:
    file.seek(0)
    file.write(HEADER.pack(MAGIC, VERSION, offset, len(record), hashlib.sha256(record).digest()))


def _write_record(file: BinaryIO, record: bytes, offset: int) -> None:
    file.seek(offset)
    file.write(record)
    _sync(file)
    _write_header(file, record, offset)
    _sync(file)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
