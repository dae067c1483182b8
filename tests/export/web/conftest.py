import functools
import json
import subprocess
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bosal.export import wasm
from bosal.export.models import export_model
from bosal.jit import targets
from tests.support.models import write_model

PRELUDE = """
import { load, BosalError } from "./bosal.js";
import fs from "node:fs";
const failure = async (act) => {
  try { await act(); } catch (error) { return error instanceof BosalError ? [error.code, error.message] : error.stack; }
};
"""


@pytest.fixture(scope="module", autouse=True)
def same_arithmetic():
    """Python runs the target that has the module's layouts and roundings."""
    twin = targets.twin(wasm.TARGET)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("BOSAL_TARGET", raising=False)
        patch.setattr(targets, "available_targets", lambda: {twin.name: twin})
        yield


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("models") / "tiny.gguf", type="Q8_0", context=4096)


@pytest.fixture(scope="module")
def folder(path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site") / "模型 é"
    export_model(path, folder, target="wasm")
    return folder


@pytest.fixture
def node():
    """Runs the body of an async function beside an export, and gives what it returns. Keywords become constants."""

    def run(folder, body, **constants):
        given = f"const {{ {', '.join(constants)} }} = {json.dumps(constants)};"
        script = f"{PRELUDE}{given}\nconsole.log(JSON.stringify(await (async () => {{{body}}})()));"
        printed = subprocess.check_output(
            ["node", "--input-type=module"], input=script.encode(), cwd=folder, timeout=120
        )
        return json.loads(printed)

    return run


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append(self.path)

    def copyfile(self, source, output):
        if self.path.endswith("weights.bin"):
            for _ in range(2):  # the page reports progress only every so often
                time.sleep(0 if self.server.flowing.is_set() else 0.2)
                output.write(source.read(100_000))
            self.server.flowing.wait()
        super().copyfile(source, output)


@pytest.fixture
def serve():
    """Serves a folder on loopback. The server lists its `requests`, and holds weights back unless `flowing` is set."""
    servers = []

    def start(folder):
        server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        server.url, server.requests, server.flowing = f"http://127.0.0.1:{server.server_port}/", [], threading.Event()
        server.flowing.set()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.flowing.set()
        server.shutdown()
        server.server_close()
