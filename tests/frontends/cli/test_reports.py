import json
import math
from importlib.metadata import version

import gguf
import pytest

import bosal
from bosal.frontends.cli import COMMANDS
from tests.files.samples import write_checkpoint
from tests.support.hub import serve_hub
from tests.support.models import write_model

TEXT = "The quick brown fox jumps over the lazy dog, 模型.\n" * 3


def test_version_and_unknown_commands(command):
    assert command("--version").out == f"bosal {version('bosal')}\n"
    assert command().status == 2
    assert "Did you mean run?" in command("rnu").err


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(command, name):
    result = command(name, "--help")
    assert (result.status, result.out.split()[:3]) == (0, ["usage:", "bosal", name])


def test_info_describes_the_file(command, path):
    assert json.loads(command("info", path, "--json").out) == bosal.info(path)
    assert "F32 100.0%" in command("info", path).out
    assert "does not exist" in command("info", "missing.gguf").err


def test_tokens_go_there_and_back(command, path, model):
    ids = command("tokens", path, stdin=TEXT.encode()).out
    assert list(map(int, ids.split())) == model.tokenize(TEXT)
    assert json.loads(command("tokens", path, "--decode", "--json", *ids.split()).out) == {"text": TEXT}
    assert command("tokens", path, "--decode", model.tokenize("Hi")).out == "Hi\n"
    assert command("tokens", path, "<|im_end|>", "--special").out == f"{model.tokenizer.control_tokens['<|im_end|>']}\n"
    assert json.loads(command("tokens", path, "--search", "im_", "--json").out)["tokens"] == model.search_tokens("im_")
    assert "out of range" in command("tokens", path, "--decode", 10**9).err
    assert "not a token id" in command("tokens", path, "--decode", "1.5").err


def test_perplexity_against_another_model_or_scheme(command, path, model, tmp_path):
    (text := tmp_path / "text.txt").write_text(TEXT, "utf-8-sig", newline="\r\n")
    other = write_model(tmp_path / "other.gguf", context=512, seed=1)
    result = command("perplexity", path, text, "--against", other, "--window", 32, "--json")
    with bosal.load(other) as against:
        assert json.loads(result.out) == model.perplexity(TEXT, window=32, against=against).as_dict()
    assert "Predicting tokens" in result.err
    same = json.loads(command("perplexity", path, "--against", "f16", "--json", stdin=TEXT.encode()).out)
    assert (same["kl_divergence"], same["top_agreement"]) == (0, 1)


def test_bench_runs_every_token_that_it_counts(command, path, monkeypatch):
    loaded, load = [], bosal.load
    monkeypatch.setattr(bosal, "load", lambda *words, **options: loaded.append(load(*words, **options)) or loaded[0])
    result = json.loads(command("bench", path, "--prompt-tokens", 64, "--decode-tokens", 5, "--json").out)
    assert [row["sequences"] for row in result["results"]] == [1, 8]
    alone, limits = result["results"][0], result["limits"]
    products = sum(math.prod(each.shape) for each in gguf.GGUFReader(path).tensors if len(each.shape) == 2)
    products -= loaded[0].info()["vocabulary"] * loaded[0].info()["width"]  # the embedding is only looked up
    rate = alone["decode_share_of_multiply_rate"] * limits["multiplies_per_second"]
    assert rate == pytest.approx(products * alone["decode_tokens_per_second"])
    stats = loaded[0].stats()
    assert (stats.cached_tokens, stats.prompt_tokens, stats.completion_tokens) == (0, 4 + 9 * 68, 1 + 9 * 7)
    assert "--max-sequences" in command("bench", path, "--sequences", 9).err


def test_pull_list_and_rm(command, path, tmp_path, monkeypatch):
    monkeypatch.setenv("BOSAL_HOME", str(tmp_path))
    with serve_hub() as hub:
        hub.repositories["owner/tiny"] = {"tiny-Q8_0.gguf": path.read_bytes()}
        stored = command("pull", "owner/tiny").out.strip()
    listed = {"name": "owner/tiny:Q8_0", "file_bytes": path.stat().st_size, "path": stored}
    assert json.loads(command("list", "--json").out) == [listed]
    assert command("rm", command("list").out.split()[0]).status == 0
    assert command("list").out == ""
    assert command("rm", path).status == 1
    assert path.exists()


def test_convert_replaces_no_file_unasked(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_checkpoint(tmp_path / "tiny")
    assert command("convert", "tiny", "--type", "f16").out == "tiny-F16.gguf\n"
    assert "F16" in bosal.info("tiny-F16.gguf")["weight_types"]
    assert "--force" in command("convert", "tiny", "--type", "f16").err
    assert command("convert", "tiny", "--type", "f16", "--force").status == 0
