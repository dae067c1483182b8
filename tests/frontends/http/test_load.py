import asyncio
import json
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import bosal
from bosal.frontends.http import relay
from bosal.frontends.http.pool import OneModel
from tests.support.serving import TEXT, call, held, raw_request, serving, until

ENDLESS = {"prompt": "a", "ignore_eos": True, "reuse_prefix": False}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("prompt", "steps"), [("x" * 2000, 0), ("a", 3)], ids=["prefill", "decode"])
def test_a_hang_up_frees_the_sequence_within_a_step(http, model, stream, prompt, steps):
    inbox, first = model._runner.engine._inbox, model.stats().steps
    with held(model) as permits:
        with call(http, ENDLESS | {"prompt": prompt, "stream": stream}):
            for _ in range(steps):
                permits.release()
            until(lambda: model.stats().steps == first + steps + 1)
        until(lambda: not inbox.empty())
        permits.release()
        until(lambda: model.stats().running == model.stats().pages_used == 0)
        assert model.stats().steps == first + steps + 1


def test_a_full_queue_is_a_429_and_a_hang_up_leaves_the_queue(path):
    with (
        bosal.load(path, threads=1, max_sequences=1, max_queue=1) as model,
        serving(OneModel("tiny", model)) as http,
        held(model) as permits,
        call(http, ENDLESS),
    ):
        until(lambda: model.stats().steps)
        with call(http, ENDLESS):
            until(lambda: model.stats().queued)
        until(lambda: model._runner.engine._inbox.qsize() > 1)  # the request, and then its cancellation
        response = http.post(TEXT, json=ENDLESS | {"stream": True})
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        permits.release()
        until(lambda: model.stats().steps == 2)
        assert (model.stats().running, model.stats().queued) == (1, 0)


def test_a_long_prefill_gets_headers_and_keep_alives(http, model, monkeypatch):
    monkeypatch.setattr(relay, "HEADERS_AFTER_SECONDS", 0.01)
    monkeypatch.setattr(relay, "KEEP_ALIVE_SECONDS", 0.01)
    with held(model), http.stream("POST", TEXT, json=ENDLESS | {"stream": True}) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(4)] == [": keep-alive", ""] * 2
    until(lambda: not model.stats().running)


def test_slow_preparation_holds_up_nobody(http, model, monkeypatch):
    entered, go_on, submit = threading.Event(), threading.Event(), model.submit_together

    def slow(requests, streaming):
        if requests[0].prompt == "slow":
            entered.set()
            go_on.wait()
        return submit(requests, streaming)

    monkeypatch.setattr(model, "submit_together", slow)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(http.post, TEXT, json={"prompt": "slow", "max_tokens": 1})
        try:
            assert entered.wait(30)
            assert http.post(TEXT, json={"prompt": "a", "max_tokens": 1}).status_code == 200
        finally:
            go_on.set()
    assert waiting.result().status_code == 200


def test_of_64_clients_those_that_stay_get_what_they_would_alone(http, model):
    rng = random.Random(0)
    bodies = [{"prompt": "said " * rng.randrange(1, 30), "seed": seed, "ignore_eos": True} for seed in range(64)]

    async def client(body, patience, stream):
        reader, writer = await asyncio.open_connection("127.0.0.1", http.base_url.port)
        writer.write(raw_request(body | {"stream": stream, "max_tokens": 16 if patience is None else 1000}))
        try:
            text = (await asyncio.wait_for(reader.read(), patience)).decode()
        except TimeoutError:
            return None
        finally:
            writer.close()
        lines = [line[line.index("{") :] for line in text.splitlines() if line.startswith(("{", "data: {"))]
        return "".join(json.loads(line)["choices"][0]["text"] for line in lines)

    async def everyone():
        patience = [rng.uniform(0.01, 0.4) if number % 2 else None for number in range(64)]
        return await asyncio.gather(*map(client, bodies, patience, [rng.random() < 0.7 for _ in bodies]))

    texts = asyncio.run(everyone())
    assert None in texts[1::2]
    assert texts[::2] == [model.generate(**body, max_tokens=16).text for body in bodies[::2]]
    until(lambda: model.stats().running == model.stats().queued == model.stats().pages_used == 0)


def test_a_request_that_outlasts_the_drain_is_told(model):
    with held(model), serving(OneModel("tiny", model)) as http:
        connection = call(http, ENDLESS)
        until(lambda: model.stats().running)
    with connection, connection.makefile("rb") as reader:
        assert reader.read().startswith(b"HTTP/1.1 503")
    until(lambda: not model.stats().running)


def test_the_command_drains_on_sigterm_and_logs_no_prompt(path, monkeypatch):
    monkeypatch.setenv("BOSAL_API_KEY", "sesame")
    main = "import sys; from bosal.frontends.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", main, "serve", path, "--port", "0", "--backend", "reference"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            announcement = server.stderr.readline()
            assert announcement.startswith("Serving tiny at http://127.0.0.1:")
            body = ENDLESS | {"max_tokens": 200, "stream": True, "stream_options": {"include_usage": True}}
            with httpx2.Client(base_url=announcement.split()[-1], trust_env=False, timeout=30) as http:
                assert http.get("models").status_code == 401
                with http.stream("POST", "completions", json=body, headers={"x-api-key": "sesame"}) as response:
                    server.send_signal(signal.SIGTERM)
                    *_, usage, done = filter(None, response.iter_lines())
            assert (json.loads(usage[6:])["usage"]["completion_tokens"], done) == (200, "data: [DONE]")
            assert (server.wait(30), server.stderr.read()) == (0, "")
        finally:
            server.kill()


def test_ctrl_c_stops_a_running_reply_and_says_so(path):
    command = [sys.executable, "-m", "bosal", "serve", path, "--port", "0", "--backend", "reference"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1] + "/completions"
            with httpx2.stream("POST", url, json=ENDLESS | {"stream": True}, trust_env=False, timeout=30) as response:
                server.send_signal(signal.SIGINT)
                *_, last, _ = filter(None, response.iter_lines())
            assert json.loads(last[6:])["error"]["code"] == "model_closed"
            assert server.wait(30) == 0
        finally:
            server.kill()
