import json
import re

import pytest

import bosal
from bosal.export.folder import staging
from bosal.export.header import HEADER, OPTIONS
from bosal.export.native import choose_target
from bosal.export.runtime.posix.processor import AARCH64_FEATURES, X86_FEATURES
from bosal.frontends.cli import main
from bosal.jit.targets import TARGETS, default_target
from tests.support.models import write_model


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "tiny.gguf", tied=True, layers=1, vocabulary=4096)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_export_replaces_only_its_own_files_and_repeats_itself(path, tmp_path, capsys, monkeypatch):
    out, command = tmp_path / "模型", ["export", str(path), "--out", str(tmp_path / "模型"), "--cpu", "neon", "--json"]
    out.mkdir()
    (out / "weights.bin").write_text("someone else's")
    (out / "notes.txt").write_text("mine")
    assert main(command) == 1 and "--force" in capsys.readouterr().err
    assert contents(out) == {"weights.bin": b"someone else's", "notes.txt": b"mine"}

    assert main([*command, "--force"]) == 0
    first, listed = contents(out), json.loads(capsys.readouterr().out)["files"]
    assert listed == {str(out / name): len(first[name]) for name in ("bosal.h", "bosal.o", "weights.bin")}
    assert first["bosal.o"][:4] == b"\x7fELF" and first["bosal.o"][18] == 183  # AArch64
    assert first["notes.txt"] == b"mine"
    assert len(first["weights.bin"]) < 1.3 * path.stat().st_size  # a tied embedding is stored once
    monkeypatch.chdir(out)
    assert main(["export", str(path), "--cpu", "aarch64"]) == 0 and contents(out) == first


@pytest.mark.parametrize(
    ("cpu", "name"), [("ARM64", "neon"), ("x86_64", "avx2"), ("x86-64", "avx2"), ("avx512_vnni", "avx512-vnni")]
)
def test_architectures_have_their_usual_names(cpu, name):
    assert choose_target(cpu).name == name
    assert choose_target("native").name == default_target().name


@pytest.mark.parametrize("name", ["bosal.h", "bosal.o", "bosal.js", "index.html"])
def test_a_name_alone_does_not_make_a_file_an_exports(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(bosal.InvalidRequest, match="--force"), staging(tmp_path, False, []) as drafts:
        (drafts / name).write_text("new")
    assert contents(tmp_path) == {name: b"mine"}


def test_a_file_is_no_folder(path):
    with pytest.raises(bosal.InvalidRequest, match="is a file"):
        bosal.export_model(path, path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": "avx3"}, "Unknown cpu"),
        ({"target": "java"}, "Unknown target"),
        ({"kv": "q1"}, "Unknown kv"),
        ({"context": 0}, "Invalid context"),
        ({"sistem": "Hi"}, "Did you mean 'system'"),
    ],
)
def test_mistakes_write_nothing(options, cause, path, tmp_path):
    with pytest.raises(bosal.InvalidRequest, match=cause):
        bosal.export_model(path, tmp_path, **options)
    assert not contents(tmp_path)


def test_cpu_check_knows_every_feature():
    known = {"x86_64": X86_FEATURES, "aarch64": AARCH64_FEATURES}
    assert all(feature in known[target.architecture] for target in TARGETS for feature in target.features)


def test_every_option_in_the_header_is_read():
    declared = HEADER.read_text().partition("struct bosal_options {")[2].partition("} bosal_options;")[0]
    assert len(OPTIONS) == re.sub(r"/\*.*?\*/", "", declared).count(";") == 12
