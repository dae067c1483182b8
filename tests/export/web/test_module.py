"""The module under Node, against Python on a target with the same arithmetic."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bosal
from bosal.export import wasm
from bosal.export.models import export_model
from bosal.jit import compiler
from bosal.jit.selfcheck import exercise
from bosal.jit.targets import twin
from tests.support.external import yardstick
from tests.support.models import write_model

ROOT = Path(__file__).parents[3]
MOST_MODULE_BYTES = 300_000
SAMPLED = {"temperature": 0.9, "top_k": 30, "top_p": 0.95, "min_p": 0.01, "seed": 2**40 + 5, "repeat_penalty": 1.2}
SAMPLED |= {"repeat_window": 20, "frequency_penalty": 0.1, "presence_penalty": 0.2}
CONVERSE = """
    const chat = (await load()).chat(options), replies = [];
    for (const question of questions) replies.push(await chat.ask(question));
    return replies;
"""


def converse_in_python(path, questions, options, kv="f16"):
    messages, replies = [], []
    with bosal.load(path, threads=1, kv=kv) as model:
        for question in questions:
            messages.append({"role": "user", "content": question})
            replies.append(model.chat(messages, **options))
            messages.append({"role": "assistant", "content": replies[-1].text})
    return [(reply.text, list(reply.tokens), reply.usage.prompt_tokens) for reply in replies]


def converse_in_node(node, folder, questions, options):
    replies = node(folder, CONVERSE, questions=questions, options=options)
    return [(reply["text"], reply["tokens"], reply["prompt_tokens"]) for reply in replies]


@pytest.mark.external
def test_smol135_answers_as_python_does_and_the_example_runs(node, tmp_path):
    path = yardstick("smol135-q8_0")
    export_model(path, tmp_path, target="wasm")
    assert (tmp_path / "bosal.wasm").stat().st_size < MOST_MODULE_BYTES
    questions, options = ["What is the capital of France?", "And of Japan 🗾?"], {"temperature": 0, "max_tokens": 12}
    replies = converse_in_node(node, tmp_path, questions, options)
    assert "Paris" in replies[0][0]
    assert replies == converse_in_python(path, questions, options)
    printed = subprocess.check_output(["node", shutil.copy(ROOT / "examples" / "ask.mjs", tmp_path)], text=True)
    assert printed.startswith(replies[0][0])


@pytest.mark.external
@pytest.mark.parametrize(
    ("architecture", "type", "kv"),
    [("gemma3", "Q5_0", "turbo4"), ("gpt-oss", "MXFP4", "q8"), ("qwen35moe", "F16", "f16")],
)
def test_generated_models_give_pythons_tokens(architecture, type, kv, node, tmp_path):
    path, out = write_model(tmp_path / "tiny.gguf", architecture, type), tmp_path / "out"
    export_model(path, out, target="wasm", kv=kv)
    assert (out / "bosal.wasm").stat().st_size < MOST_MODULE_BYTES
    questions, options = ["\ufeffA long question, naïve 🦉. " * 9, "A \0 short one."], SAMPLED | {"max_tokens": 30}
    assert converse_in_node(node, out, questions, options) == converse_in_python(path, questions, options, kv)


@pytest.mark.external
def test_the_primitives_match_their_portable_definitions(node, tmp_path):
    trials, room = 256, 1024
    inputs = np.random.default_rng(1).integers(-127, 128, (trials, room), np.int8)
    inputs[:4] = [[-1], [-1], [0], [0]]  # the largest and least codes, against the largest and least activations
    inputs[:4, :32] = [[127], [-127], [127], [-127]]
    expected = np.zeros_like(inputs)
    exercise.compile(target=twin(wasm.TARGET)).bind(inputs=inputs, outputs=expected, trials=trials)()

    code = compiler.object_code(exercise.source(target=wasm.TARGET), wasm.TARGET)
    (tmp_path / "exercise.wasm").write_bytes(wasm.link(code))
    inputs.tofile(tmp_path / "inputs")
    body = """
        const { kernel, memory } = (await WebAssembly.instantiate(fs.readFileSync("exercise.wasm"))).instance.exports;
        const given = fs.readFileSync("inputs"), record = memory.grow(16) * 65536;
        const [inputs, outputs] = [record + 64, record + 64 + given.length];
        new BigInt64Array(memory.buffer, record).set([inputs, outputs, trials].map(BigInt));
        new Uint8Array(memory.buffer).set(given, inputs);
        kernel(record, 0n, 0n);
        return Array.from(new Int8Array(memory.buffer, outputs, given.length));
    """
    shutil.copytree(wasm.WEB, tmp_path, dirs_exist_ok=True)
    assert np.array_equal(node(tmp_path, body, trials=trials), expected.ravel())


@pytest.mark.external
def test_the_wheel_has_the_web_files(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name for name in names if "/export/web/" in name} == {
        f"bosal/export/web/{path.name}" for path in wasm.WEB.iterdir()
    }


def test_a_missing_extra_names_the_install_command(path, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(bosal.BosalError, match=r'pip install "\.\[export\]"'):
        export_model(path, tmp_path, target="wasm")
    assert not list(tmp_path.iterdir())


@pytest.mark.external
def test_weights_beyond_the_address_space_are_refused(path, tmp_path, monkeypatch):
    monkeypatch.setattr(wasm, "_MOST_TENSOR_BYTES", path.stat().st_size // 2)
    with pytest.raises(bosal.BosalError, match="WebAssembly has room for"):
        export_model(path, tmp_path, target="wasm")
    assert not list(tmp_path.iterdir())


def test_an_instruction_set_cannot_be_chosen(path, tmp_path):
    with pytest.raises(bosal.BosalError, match="Leave out cpu"):
        export_model(path, tmp_path, target="wasm", cpu="avx2")
