import math
import shutil
import subprocess
import sys

import numpy as np
import pytest

import bosal
from bosal.frontends.desktop import app as app_module
from bosal.frontends.desktop.browsing import Browser
from bosal.frontends.desktop.conversation import Document
from bosal.frontends.desktop.settings import DIALS, Settings
from bosal.request import Options
from tests.support.hub import serve_hub
from tests.support.models import CHATML, write_model
from tests.support.serving import held, saying, until


def exchange(app, question, answer):
    with saying(app.models.model, answer):
        app.say(question)


def test_without_the_extra_one_line_says_how_to_get_it():
    code = "import sys; sys.modules['imgui_bundle'] = None; from bosal.frontends.cli import main; sys.exit(main())"
    ended = subprocess.run([sys.executable, "-c", code, "desktop"], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (1, 1)
    assert 'pip install ".[desktop]"' in ended.stderr


def test_a_reply_is_the_apis_with_the_same_controls(app):
    settings = app.settings
    settings.system, settings.seed, settings.dials = "Be brief.", " 7 ", {"temperature": 1.3, "top_k": 9}
    settings.structure, settings.structures = "regex", {"regex": "[a-z]{30}"}
    settings.ban, settings.logit_bias = "he\r\n\r\nin", "q = 3"
    app.say("你好, café")
    expected = app.models.model.chat(
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "你好, café"}],
        **{"seed": 7, "temperature": 1.3, "top_k": 9, "regex": "[a-z]{30}", "ban": ["he", "in"]},
        **{"logit_bias": {"q": 3}, "logprobs": 5},
    )
    assert (app.error, app.texts, app.draft.text) == ("", ["你好, café", expected.text], "")
    assert app.conversation.used_tokens == expected.usage.prompt_tokens + expected.usage.completion_tokens
    turn, first = app.conversation.turns[-1], expected.logprobs[0]
    alternatives = turn.alternatives(turn.tokens[0].logprob)
    assert [share for _, share, _ in alternatives[:5]] == [math.exp(other.logprob) for other in first.top]
    assert [text for text, _, chosen in alternatives if chosen] == [turn.tokens[0].text]


def test_untouched_controls_are_the_defaults_of_options():
    assert Options(**Settings().options()) == Options(logprobs=5)
    assert [dial.legal(-5) for dial in DIALS] == [0, 0, 0, 0, 0.01]
    assert [dial.legal(5000.4) for dial in DIALS] == [1000, 5000, 1, 1, 100]


@pytest.mark.parametrize(
    ("controls", "text", "named"),
    [
        ({"seed": "seven"}, "Hi", "seed"),
        ({"logit_bias": "ocean"}, "Hi", "TEXT = NUMBER"),
        ({"structure": "json_schema", "structures": {"json_schema": "{"}}, "Hi", "not valid JSON"),
        ({"structure": "json_schema", "structures": {"json_schema": "null"}}, "Hi", "JSON object"),
        ({"structure": "grammar"}, "Hi", "empty"),
        ({"structure": "grammar", "structures": {"grammar": "root ::= missing"}}, "Hi", "missing"),
        ({}, "x" * 600, "512"),
    ],
)
def test_an_error_is_shown_and_loses_no_text(app, folder, controls, text, named):
    vars(app.settings).update(controls)
    app.say(text)
    assert named in app.error
    assert (app.draft.text, app.texts, app.library.listed, list(folder.glob("*.bosal"))) == (text, [], [], [])


def test_a_model_that_fails_to_load_leaves_the_old_one(start, path, tmp_path):
    app = start()
    app.say("Hi")
    assert ("No model" in app.error, app.draft.text) == (True, "Hi")
    for name in (path, tmp_path / "absent.gguf"):
        app.models.load(str(name))
        app.settle()
    assert ("absent.gguf does not exist" in app.error, app.models.model.path) == (True, path)
    assert app.models.facts["Layers"] == str(bosal.info(path)["layers"])


def test_choosing_a_kv_scheme_loads_the_model_with_it(app):
    app.models.use_scheme("q8")
    app.settle()
    assert (app.error, app.models.model.info()["kv"], app.settings.kv) == ("", "q8", "q8")


def test_a_pulled_model_is_loaded_and_listed(start, path, tmp_path, monkeypatch):
    monkeypatch.setenv("BOSAL_HOME", str(tmp_path))
    app = start()
    with serve_hub() as hub:
        hub.repositories["some/tiny"] = {"tiny-F32.gguf": path.read_bytes()}
        hub.bytes_left = 300_000
        app.models.load("some/tiny")
        app.inbox._calls.get()()  # only the first stage, which stays while the download breaks off
        megabytes = round(path.stat().st_size / 1e6)
        assert app.models.stage == f"Downloading some/tiny ({megabytes} MB)"
        until(lambda: app.models.downloaded() > 0.29 / megabytes)
        assert app.models.downloaded() <= 0.3 / megabytes
        app.until(lambda: app.error)
        hub.bytes_left = None
        app.models.load("some/tiny")
        app.settle()
    assert [stored.path for stored in app.models.stored] == [app.models.model.path]


def test_stop_in_prefill_gives_the_message_back(app):
    exchange(app, "One", "1")
    with held(app.models.model) as permits:
        app.draft.text = "long " * 70
        app.send()
        app.until(lambda: app.models.model.stats().running)
        app.draft.text = "typed since"
        app.stop()
        permits.release(1000)
        app.settle()
    assert (app.texts, app.draft.text) == (["One", "1"], "long " * 69 + "long\n\ntyped since")
    assert len(bosal.read_session(app.library.path(app.conversation)).messages) == 2


def test_a_kill_keeps_the_reply_so_far_and_stop_keeps_it_too(app, start, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(app_module, "SAVE_SECONDS", 0.05)
    app.settings.structure, app.settings.structures = "regex", {"regex": "[a-z]{300}"}
    with held(app.models.model) as permits:
        app.draft.text = "Go on"
        app.send()
        permits.release(8)
        file = app.library.path(app.conversation)
        app.until(lambda: file.exists() and bosal.read_session(file).messages[-1]["content"])
        app.stop()
        copy = tmp_path / "killed"
        copy.mkdir()
        shutil.copy(file, copy)
        permits.release(1000)
        app.settle()
    (found,) = start(folder=copy).library.listed
    assert app.texts[1].startswith(found.turns[1].text)
    assert (found.turns[1].note, app.conversation.turns[1].note.split()[0]) == ("Interrupted", "Stopped")


def test_regenerate_and_edit_replace_what_follows(app):
    exchange(app, "One", "1")
    exchange(app, "Two", "2")
    with saying(app.models.model, "II"):
        app.regenerate()
        app.settle()
    assert app.texts == ["One", "1", "Two", "II"]
    app.draft.text = "unsent"
    app.edit(0)
    assert app.draft.text == "One"
    app.say("x" * 600)
    assert (app.texts, app.draft.text) == (["One", "1", "Two", "II"], "x" * 600)
    exchange(app, "Uno", "I")
    assert (app.texts, app.draft.text) == (["Uno", "I"], "unsent")


def test_conversations_come_back_and_are_searched_renamed_exported_and_deleted(app, start, folder, tmp_path):
    (tmp_path / "notes é.txt").write_bytes("\ufeffa\r\n中\r\n".encode())
    app.attach(tmp_path / "notes é.txt")
    app.settle()
    exchange(app, "About Straße", "A **street**")
    app.library.rename(app.conversation, " Roads\n")
    app.new()
    exchange(app, "Second", "2")
    app.draft.text, app.settings.theme = "unsent", "light"
    app.close()
    (folder / "broken.bosal").write_text("?")

    app = start()
    assert "broken.bosal" in app.error
    assert (app.texts, app.draft.text, app.settings.theme) == (["Second", "2"], "unsent", "light")
    assert app.models.model is not None
    assert [found.title for found in app.library.listed] == ["Second", "Roads"]
    app.library.search("STREET strasse")
    (roads,) = app.library.listed
    assert roads.turns[0].documents == [Document("notes é.txt", "a\n中")]
    app.library.export(roads, tmp_path / roads.file_name)
    app.delete(roads)
    app.settle()
    assert (tmp_path / "Roads.md").read_text(encoding="utf-8") == (
        '# Roads\n\n## User\n\n<document name="notes é.txt">\na\n中\n</document>\n\nAbout Straße\n\n'
        "## Assistant\n\nA **street**\n"
    )
    assert {file.stem for file in folder.glob("*.bosal")} == {"broken", app.conversation.id}


def test_a_long_conversation_resumes_from_its_saved_cache(app, start, monkeypatch):
    monkeypatch.setattr(app_module, "CACHE_FROM_TOKENS", 100)
    exchange(app, "x" * 200, "1")
    app.close()
    app = start()
    exchange(app, "More", "2")
    assert app.models.model.stats().cached_tokens > 200


def test_a_conversation_outgrows_the_context_and_says_so(app):
    for number in range(4):
        exchange(app, str(number) * 150, "ok")
    assert (app.error, len(app.texts)) == ("", 8)
    assert "no longer fit" in app.conversation.turns[-1].note


def test_reasoning_is_kept_apart(start, tmp_path):
    template = CHATML + "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"
    app = start(write_model(tmp_path / "thinker.gguf", template=template))
    exchange(app, "Hi", "hmm</think>7")
    app.close()
    turn = start().conversation.turns[-1]
    assert (turn.reasoning, turn.text, turn.unfolded) == ("hmm", "7", False)


@pytest.mark.parametrize("content", [b"", b"a\0b", np.arange(256, dtype=np.uint8).tobytes()])
def test_a_file_without_text_is_not_attached(start, tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    app = start()
    app.drop(tmp_path / "file")
    app.settle()
    assert ("UTF-8" in app.error, app.draft.documents) == (True, [])


def test_unreadable_settings_are_set_aside_and_a_second_window_is_refused(start, folder):
    folder.mkdir()
    (folder / "settings.json").write_text('{"version": 2}')
    assert "settings.unreadable" in start().error
    assert (folder / "settings.unreadable").read_text() == '{"version": 2}'
    with pytest.raises(bosal.BosalError, match="already open"):
        start()


def test_the_file_chooser_asks_before_it_replaces_a_file(tmp_path):
    for name in ("b.md", "a.txt"):
        (tmp_path / name).touch()
    (tmp_path / "z").mkdir()
    chosen = []
    browser = Browser("Export", chosen.append, ".md", "b.md")
    browser.choose(str(tmp_path))
    assert browser.entries == [("..", True), ("z", True), ("b.md", False)]
    browser.choose("b.md")
    assert (chosen, "exists" in browser.problem) == ([], True)
    browser.choose("b.md")
    assert chosen == [tmp_path / "b.md"]
