"""The header of one GGUF file: its metadata and its table of tensors.

The file is not trusted. Every count and length is checked against the file's size and the limits below before use.
"""

import math
import mmap
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bosal.errors import InvalidModel
from bosal.files.metadata import Metadata
from bosal.files.strings import Strings, find_bounds
from bosal.files.tensor_types import TENSOR_TYPES, TensorType

# Large published models have 16 MB of header, 100 keys, 2,000 tensors and 800,000 strings.
MAX_HEADER_BYTES = 256 << 20
MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 16
MAX_STRINGS = 1 << 22
MAX_NAME_BYTES = 256
MAX_AXES = 4

DOWNLOAD_AGAIN = "Download it again."

_STRING, _ARRAY = 8, 9
_NUMBER_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}


class TensorEntry(NamedTuple):
    name: str
    type: TensorType
    shape: tuple[int, ...]  # outermost first
    offset: int  # from the start of the file

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.type.block_values * self.type.block_bytes


def read_header(path: Path, data: mmap.mmap) -> tuple[Metadata, list[TensorEntry]]:
    """The tensors returned lie inside `data`, aligned, and apart from each other."""
    _check_magic(path, data[:512])
    reader = _Reader(path, data)
    reader.check_version()
    tensor_count, key_count = reader.count("tensors", MAX_TENSORS), reader.count("metadata keys", MAX_KEYS)
    metadata = Metadata()
    for _ in range(key_count):
        key = reader.name()
        if key in metadata:
            raise reader.damaged(f"the key {key!r} appears twice")
        metadata[key] = reader.value(key)
    entries = [reader.tensor() for _ in range(tensor_count)]

    alignment = metadata.integer("general.alignment", 32)
    if alignment < 8 or alignment.bit_count() != 1:
        raise reader.damaged(f"general.alignment is {alignment}, not a power of two of at least 8")
    start = reader.position + -reader.position % alignment
    entries = [entry._replace(offset=start + entry.offset) for entry in entries]
    for entry in entries:
        if entry.offset % alignment:
            raise reader.damaged(f"the tensor {entry.name!r} is not aligned to {alignment} bytes")
    for first, second in pairwise(sorted(entries, key=lambda entry: entry.offset)):
        if first.offset + first.size > second.offset:
            raise reader.damaged(f"the tensors {first.name!r} and {second.name!r} overlap")
    expected = max((entry.offset + entry.size for entry in entries), default=0)
    if expected > len(data):
        raise InvalidModel(
            f"{path} is cut off in its tensor data: it should have {expected:,} bytes but has {len(data):,}. "
            + DOWNLOAD_AGAIN
        )
    return metadata, entries


def _check_magic(path: Path, start: bytes) -> None:
    if b"GGUF".startswith(start[:4]):
        return
    if start.startswith(b"version https://git-lfs"):
        problem = "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or fetch it with `bosal pull`."
    elif b"<!doctype html" in start.lower() or b"<html" in start.lower():
        problem = "is an HTML page, not a model. Download the file that the page links to, or use `bosal pull`."
    elif not any(start):
        problem = f"starts with zeros, as a half-finished download does. {DOWNLOAD_AGAIN}"
    elif start[8:10] == b'{"':
        problem = "is a safetensors file, not GGUF. Name the folder that holds it and its config.json."
    else:
        problem = f"is not a GGUF file: it starts with {start[:8]!r}. Name a .gguf file or a folder of safetensors."
    raise InvalidModel(f"{path} {problem}")


class _Reader:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self.path, self.data = path, data
        self.end = min(len(data), MAX_HEADER_BYTES)
        self.position = len(b"GGUF")
        self.strings_left = MAX_STRINGS

    def damaged(self, problem: str) -> InvalidModel:
        return InvalidModel(f"{self.path} is damaged: {problem}. {DOWNLOAD_AGAIN}")

    def overrun(self, needed: int) -> InvalidModel:
        if needed > MAX_HEADER_BYTES:
            return self.damaged(f"its header claims {needed:,} bytes, and the limit is {MAX_HEADER_BYTES:,}")
        return InvalidModel(
            f"{self.path} is cut off in its header: it should have at least {needed:,} bytes "
            f"but has {len(self.data):,}. {DOWNLOAD_AGAIN}"
        )

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > self.end:
            raise self.overrun(self.position)
        return self.data[self.position - size : self.position]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def check_version(self) -> None:
        stored = self.take(4)
        if int.from_bytes(stored, "big") in (2, 3):
            raise InvalidModel(f"{self.path} is a big-endian GGUF file. Use the model's little-endian file.")
        if (version := int.from_bytes(stored, "little")) not in (2, 3):
            raise InvalidModel(
                f"{self.path} is GGUF version {version}, and Bosal reads versions 2 and 3. "
                "Download another copy, or convert the model with `bosal convert`."
            )

    def count(self, things: str, limit: int) -> int:
        if (count := self.unsigned(8)) > limit:
            raise self.damaged(f"it claims {count:,} {things}, and the limit is {limit:,}")
        return count

    def name(self) -> str:
        name = self.take(self.count("bytes in a name", MAX_NAME_BYTES)).decode(errors="replace")
        if not name:
            raise self.damaged("its header runs into zeros, as in a half-finished download")
        if not name.isprintable():  # names are shown in messages and reports
            raise self.damaged(f"the name {name!r} holds control characters")
        return name

    def value(self, key: str) -> Any:
        kind = self.unsigned(4)
        if kind == _STRING:
            return self.take(self.unsigned(8)).decode(errors="replace")
        if kind != _ARRAY:
            return self.numbers(key, kind, 1).item()
        kind = self.unsigned(4)
        if kind == _ARRAY:
            raise self.damaged(f"{key!r} is a nested array, which models do not use")
        if kind != _STRING:
            return self.numbers(key, kind, self.unsigned(8))
        count = self.count("more strings", self.strings_left)
        self.strings_left -= count
        return self.strings(count)

    def numbers(self, key: str, kind: int, count: int) -> np.ndarray[Any, Any]:
        if kind not in _NUMBER_FORMATS:
            raise self.damaged(f"{key!r} has the unknown value type {kind}")
        dtype = np.dtype("<" + _NUMBER_FORMATS[kind])
        return np.frombuffer(self.take(count * dtype.itemsize), dtype)

    def strings(self, count: int) -> Strings:
        bounds, stop = find_bounds(self.data, self.position, count, self.end)
        return Strings(self.take(stop - self.position), bounds)

    def tensor(self) -> TensorEntry:
        """Its offset still counts from the start of the tensor data."""
        name = self.name()
        if not 1 <= (axes := self.unsigned(4)) <= MAX_AXES:
            raise self.damaged(f"the tensor {name!r} has {axes} axes, not 1 to {MAX_AXES}")
        shape = tuple(reversed([self.unsigned(8) for _ in range(axes)]))
        kind, offset = self.unsigned(4), self.unsigned(8)
        if not 0 < math.prod(shape) < 1 << 63:
            raise self.damaged(f"the tensor {name!r} has the impossible shape {shape}")
        if kind not in TENSOR_TYPES:
            raise InvalidModel(
                f"The tensor {name!r} of {self.path} has the unknown weight type {kind}. "
                "Use another quantization of the model, such as Q4_K_M or Q8_0."
            )
        stored = TENSOR_TYPES[kind]
        if shape[-1] % stored.block_values:
            raise self.damaged(f"the tensor {name!r} has rows of {shape[-1]}, not whole blocks of {stored.name}")
        return TensorEntry(name, stored, shape, offset)
