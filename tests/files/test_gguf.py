import os
import struct
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from bosal.errors import InvalidModel, ModelNotFound
from bosal.files.gguf import Metadata, open_gguf
from bosal.files.tensor_types import TENSOR_TYPES
from tests.files.samples import sample_tensors, write_gguf
from tests.support.external import yardstick


@pytest.fixture
def path(tmp_path):
    (tmp_path / "模型 é").mkdir()
    return write_gguf(tmp_path / "模型 é" / "m.gguf")


def assert_holds_the_samples(file):
    assert list(file.tensors) == list(sample_tensors())
    for name, values in sample_tensors().items():
        np.testing.assert_array_equal(file.tensors[name].floats(), values)


def string(text):
    return struct.pack("<Q", len(text)) + text


def header(keys=(), tensors=()):
    return b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys)) + b"".join([*keys, *tensors]) + b"\1" * 512


def entry(name=b"t", shape=(8,), type=0, offset=0):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type, offset)


def test_block_sizes_equal_the_gguf_package():
    assert {number: (number.name, *sizes) for number, sizes in gguf.GGML_QUANT_SIZES.items()} == TENSOR_TYPES


@pytest.mark.parametrize("version", [2, 3])
def test_tensors_are_read_in_place(path, version):
    path.write_bytes(b"GGUF" + struct.pack("<I", version) + path.read_bytes()[8:])
    file = open_gguf(str(path))
    assert_holds_the_samples(file)
    tensor = file.tensors["second.weight"]
    assert (file.size, tensor.data.shape, tensor.data.flags.writeable) == (path.stat().st_size, (6, 128), False)
    tensor.release()
    assert_holds_the_samples(file)


def test_the_alignment_comes_from_the_file(tmp_path):
    file = open_gguf(write_gguf(tmp_path / "m.gguf", edit=lambda writer: writer.add_custom_alignment(256)))
    assert_holds_the_samples(file)
    assert {tensor.offset % 256 for tensor in file.tensors.values()} == {0}


@pytest.mark.parametrize("type", gguf.GGMLQuantizationType)
def test_every_type_has_its_bytes_and_shape(tmp_path, type):
    values, size = gguf.GGML_QUANT_SIZES[type]
    data = np.random.default_rng(0).integers(1, 256, (3, 2 * size), np.uint8)
    path = write_gguf(tmp_path / "m.gguf", {}, lambda writer: writer.add_tensor("t", data, raw_dtype=type))
    tensor = open_gguf(path).tensors["t"]
    assert (tensor.type, tensor.shape, tensor.data.tobytes()) == (type.name, (3, 2 * values), data.tobytes())


def test_every_kind_of_value_is_read(tmp_path):
    values = {"uint8": 255, "int8": -128, "uint16": 65535, "int16": -2, "uint32": 2**32 - 1, "int32": -3}
    values |= {"uint64": 2**64 - 1, "int64": -4, "float32": 0.5, "float64": 0.1, "bool": True, "string": "é\0"}

    def edit(writer):
        for kind, value in values.items():
            getattr(writer, f"add_{kind}")(kind, value)
        writer.add_array("numbers", [1, -2])

    metadata = open_gguf(write_gguf(tmp_path / "m.gguf", edit=edit)).metadata
    assert [(metadata[kind], type(metadata[kind])) for kind in values] == [(v, type(v)) for v in values.values()]
    assert metadata.array("numbers").tolist() == [1, -2]
    assert metadata.strings("tokenizer.ggml.tokens") == ["a", "", "模型"]


def test_getters_name_a_missing_or_mistyped_key():
    metadata = Metadata(count=3, on=True, bad=float("nan"))
    assert (metadata.number("count"), metadata.integer("absent", 0), metadata.flag("absent", False)) == (3.0, 0, False)
    for getter, key in [("integer", "on"), ("string", "count"), ("number", "bad"), ("array", "on"), ("flag", "absent")]:
        with pytest.raises(InvalidModel, match=key):
            getattr(metadata, getter)(key)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (bytes(100), "half-finished"),
        (string(b'{"a":1}'), "safetensors"),
        (b"PK\3\4 and more", "not a GGUF file"),
        (b"GGUF\1\0\0\0", "version 1"),
        (b"GGUF\0\0\0\3", "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "9,223,372,036,854,775,808 tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**40), "metadata keys"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1, 1) + bytes(99), "half-finished"),
        (header([string(b"k") + struct.pack("<IQ", 8, 2**64 - 1)]), "limit"),
        (header([string(b"k") + struct.pack("<IIQ", 9, 8, 2**30)]), "strings"),
        (header([string(b"k") + struct.pack("<IIQ", 9, 12, 2**61)]), "limit"),
        (header([string(b"k") + struct.pack("<IIQ", 9, 9, 1)]), "nested"),
        (header([string(b"k") + struct.pack("<I", 13)]), "value type 13"),
        (header([string(b"k") + bytes(5)] * 2), "'k' appears twice"),
        (header([string(b"general.alignment") + struct.pack("<II", 4, 0)]), "power of two"),
        (header(tensors=[entry(b"\x1b[2J")]), "control characters"),
        (header(tensors=[entry(), entry(offset=32)]), "'t' appears twice"),
        (header(tensors=[entry(shape=(16,)), entry(b"u", offset=32)]), "'t' and 'u' overlap"),
        (header(tensors=[entry(offset=4)]), "not aligned"),
        (header(tensors=[entry(offset=2**64 - 32)]), "cut off"),
        (header(tensors=[entry(shape=(2**32, 2**32))]), "impossible shape"),
        (header(tensors=[entry(shape=(0,))]), "impossible shape"),
        (header(tensors=[entry(shape=(1,) * 5)]), "5 axes"),
        (header(tensors=[entry(shape=(33,), type=8)]), "whole blocks of Q8_0"),
        (header(tensors=[entry(type=99)]), "'t' .* unknown weight type 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_own_message(tmp_path, data, message):
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(InvalidModel) as error:
        open_gguf(tmp_path / "m")
    error.value.args = (str(error.value).replace(str(tmp_path), ""),)
    assert error.match(message)


def test_a_file_cut_anywhere_is_refused_with_its_sizes(path):
    data, start = path.read_bytes(), open_gguf(path).tensors["first.weight"].offset
    for size in [*range(1, start - 32), start, len(data) - 1]:
        path.write_bytes(data[:size])
        problem = f"tensor data: it should have {len(data):,}" if size >= start else "header: .*"
        with pytest.raises(InvalidModel, match=f"cut off in its {problem} bytes but has {size:,}"):
            open_gguf(path)


def test_a_changed_header_is_refused_or_stays_inside_the_file(path):
    data, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(500):
        changed = bytearray(data)
        changed[random.integers(340)] = random.choice([0, 1, 8, 9, 127, 255])
        path.unlink()
        path.write_bytes(changed)
        try:
            assert all(tensor.offset + tensor.data.size <= len(data) for tensor in open_gguf(path).tensors.values())
        except InvalidModel:
            refused += 1
    assert refused > 250


def test_what_cannot_be_opened_is_explained(path, monkeypatch):
    with pytest.raises(InvalidModel, match="is a directory"):
        open_gguf(path.parent)
    with pytest.raises(ModelNotFound, match="does not exist"):
        open_gguf(path.with_name("absent.gguf"))

    def deny(*arguments):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "open", deny)  # file modes do not stop root
    with pytest.raises(InvalidModel, match=r"Cannot read .*Permission denied"):
        open_gguf(path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "m.gguf")
    with pytest.raises(InvalidModel, match="is a pipe or device"):
        open_gguf(tmp_path / "m.gguf")


@pytest.mark.parametrize("name", ["last_norm.weight", "second.weight"])
def test_a_norm_or_matrix_of_zeros_is_a_half_finished_download(tmp_path, name):
    tensors = sample_tensors()
    tensors[name][:] = 0
    with pytest.raises(InvalidModel, match=f"half-finished download: the tensor '{name}'"):
        open_gguf(write_gguf(tmp_path / "m.gguf", tensors))


def test_a_last_matrix_that_turns_to_zeros_inside_a_row_is_a_half_finished_download(tmp_path):
    values = np.ones((8, 256), np.float32)
    values[5:], values[:, 200:] = 0, 0  # padded, as healthy matrices can be
    tensor = open_gguf(write_gguf(tmp_path / "padded.gguf", {"output.weight": values})).tensors["output.weight"]
    assert np.array_equal(tensor.floats(), values)
    values[4, 100:] = 0
    with pytest.raises(InvalidModel, match="turns to zeros"):
        open_gguf(write_gguf(tmp_path / "cut.gguf", {"output.weight": values}))


def test_zero_biases_and_nearly_zero_matrices_are_healthy(tmp_path):
    tensors = {"a.weight": np.zeros((99, 99), np.float32), "experts.bias": np.zeros((2, 8), np.float32)}
    tensors["a.weight"][-1, -1] = 1
    assert open_gguf(write_gguf(tmp_path / "m.gguf", tensors)).tensors["a.weight"].floats().sum() == 1


@pytest.fixture
def parts(tmp_path):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=2, small_first_shard=True)
    return sorted(tmp_path.iterdir())


def test_any_part_opens_the_whole_model(parts):
    assert len(parts) == 3
    for part in parts:
        file = open_gguf(part)
        assert_holds_the_samples(file)
        assert (file.path, file.size) == (parts[0], sum(part.stat().st_size for part in parts))
        assert file.metadata["general.architecture"] == "llama"


def test_a_wrong_renamed_or_missing_part_is_named(parts):
    parts[1].write_bytes(parts[2].read_bytes())
    with pytest.raises(InvalidModel, match=r"m-00002-of-00003\.gguf is not part 2 of 3"):
        open_gguf(parts[0])
    with pytest.raises(InvalidModel, match="original names"):
        open_gguf(parts[1].rename(parts[1].with_name("other.gguf")))
    with pytest.raises(InvalidModel, match=r"m-00002-of-00003\.gguf is missing"):
        open_gguf(parts[0])


def test_reading_does_not_import_the_gguf_package(path):
    script = "import sys; from bosal.files.gguf import open_gguf; open_gguf(sys.argv[1]); print('gguf' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "False"


@pytest.mark.external
def test_a_real_file_reads_as_in_the_gguf_package():
    path = yardstick("wide135-q4_k_m")
    ours, theirs = open_gguf(path), gguf.GGUFReader(path)
    for key, value in ours.metadata.items():
        assert (value.tolist() if isinstance(value, np.ndarray) else value) == theirs.fields[key].contents()
    assert len(ours.tensors) == len(theirs.tensors)
    for tensor in theirs.tensors:
        assert ours.tensors[tensor.name].data.tobytes() == tensor.data.tobytes()
