import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

import bosal
from bosal.frontends.batch.answers import answer_lines
from bosal.frontends.batch.job import run_job
from bosal.frontends.cli import main
from bosal.frontends.openai.wire import MOST_BODY_BYTES
from tests.support.models import write_model
from tests.support.serving import CHAT, HI, TEXT, until

BOSAL = [sys.executable, "-c", "import sys; from bosal.frontends.cli import main; sys.exit(main())"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with bosal.load(write_model(tmp_path_factory.mktemp("batch") / "tiny.gguf"), threads=1) as model:
        yield model


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in.jsonl"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.jsonl"


def options(number):
    return {"prompt": f"é {number}", "seed": number, "max_tokens": 6, "ignore_eos": True}


def line(number, url=TEXT, **body):
    fields = {"custom_id": f"row-{number}", "method": "POST", "url": url, "body": options(number) | body}
    return json.dumps(fields, ensure_ascii=False) + "\n"


def fill(source, count, **body):
    source.write_text("".join(line(number, **body) for number in range(count)), encoding="utf-8")


def run(model, source, target, name="tiny", advance=lambda done, total: None):
    return run_job(source, target, name, {}, lambda job, *rest: answer_lines(job, model, *rest), advance)


def records(target):
    return [json.loads(record) for record in target.read_bytes().splitlines()]


def check(model, target, count):
    texts = [(each["custom_id"], each["response"]["body"]["choices"][0]["text"]) for each in records(target)]
    outcomes = model.complete_many(bosal.Request(**options(number)) for number in range(count))
    assert sorted(texts) == sorted((f"row-{number}", completion.text) for number, completion in outcomes)


def test_lines_run_in_full_batches_and_are_drawn_as_needed(model, source, target):
    fill(source, 64)
    before, ahead = model.stats(), []
    run(model, source, target, advance=lambda done, total: ahead.append(model.stats().queued))
    assert model.stats().steps - before.steps < 64 * 6 / 2
    assert max(ahead) <= 16
    check(model, target, 64)


def test_a_bad_line_fails_alone(model, source, target):
    good = line(0, CHAT, prompt=None, messages=HI, n=2, model="a")
    bad = ["{oops\n", "[]\n", line(0), line(1, "/v1/embeddings"), line(2, top_p=7), line(3, prompt="x" * 5000)]
    bad += [line(4, model="b"), line(5, stream=True), '{"body": {}}\n', "x" * (MOST_BODY_BYTES + 9) + "\n"]
    source.write_bytes("".join([good, *bad, line(6)]).encode() + b'"\xff"')
    summary = run(model, source, target, name=None)
    assert (summary.lines, summary.failed) == (13, 11)
    errors = {each["error"]["line"]: each["response"]["status_code"] for each in records(target) if each["error"]}
    assert errors == dict.fromkeys([*range(2, 11), 13], 400) | {11: 413}
    (chat,) = [
        each["response"]["body"] for each in records(target) if each["custom_id"] == "row-0" and not each["error"]
    ]
    assert chat["choices"][0]["message"]["content"] == model.chat(HI, seed=0, max_tokens=6, ignore_eos=True).text
    assert len(chat["choices"]) == 2


def test_a_line_with_nan_fails_under_its_own_id(model, source, target):
    source.write_text(line(0, temperature=float("nan")) + line(1), encoding="utf-8")
    run(model, source, target)
    assert {each["custom_id"]: each["response"]["status_code"] for each in records(target)} == {
        "row-0": 400,
        "row-1": 200,
    }


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n \n\n"])
def test_files_as_people_save_them(model, source, target, ending):
    source.write_bytes(ending.join(line(number).strip() for number in range(3)).encode("utf-8-sig"))
    run(model, source, target)
    check(model, target, 3)


def test_a_job_resumes_from_any_cut(model, source, target):
    fill(source, 4)
    run(model, source, target)
    whole = target.read_bytes()
    first = whole.index(b"\n") + 1
    cuts = [whole[:size] for size in (0, 3, 60, first - 1, first, first + 1, first + 200, len(whole) - 1, len(whole))]
    for cut in [*cuts, whole[:first] + bytes(500)]:
        target.write_bytes(cut)
        assert run(model, source, target).resumed == cut.count(b"\n")
        assert target.read_bytes().startswith(cut[: cut.rfind(b"\n") + 1])
        check(model, target, 4)


def test_an_unrelated_output_is_left_alone(model, source, target):
    fill(source, 2, seed=99)
    run(model, source, target)
    of_other_input = target.read_bytes()
    fill(source, 2)
    target.unlink()
    run(model, source, target, name="other")
    for content in (b"notes", b"notes\n", b"\n", bytes(99), source.read_bytes(), of_other_input, target.read_bytes()):
        target.write_bytes(content)
        with pytest.raises(bosal.InvalidRequest, match="left as it is"):
            run(model, source, target)
        assert target.read_bytes() == content


def test_a_second_job_on_one_output_is_refused(model, source, target):
    fill(source, 2)

    def meanwhile(done, total):
        with pytest.raises(bosal.InvalidRequest, match="Another job"):
            run(model, source, target)

    run(model, source, target, advance=meanwhile)
    check(model, target, 2)


def test_the_command_resumes_after_a_kill(model, source, target, capsys):
    fill(source, 300, model=str(model.path))
    with subprocess.Popen([*BOSAL, "batch", source, target, "--threads", "1"], stderr=subprocess.DEVNULL) as job:
        try:
            until(lambda: target.exists() and target.stat().st_size)
        finally:
            job.kill()
    assert main(["batch", str(source), str(target), "--threads", "1"]) == 0
    assert "from an earlier run" in capsys.readouterr().err
    check(model, target, 300)


@contextmanager
def local_ray(home, monkeypatch):
    """On loopback alone. Without a cluster file in its home, Ray asks cloud metadata services where it runs."""
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    assert ray.util.get_node_ip_address() == "127.0.0.1"
    try:
        context = ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
        yield context.address_info["gcs_address"]
    finally:
        ray.shutdown()


@pytest.mark.external
def test_ray_gives_the_same_results_and_resumes(model, source, target, tmp_path, monkeypatch):
    fill(source, 10)
    run(model, source, target)
    fill(source, 150)
    with local_ray(tmp_path, monkeypatch) as address:
        assert address.startswith("127.0.0.1:")
        command = [*BOSAL, "batch", source, target, "--ray", address, "--threads", "1", "--model"]
        missing = subprocess.run([*command, tmp_path / "tiny.gguf"], capture_output=True, text=True, timeout=200)
        assert missing.returncode == 1 and "does not exist" in missing.stderr, missing.stderr
        job = subprocess.run([*command, model.path], capture_output=True, text=True, timeout=200)
    assert "150 results (10 from an earlier run)" in job.stderr, job.stderr
    check(model, target, 150)


def test_a_job_whose_model_is_missing_leaves_no_output(source, target, tmp_path):
    fill(source, 2, model=str(tmp_path / "missing.gguf"))
    assert main(["batch", str(source), str(target)]) != 0
    assert not target.exists()


@pytest.mark.external
@pytest.mark.parametrize("address", ["local", "auto"])
def test_no_address_starts_a_cluster(address, monkeypatch):
    from bosal.frontends.batch import cluster

    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(bosal.InvalidRequest, match="starts none"):
        cluster.on_ray(address, None)


def test_a_full_disk_keeps_the_results_so_far(model, source, target):
    resource = pytest.importorskip("resource")
    fill(source, 20)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_disk(done, total):
        if done == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (target.stat().st_size + 99, before[1]))

    try:
        with pytest.raises(bosal.BosalError, match="has room"):
            run(model, source, target, advance=fill_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert run(model, source, target).resumed == 5
    check(model, target, 20)
