import subprocess
import sys

import jsonschema
import pytest

from bosal.frontends.http.pool import OneModel
from tests.support.models import write_model
from tests.support.serving import CHAT, HI, TEXT, serving

# The other checks expect a request to be accepted exactly when it fits the description, which no schema can say.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("served") / "tiny.gguf", context=128)


@pytest.fixture(scope="module")
def http(model):
    with serving(OneModel("tiny", model)) as http:
        yield http


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (CHAT, {"messages": HI, "logprobs": True, "top_logprobs": 1, "max_tokens": 2, "stop": "x"}),
        (TEXT, {"prompt": [[1, 2]], "echo": True, "logprobs": 1, "max_tokens": 2}),
        ("/tokenize", {"content": "é", "with_pieces": True}),
        ("/detokenize", {"tokens": [97]}),
    ],
)
def test_a_request_and_its_reply_fit_the_description(http, url, body):
    operation, reply = http.get("/openapi.json").json()["paths"][url]["post"], http.post(url, json=body)
    assert reply.status_code == 200
    for value, described in ((body, operation["requestBody"]), (reply.json(), operation["responses"]["200"])):
        jsonschema.validate(value, described["content"]["application/json"]["schema"])


@pytest.mark.external
def test_generated_requests_get_described_replies(http, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(http.base_url.join("/openapi.json"))]
    command += ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "40", "--seed", "1"]
    done = subprocess.run([*command, "--suppress-health-check", "all"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
