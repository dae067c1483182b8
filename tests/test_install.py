import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import bosal
from tests.support.models import write_model

ROOT = Path(__file__).parents[1]


@pytest.mark.external
def test_a_wheel_installs_without_a_compiler_and_answers_offline(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    sources = (file for file in ROOT.glob("src/bosal/**/*") if file.is_file() and file.suffix != ".pyc")
    assert {file.relative_to(ROOT / "src").as_posix() for file in sources} <= set(zipfile.ZipFile(wheel).namelist())

    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    bare = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    bare |= {"PATH": str(tmp_path / "venv" / "bin"), "BOSAL_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}

    def run(*words):
        return subprocess.run(words, cwd=tmp_path, env=bare, input="", capture_output=True, text=True)

    installed = run("pip", "install", "--only-binary", ":all:", "--no-compile", wheel)
    assert installed.returncode == 0, installed.stderr
    path = write_model(tmp_path / "tiny.gguf")
    with bosal.load(path, threads=1) as model:
        expected = model.chat("Hi", regex="[a-z]{20}", seed=1).text
    assert run("bosal", "run", path, "Hi", "--regex", "[a-z]{20}", "--seed", "1").stdout == expected + "\n"
    assert 'pip install ".[desktop]"' in run("bosal", "desktop").stderr
