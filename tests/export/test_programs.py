"""Whole programs: the example on both architectures, older CPUs, and valgrind."""

import re
import subprocess
from pathlib import Path

import pytest

import bosal
from bosal.export.header import HEADER, OPTIONS
from bosal.jit.control import when
from bosal.jit.linking import CFunction, CInt, Module, Size, Text, clear, function, is_null, leave
from bosal.jit.memory import local_array
from bosal.jit.targets import twin
from bosal.jit.targets.arm import Neon
from bosal.jit.targets.portable import Target
from tests.support.external import yardstick
from tests.support.models import write_model

pytestmark = pytest.mark.external

EXAMPLE = Path(__file__).parents[2] / "examples" / "ask.c"
ARM = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")


def build(model, folder, compiler="cc", source=EXAMPLE, **options):
    bosal.export_model(model, folder, **options)
    strict = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wl,--fatal-warnings", "-I.")
    subprocess.run([compiler, *strict, source, "bosal.o", "-lpthread"], cwd=folder, check=True)


def run(folder, *turns, under=()):
    command = [*under, "./a.out", "weights.bin", *turns]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", timeout=500)


def test_example_answers_as_python_does(tmp_path):
    path, turns = yardstick("smol135-q8_0"), ("What is the capital of France?", "And of Peru?")
    build(path, tmp_path)
    with bosal.load(path) as model:
        session = model.session()
        expected = "".join(session.chat(text, temperature=0, max_tokens=200).text + "\n" for text in turns)
    assert run(tmp_path, *turns).stdout == expected and "Paris" in expected

    symbols = subprocess.check_output(["nm", "--extern-only", "--defined-only", tmp_path / "bosal.o"], text=True)
    assert set(symbols.split()[2::3]) == set(re.findall(r"(bosal_\w+)\(.*\);", HEADER.read_text()))
    assert re.search(r"GNU_STACK .* RW ", subprocess.check_output(["readelf", "-lW", tmp_path / "a.out"], text=True))
    assert (tmp_path / "bosal.o").stat().st_size < 500_000


def test_code_for_k_quants_is_small(tmp_path):
    bosal.export_model(yardstick("shape1b-q4_k_m"), tmp_path, cpu="avx2")
    (tmp_path / "weights.bin").unlink()
    assert (tmp_path / "bosal.o").stat().st_size < 500_000


def test_example_answers_on_aarch64(tmp_path):
    build(yardstick("smol135-q8_0"), tmp_path, "aarch64-linux-gnu-gcc", cpu="neon-dotprod", system="Be brief.")
    with subprocess.Popen(
        [*ARM, "./a.out", "weights.bin", "What is the capital of France?"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        start = process.stdout.read(30)
        process.kill()
    assert start == b"The capital of France is Paris"
    refused = run(tmp_path, "Hi", under=(*ARM, "-cpu", "cortex-a53"))
    assert refused.returncode == 1 and re.search("lacks dotprod,.* --cpu neon[.]", refused.stderr)


def test_aarch64_gives_the_tokens_of_its_twin(tmp_path, monkeypatch):
    monkeypatch.setattr("bosal.backends.cpu.backend.default_target", lambda: twin(Neon()))
    path, turns = write_model(tmp_path / "tiny.gguf", "gemma3", "Q4_0", context=1024), ("Zoë 龘🦉", "the rain " * 40)
    build(path, tmp_path, "aarch64-linux-gnu-gcc", cpu="neon", kv="turbo4")
    with bosal.load(path, kv="turbo4", threads=1) as model:
        session = model.session()
        expected = "".join(session.chat(text, temperature=0, max_tokens=200).text + "\n" for text in turns)
    command = [*ARM, "./a.out", "weights.bin", *turns]
    assert subprocess.check_output(command, cwd=tmp_path) == expected.encode()


@pytest.mark.parametrize(
    ("cpu", "emulated", "message"),
    [
        ("avx512-vnni", "Haswell", "lacks avx512f,.* --cpu avx2. Valgrind"),
        ("avx2", "core2duo", "lacks avx2,.* --cpu portable"),
        ("portable", "core2duo", None),
    ],
)
def test_older_cpu_gives_a_message_or_an_answer(cpu, emulated, message, tmp_path):
    build(write_model(tmp_path / "tiny.gguf", type="Q8_0", context=64), tmp_path, cpu=cpu)
    result = run(tmp_path, "Hi", under=("qemu-x86_64", "-cpu", emulated))
    if message:
        assert result.returncode == 1 and re.search(message, result.stderr)
    else:
        assert result.returncode == 0 and result.stdout == run(tmp_path, "Hi").stdout != "\n"


@function
def tour() -> CInt:
    """A C program's `main`, which meets each kind of failure. It returns the number of the step that surprised it."""
    load, new_chat = CFunction("bosal_load", Text, Text), CFunction("bosal_chat_new", Text, Text, Text)
    ask, free = CFunction("bosal_ask", Text, Text, Text), CFunction("free", None, Text)
    save, restore = (CFunction(f"bosal_{name}", CInt, Text, Text) for name in ("save", "restore"))
    begin, steps = CFunction("bosal_begin", CInt, Text, Text, Size), iter(range(1, 100))

    def expect(condition):
        with when(~condition):
            leave(next(steps))

    for wrong in ("missing.bin", "cut.bin", "bosal.h"):
        expect(is_null(load(wrong)))
    model, options = load("weights.bin"), local_array(OPTIONS, 1)
    clear(options, OPTIONS.itemsize)
    options["top_p"] = 2
    expect(is_null(new_chat(model, options)))
    for name, value in {"top_p": 0.9, "top_k": 9, "temperature": 1, "threads": 2, "max_tokens": 6}.items():
        options[name] = value
    first, second = new_chat(model, options), new_chat(model, None)
    for text in ("the rain in the west " * 12, "And then? 🦉"):
        expect(~is_null(answer := ask(first, text)))
        free(answer)
    expect(is_null(ask(first, "x" * 400)))
    expect(begin(first, "é", 1).differs(0))
    expect(save(first, "talk.chat").equals(0))
    expect(save(first, "missing/talk.chat").differs(0))
    expect(restore(second, "cut.bin").differs(0))
    expect(restore(second, "talk.chat").equals(0))
    CFunction("bosal_free", None, Text)(model)
    expect(~is_null(answer := ask(second, "Go on.")))
    free(answer)
    expect(begin(first, "Hi", 2).equals(0))
    for chat in (first, second):
        CFunction("bosal_chat_free", None, Text)(chat)
    return 0


def test_valgrind_finds_no_leak_and_no_bad_access(tmp_path):
    module = Module(Target())
    module.export("main", tour)
    (tmp_path / "tour.o").write_bytes(module.object_code())
    path = write_model(tmp_path / "tiny.gguf", "qwen35moe", "Q8_0", context=320)
    build(path, tmp_path, source="tour.o", cpu="avx2", kv="turbo4")  # valgrind has no later instructions
    (tmp_path / "cut.bin").write_bytes((tmp_path / "weights.bin").read_bytes()[:-1000])
    checks = ("--error-exitcode=100", "--leak-check=full", "--errors-for-leak-kinds=all", "--fair-sched=yes")
    result = run(tmp_path, under=("valgrind", *checks, "--track-fds=yes"))
    assert result.returncode == 0 and "no leaks are possible" in result.stderr, result.stderr
    assert not re.search(r"Open file descriptor \d+: .*(\.bin|\.chat)", result.stderr)
