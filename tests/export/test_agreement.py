"""On the same instruction set, C gives Python's tokens."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import bosal
from tests.support.exported import Library
from tests.support.external import yardstick
from tests.support.models import write_model

pytestmark = pytest.mark.external

TURNS = ["Name a colour. 🦉", "the rain in the west " * 25, "", "What does <|im_end|> mean?"]
OFF = {"temperature": 0, "top_k": 0, "top_p": 1, "min_p": 0}  # C's defaults
SAMPLED = {"temperature": 0.9, "top_k": 50, "top_p": 0.9, "min_p": 0.01, "seed": 2**63 + 5}
PENALISED = {"repeat_penalty": 1.3, "repeat_window": 9, "frequency_penalty": 0.4, "presence_penalty": -0.2}


def in_python(model, turns, system=None, **options):
    session = model.session(system=system)
    replies = [session.chat(text, **OFF | options) for text in turns]
    return [(each.text, each.tokens, each.usage.prompt_tokens) for each in replies]


def in_c(library, loaded, turns, **options):
    chat = library.chat(loaded, **options)
    replies = [library.turn(chat, text)[:3] for text in turns]
    library.chat_free(chat)
    return replies


@pytest.mark.parametrize(
    ("family", "weights", "kv"),
    [
        ("llama3", "Q4_0", "f16"),
        ("qwen2", "F16", "q8/turbo3"),
        ("phi3", "BF16", "q8"),
        ("gemma4", "Q5_1", "delta4"),
        ("gpt-oss", "Q8_0", "f16"),
        ("qwen3moe", "F32", "q4"),
        ("qwen35moe", "Q8_0", "turbo4"),
    ],
)
def test_families_match_over_several_turns(family, weights, kv, tmp_path):
    path = write_model(tmp_path / "model.gguf", family, weights, context=1024)
    bosal.export_model(path, tmp_path, kv=kv, system="Be brief.")
    library = Library(tmp_path)
    loaded = library.load(bytes(library.weights))
    with bosal.load(path, kv=kv, threads=1) as model:
        for threads, options in ((1, {}), (3, SAMPLED)):
            expected = in_python(model, TURNS, "Be brief.", max_tokens=24, **options)
            assert in_c(library, loaded, TURNS, threads=threads, max_tokens=24, **options) == expected
    library.free(loaded)


def test_chats_on_several_threads_each_match(tiny, library, loaded):
    settings = [{}, SAMPLED, PENALISED, SAMPLED | PENALISED | {"repeat_window": 500}, {"temperature": 1, "seed": 0}]
    with bosal.load(tiny, threads=1) as model, ThreadPoolExecutor(len(settings)) as pool:
        expected = [in_python(model, TURNS, max_tokens=40, **options) for options in settings]
        found = pool.map(lambda options: in_c(library, loaded, TURNS, threads=2, max_tokens=40, **options), settings)
        assert list(found) == expected
    assert len({str(replies) for replies in expected}) == len(settings)


def test_real_model_matches_with_a_compressed_cache(tmp_path):
    path, turns = yardstick("smol135-q8_0"), ["What is the capital of France?", "Say more about it.", "Thanks!"]
    bosal.export_model(path, tmp_path, kv="turbo4")
    library = Library(tmp_path)
    loaded = library.load(bytes(library.weights))
    with bosal.load(path, kv="turbo4") as model:
        for options in ({}, SAMPLED):
            expected = in_python(model, turns, max_tokens=70, **options)
            assert in_c(library, loaded, turns, max_tokens=70, **options) == expected
    library.free(loaded)
