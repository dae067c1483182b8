"""Tables on disk: a header of one bucket's size, then the buckets. llama.cpp's lookup caches can be read too.

Opening checks the header, the size and the sum of the buckets. Damage that the sum misses can only cost a guess, since
a look-up stays inside the table whatever it holds, and a follower outside the vocabulary is never proposed.
"""

import hashlib
import struct
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from bosal.errors import InvalidRequest
from bosal.files.metadata import Metadata
from bosal.files.writing import atomically, writing_to
from bosal.sampling.drafting.corpus import Entries, entries_of, keys_of
from bosal.sampling.drafting.drafter import HISTORY_BUCKETS
from bosal.sampling.drafting.tables import BUCKET, TOKEN_BITS, Table, new_table

MAGIC, VERSION = b"BOSALNGR", 1
# The magic, the version, the vocabulary's size and digest, the number of buckets and their sum. A CRC-32 follows.
HEADER = struct.Struct("<8sII32sQI")
HEADER_BYTES = BUCKET.itemsize
LLAMA_CPP_ORDER = 4


class Identity(NamedTuple):
    """Of a vocabulary."""

    size: int
    digest: bytes

    @classmethod
    def of(cls, metadata: Metadata) -> "Identity":
        texts = metadata.tokens()
        if len(texts) > 2**TOKEN_BITS:
            raise InvalidRequest(f"N-gram tables hold ids below {2**TOKEN_BITS:,}, and this model has more. Use none.")
        return cls(len(texts), hashlib.sha256("\0".join(texts).encode(errors="surrogatepass")).digest())


def save_table(path: Path, table: Table, identity: Identity, private: bool = False) -> None:
    header = HEADER.pack(MAGIC, VERSION, *identity, len(table), _sum(table))
    with atomically(path, private) as partial, partial.open("wb") as file:
        file.write(header + _checksum(header))
        file.write(table.view(np.uint8).data)


def is_replaceable(path: Path) -> bool:
    """Whether writing a table there loses nothing but an earlier table."""
    if not path.is_file():
        return True
    with _reading(path) as file:
        return file.read(len(MAGIC)) in (MAGIC, b"")


def open_table(path: Path, identity: Identity) -> Table:
    """Mapped, and read-only."""
    with _reading(path) as file:
        stored = file.read(HEADER_BYTES)
        if not stored.startswith(MAGIC):
            raise InvalidRequest(
                f"{path} is not an n-gram table. Make one with `bosal ngrams build`, "
                "or from a lookup cache of llama.cpp with `bosal ngrams merge`."
            )
        header = stored[: HEADER.size]
        if stored[HEADER.size :] != _checksum(header):
            raise InvalidRequest(f"The n-gram table {path} has a damaged header. Build or copy it again.")
        _, version, size, digest, buckets, total = HEADER.unpack(header)
        if version != VERSION:
            raise InvalidRequest(f"The n-gram table {path} has version {version}, not {VERSION}. Build it again.")
        if (size, digest) != identity:
            raise InvalidRequest(f"The n-gram table {path} is for another vocabulary. Build one with this model.")
        if not 0 < buckets < 2**32 or file.seek(0, 2) != HEADER_BYTES + buckets * BUCKET.itemsize:
            raise InvalidRequest(f"The n-gram table {path} is damaged: its size is wrong. Build or copy it again.")
        table = np.memmap(file, BUCKET, "r", HEADER_BYTES)
    if _sum(table) != total:
        raise InvalidRequest(f"The n-gram table {path} is damaged: its checksum is wrong. Build or copy it again.")
    return table


def open_history(path: Path, identity: Identity) -> Table:
    """A copy in memory. A missing or empty file is written now, so that a bad place is refused early."""
    history = new_table(HISTORY_BUCKETS)
    with writing_to(path):
        is_new = not path.exists() or not path.stat().st_size
    if is_new:
        save_table(path, history, identity, private=True)  # it reveals much of what the model writes
    elif len(stored := open_table(path, identity)) == len(history):
        history[:] = stored
    else:
        raise InvalidRequest(f"{path} is a corpus's table, and would be overwritten. Give it as ngrams instead.")
    return history


def read_entries(path: Path, identity: Identity) -> Entries:
    """Of a table, or of a lookup cache of llama.cpp."""
    with _reading(path) as file:
        if file.read(len(MAGIC)) != MAGIC:
            file.seek(0)
            return _read_llama_cpp(path, file.read(), identity.size)
    return entries_of(open_table(path, identity))


def _read_llama_cpp(path: Path, data: bytes, vocabulary: int) -> Entries:
    """A record is 4 tokens padded with -1, a number k, and k pairs of a follower and its count, all int32."""
    damaged = InvalidRequest(
        f"{path} is neither an n-gram table nor a sound lookup cache of llama.cpp for this vocabulary. "
        "Check the file and the model."
    )
    if not data or len(data) % 4:
        raise damaged
    words, found, place = memoryview(data).cast("i"), array("q"), 0
    while place + LLAMA_CPP_ORDER < len(words) and (followers := words[place + LLAMA_CPP_ORDER]) > 0:
        found.append(place)
        place += LLAMA_CPP_ORDER + 1 + 2 * followers
    if place != len(words):
        raise damaged

    numbers, starts = np.frombuffer(data, np.int32), np.array(found)
    heads = starts[:, None] + np.arange(LLAMA_CPP_ORDER + 1)
    ngrams, lengths = numbers[heads[:, :-1]], numbers[heads[:, -1]]
    tokens, counts = np.delete(numbers, heads.ravel()).reshape(-1, 2).T
    orders = (ngrams >= 0).sum(axis=1)
    is_padded = np.array_equal(ngrams == -1, np.arange(LLAMA_CPP_ORDER) >= orders[:, None])
    if not is_padded or min(orders.min(), counts.min()) < 1 or tokens.min() < 0:
        raise damaged
    if max(ngrams.max(), tokens.max()) >= vocabulary:
        raise damaged
    keys = np.zeros(len(starts), np.uint64)
    for order in range(1, LLAMA_CPP_ORDER + 1):
        keys[orders == order] = keys_of(list(ngrams[orders == order, :order].T))
    return Entries(np.repeat(keys, lengths), *(column.astype(np.uint64) for column in (tokens, counts, counts)))


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise InvalidRequest(f"{path} is not a regular file. Name an n-gram table.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InvalidRequest(f"The n-gram table {path} cannot be read: {error.strerror}. Check the path.") from None


def _sum(table: Table) -> int:
    """Of its 32-bit words. It runs at the speed of memory, several times that of a CRC."""
    return int(table.view(np.uint32).sum(dtype=np.uint32))


def _checksum(header: bytes) -> bytes:
    return zlib.crc32(header).to_bytes(4, "little")
