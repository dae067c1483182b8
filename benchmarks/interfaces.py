"""Clients of `bosal stdio` and `bosal serve`. Each gives a function that streams the replies to prompts at once."""

import http.client
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

Work = Callable[..., object]  # takes prompts and options, as generate_many does


@contextmanager
def command(*words: object) -> Iterator[subprocess.Popen[bytes]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "bosal", *map(str, words)], **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def over_pipe(path: object) -> Iterator[Work]:
    def work(prompts: list, **options: object) -> None:
        requests = ({"id": str(n), "op": "generate", "prompt": prompt, **options} for n, prompt in enumerate(prompts))
        streams = len(prompts)
        process.stdin.write("".join(json.dumps(request) + "\n" for request in requests).encode())
        process.stdin.flush()
        while streams:
            event = json.loads(process.stdout.readline())
            assert event["event"] != "error", event
            streams -= event["event"] == "done"

    with command("stdio", path) as process:
        yield work


@contextmanager
def over_http(path: object) -> Iterator[Work]:
    def one(prompt: object, **options: object) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        body = json.dumps({"prompt": prompt, "stream": True, **options})
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        chunks = [json.loads(line[6:]) for line in connection.getresponse() if line.startswith(b"data: {")]
        assert chunks[-1]["choices"][0]["finish_reason"] == "length"
        connection.close()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with command("serve", path, "--port", port), ThreadPoolExecutor(8) as clients:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield lambda prompts, **options: list(clients.map(partial(one, **options), prompts))
