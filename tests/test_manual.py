"""The examples of the README and the manual, run as a reader would run them, with SmolLM2-135M as every model.

A page's `python`, `sh` and `js` blocks run in order, in a folder of sample files. Its Python blocks share their names,
and start with `bosal` and a loaded `model`. A word after a block's language changes that:

- `server`: the command keeps running, and the page goes on once it answers.
- `not-run`: the block needs another machine, a display, an installation or minutes. It is only parsed.
"""

import json
import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

import pytest

import bosal
from bosal.files.names import parse_hub_name
from bosal.frontends.cli import COMMANDS
from bosal.frontends.cli.parser import Parser
from tests.files.samples import write_checkpoint
from tests.support.hub import serve_hub
from tests.support.models import write_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*) ?(.*)\n((?s:.*?))^```", re.MULTILINE)
PORT = "8080"  # stands for a free port
STORY = "My name is Ida, and I keep the lighthouse. My brother Tom sails the ferry. One night the lamp failed.\n"
LINE = {"custom_id": "a", "method": "POST", "url": "/v1/completions", "body": {"prompt": "Hi", "max_tokens": 4}}
SAMPLES = {
    **dict.fromkeys(["book.txt", "report.txt", "held-out.txt", "docs/story.md"], STORY),
    "requests.jsonl": json.dumps(LINE) + "\n",
    "add.py": "def add(a, b):\n    return a + b\n",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def heading_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in heading_anchors(linked)), f"{target}#{anchor}"
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8")


@each_page
def test_every_example_parses(page):
    for language, mark, code in blocks(page):
        assert language and mark in ("", "server", "not-run"), code
        if language == "python":
            compile(code, page.name, "exec")
        if (language, mark) != ("sh", "not-run"):
            continue
        for command, rest in re.findall(r"(?m)(?:^|[ /])bosal (\w+)(.*)", code.replace("\\\n", "")):
            parser = Parser(command, COMMANDS[command])
            import_module(f"bosal.frontends.cli.{command}").configure(parser)
            parser.read(shlex.split(re.split(r" (?:[<>|]|&&)", rest)[0], comments=True))
        for script in re.findall(r"benchmarks[./](\w+)", code):
            assert (ROOT / "benchmarks" / f"{script}.py").exists()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Pulled from a hub on loopback, which the pages' own downloads use too."""
    from huggingface_hub import snapshot_download

    source = snapshot_download(parse_hub_name("smollm2-135m").source, allow_patterns=["*.json", "*.safetensors"])
    small = write_model(tmp_path_factory.mktemp("hub") / "small.gguf")
    with serve_hub() as hub:
        hub.repositories = {
            parse_hub_name("smollm2").source: {file.name: file.read_bytes() for file in Path(source).iterdir()},
            parse_hub_name("qwen3").source: {"small-Q4_K_M.gguf": small.read_bytes()},
        }
        yield shutil.copy(bosal.info("smollm2")["path"], small.parent)


@pytest.fixture
def folder(path, tmp_path, monkeypatch):
    (tmp_path / "docs").mkdir()
    for name, text in SAMPLES.items():
        (tmp_path / name).write_text(text)
    for name in ("MODEL", "MODEL.gguf", "model.gguf", "model-Q4_0.gguf", "model-F16.gguf"):
        (tmp_path / name).symlink_to(path)
    (tmp_path / "lookup.bin").write_bytes(struct.pack("<7i", 5, 6, -1, -1, 1, 7, 3))  # llama.cpp's: 7 followed 5 6
    shutil.copy(ROOT / "examples" / "ask.c", tmp_path / "app.c")
    write_checkpoint(tmp_path / "my-finetune")
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def start_server(code, port, stack):
    server = stack.enter_context(subprocess.Popen(["bash", "-c", f"exec {code}"], stdin=subprocess.DEVNULL))
    stack.callback(server.terminate)
    while True:
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        with pytest.raises(subprocess.TimeoutExpired):
            server.wait(0.1)


@pytest.mark.external
@each_page
def test_every_example_runs(page, model, folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    names = {"bosal": bosal, "model": model, "__name__": "__main__"}
    with ExitStack() as servers:
        for language, mark, written in blocks(page):
            code = written.replace(PORT, str(port))
            if mark == "server":
                start_server(code, port, servers)
            elif language == "sh":
                shell = ["bash", "-e", "-o", "pipefail", *["-n"] * (mark == "not-run"), "-c", code]
                assert subprocess.run(shell, stdin=subprocess.DEVNULL, timeout=600).returncode == 0, code
            elif language == "js" and not mark:
                subprocess.run(["node", "--input-type=module"], input=code, text=True, check=True, timeout=600)
            elif language == "python" and not mark:
                exec(code, names)
                names["model"] = model  # an example may have loaded and closed its own
