"""Open a GGUF model, in one file or several, by mapping it into memory."""

import hashlib
import math
import mmap
import os
import re
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bosal.errors import InvalidModel, ModelNotFound
from bosal.files.header import DOWNLOAD_AGAIN, read_header
from bosal.files.metadata import Metadata
from bosal.files.tensor import Tensor

__all__ = ["Metadata", "ModelFile", "must_hold_values", "open_gguf", "part_names"]

_SAMPLE_BYTES = 4096
_LEAST_BREAK_BYTES = 256  # of zeros, which is more than healthy weights have in a row by chance
_PART_NAME = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path  # of the first part
    size: int  # bytes, of all parts
    metadata: Metadata
    tensors: dict[str, Tensor]

    @cached_property
    def fingerprint(self) -> str:
        """Tells models apart, whatever their files are called, by samples from all through every tensor."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            data = tensor.data.reshape(-1)
            digest.update(f"{name} {tensor.type} {tensor.shape}".encode())
            for start in range(0, len(data), max(_SAMPLE_BYTES, len(data) // 4)):
                digest.update(data[start : start + _SAMPLE_BYTES].data)
            tensor.release()
        return digest.hexdigest()


def open_gguf(path: str | os.PathLike[str]) -> ModelFile:
    """Any part's name opens a multi-part model. The files stay mapped for as long as a tensor is in use."""
    path = Path(path)
    named = _open_part(path)
    count = named.metadata.integer("split.count", 1)
    if count <= 1:
        return named
    paths = [path.with_name(name) for name in part_names(path.name)]
    if len(paths) != count:
        raise InvalidModel(
            f"{path} is one of {count} parts, but its name does not end like -00001-of-{count:05}.gguf. "
            "Give the parts their original names."
        )
    for part in paths:
        if not part.exists():
            raise InvalidModel(f"{part} is missing: the model has {count} parts. Download it into the same folder.")
    return _join([named if part == path else _open_part(part) for part in paths])


def part_names(name: str) -> list[str]:
    """The names of all the files of a model, in order, from the name of any of them."""
    match = _PART_NAME.fullmatch(name)
    if match is None or not 1 <= int(match[2]) <= int(match[3]):
        return [name]
    return [f"{match[1]}-{number:05}-of-{match[3]}.gguf" for number in range(1, int(match[3]) + 1)]


def _join(parts: list[ModelFile]) -> ModelFile:
    first = parts[0]
    tensors: dict[str, Tensor] = {}
    for number, part in enumerate(parts):
        place = part.metadata.get("split.no"), part.metadata.get("split.count")
        if not all(type(value) is int for value in place) or place != (number, len(parts)):
            raise InvalidModel(f"{part.path} is not part {number + 1} of {len(parts)}. {DOWNLOAD_AGAIN}")
        if repeated := tensors.keys() & part.tensors.keys():
            raise InvalidModel(f"{part.path} repeats the tensor {min(repeated)!r} of an earlier part. {DOWNLOAD_AGAIN}")
        tensors |= part.tensors
    if (expected := first.metadata.integer("split.tensors.count")) != len(tensors):
        raise InvalidModel(
            f"The parts of {first.path} hold {len(tensors)} tensors, not {expected}. Download all of them again."
        )
    return ModelFile(first.path, sum(part.size for part in parts), first.metadata, tensors)


def _open_part(path: Path) -> ModelFile:
    mapping = _map(path)
    metadata, entries = read_header(path, mapping)
    tensors = {}
    for entry in entries:
        if entry.name in tensors:
            raise InvalidModel(f"{path} is damaged: the tensor {entry.name!r} appears twice. {DOWNLOAD_AGAIN}")
        data = np.frombuffer(mapping, np.uint8, entry.size, entry.offset)
        if must_hold_values(entry.name, entry.shape) and _all_zeros(data):
            raise InvalidModel(
                f"{path} looks like a half-finished download: the tensor {entry.name!r} is all zeros. {DOWNLOAD_AGAIN}"
            )
        rows = data.reshape(math.prod(entry.shape[:-1]), -1)
        tensors[entry.name] = Tensor(entry.name, entry.type.name, entry.shape, rows, mapping, entry.offset)
    last = max(tensors.values(), key=lambda tensor: tensor.offset, default=None)
    if last and must_hold_values(last.name, last.shape) and _breaks_off(last.data):
        raise InvalidModel(
            f"{path} looks like a half-finished download: the tensor {last.name!r} turns to zeros in the middle of a "
            f"row. {DOWNLOAD_AGAIN}"
        )
    return ModelFile(path, len(mapping), metadata, tensors)


def _map(path: Path) -> mmap.mmap:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "a pipe or device"
            raise InvalidModel(f"{path} is {kind}, not a GGUF file. Name the .gguf file itself.")
        if status.st_size == 0:
            raise InvalidModel(f"{path} is empty. {DOWNLOAD_AGAIN}")
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        raise ModelNotFound(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise InvalidModel(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None


def must_hold_values(name: str, shape: tuple[int, ...]) -> bool:
    """Norms and matrices. A bias, and any other vector, can be zero in a healthy model."""
    return name.endswith(".weight") and (len(shape) > 1 or "norm" in name)


def _breaks_off(rows: NDArray[np.uint8]) -> bool:
    """Whether a matrix turns to zeros for good in the middle of a row. Padding and pruning zero whole rows, or else
    whole columns, which the row before shows."""
    if rows[-1].any():
        return False
    end = len(rows) - int(np.flip(rows.any(axis=1)).argmax())
    lengths = [len(row.tobytes().rstrip(b"\0")) for row in rows[max(0, end - 2) : end]]
    return lengths[0] - lengths[-1] >= _LEAST_BREAK_BYTES


def _all_zeros(data: NDArray[np.uint8]) -> bool:
    """Reads spans that double in size, so a healthy tensor costs one page."""
    start, end = 0, 64
    while start < len(data):
        if data[start:end].any():
            return False
        start, end = end, 2 * end
    return True
