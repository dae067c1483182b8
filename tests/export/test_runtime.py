"""What bosal.h promises, above all when things go wrong."""

import ctypes
import math
import os
import random
import re
import time

import psutil
import pytest

import bosal
from bosal.export.formats import STAMP
from bosal.export.header import HEADER, STATUS
from tests.support.exported import CALLBACK, SIGNATURES, Library
from tests.support.models import IM_END, write_model

pytestmark = pytest.mark.external


@pytest.fixture
def new_chat(library, loaded):
    chats = []

    def new_chat(**options):
        chats.append(library.chat(loaded, **{"threads": 1, "max_tokens": 12} | options))
        return chats[-1]

    yield new_chat
    for chat in chats:
        library.chat_free(chat)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """The same shapes with other weights."""
    folder = tmp_path_factory.mktemp("other")
    bosal.export_model(write_model(folder / "other.gguf", "gemma2", "Q8_0", seed=1, context=1024), folder)
    return Library(folder)


def flipped(data, index):
    return data[:index] + bytes([data[index] ^ 0x10]) + data[index + 1 :]


def test_every_declared_function_is_driven():
    assert set(re.findall(r"bosal_(\w+)\(.*\);", HEADER.read_text())) == set(SIGNATURES)


def test_wrong_weights_are_refused(library, other, tmp_path):
    whole = library.weights.read_bytes()
    for data, cause in [
        (b"", "only 0 bytes"),
        (whole[:30], "only 30 bytes"),
        (whole[:-1], f"{len(whole) - 1} bytes, and should have {len(whole)}"),
        (whole + b"\0", "should have"),
        (b"GGUF" + whole[4:], "not a weights file"),
        (flipped(whole, 8), "format 17"),
        (other.weights.read_bytes(), "another export"),
        *((flipped(whole, index), "damaged") for index in range(STAMP.itemsize, 20_000, 997)),
    ]:
        (tmp_path / "wrong.bin").write_bytes(data)
        assert library.load(bytes(tmp_path / "wrong.bin")) is None
        assert library.failure()[0] == "invalid_weights" and cause in library.failure()[1]
    for path, cause in [(tmp_path / "无.bin", "无.bin: No such file"), (tmp_path, "Is a directory")]:
        assert library.load(bytes(path)) is None
        assert library.failure()[0] == "system_error" and cause in library.failure()[1]
    assert library.load(b"long/" * 5000) is None and library.failure()[1].endswith("address space.")


def test_weights_load_from_memory_and_outlive_their_handle(library, new_chat):
    data = library.weights.read_bytes()
    model = library.load_memory(data, len(data))
    chat = library.chat(model, max_tokens=12)
    library.free(model)
    assert library.turn(chat, "Hi") == library.turn(new_chat(), "Hi")
    library.chat_free(chat)


def test_null_arguments_are_errors(library, new_chat):
    chat, invalid = new_chat(), STATUS["invalid_argument"]
    for name, arguments, result in [
        ("load", [None], None),
        ("load_memory", [None, 100], None),
        ("chat_new", [None, None], None),
        ("ask", [None, b"Hi"], None),
        ("ask", [chat, None], None),
        ("stream", [None, b"Hi", CALLBACK(), None], invalid),
        ("begin", [chat, None, 5], invalid),
        ("next", [None, None], None),
        ("cancel", [None], invalid),
        ("save", [chat, None], invalid),
        ("restore", [chat, None], invalid),
        ("save_memory", [None, None, 0], 0),
        ("restore_memory", [chat, None, 100], invalid),
    ]:
        library.restore(chat, b"")  # another failure
        assert getattr(library, name)(*arguments) == result
        assert library.failure()[0] == "invalid_argument" and "NULL" in library.failure()[1]
    library.free(None)
    library.chat_free(None)
    assert library.finish_reason(None) == library.prompt_tokens(None) == 0
    assert not library.reply_tokens(None, None)


def test_the_first_failure_is_reported_by_the_calls_that_get_its_null(library, loaded):
    assert library.ask(library.chat_new(library.load(b"missing.bin"), None), b"Hi") is None
    assert library.failure()[0] == "system_error" and "missing.bin: No such file" in library.failure()[1]
    assert library.begin(library.chat(loaded, top_p=2), b"Hi", 2) == STATUS["invalid_argument"]
    assert "option top_p" in library.failure()[1]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", math.nan),
        ("top_p", 1.5),
        ("top_k", -1),
        ("repeat_penalty", 1e-9),
        ("presence_penalty", math.inf),
        ("max_tokens", -1),
        ("context", 1025),
        ("threads", 5000),
    ],
)
def test_options_are_checked(name, value, library, new_chat):
    assert new_chat(**{name: value}) is None
    assert library.failure()[0] == "invalid_argument" and f"option {name} " in library.failure()[1]


def test_refused_turns_leave_the_conversation_as_it_was(library, new_chat):
    troubled, calm = new_chat(context=400), new_chat()
    assert library.turn(troubled, "Hi") == library.turn(calm, "Hi")
    for text in (b"\xff", b"caf\xe9", b"\xed\xa0\x80", b"\xf0\x9f\xa6"):
        assert library.ask(troubled, text) is None
        assert library.failure()[0] == "invalid_argument" and "UTF-8" in library.failure()[1]
    assert library.ask(troubled, b"x" * 600) is None
    assert library.failure()[0] == "context_full" and re.search(r"6\d\d tokens.* 400", library.failure()[1])
    assert library.begin(troubled, b"x", 2**64 - 1) == STATUS["context_full"]
    assert library.reply(troubled, "") == ("", [], 0, "error")

    assert library.begin(troubled, b"y" * 300, 300) == 0
    assert library.next(troubled, None) and library.cancel(troubled) == 0  # before the first token
    assert library.reply(troubled, "")[1::2] == ([], "cancelled")
    assert library.turn(troubled, "More") == library.turn(calm, "More")


def test_reply_ends_at_the_context(library, new_chat):
    chat = new_chat(context=65, max_tokens=0)
    reply = library.turn(chat, "Hi")
    assert (reply.finish, reply.prompt_tokens + len(reply.tokens)) == ("context", 65)
    assert library.ask(chat, b"More") is None and library.failure()[0] == "context_full"


def test_reply_ends_at_the_end_of_the_turn_or_the_limit(library, new_chat):
    assert library.turn(new_chat(), "Hi").finish == "max_tokens"
    reply = library.turn(new_chat(temperature=1000, max_tokens=0, seed=3), "Hi")
    assert reply.finish == "stop" and reply.tokens[-1] in (IM_END, 256) and "<|" not in reply.text


def test_stopped_reply_is_kept_as_far_as_it_got(tiny, library, new_chat):
    chat = new_chat()
    stopped = library.turn(chat, "Hi", pieces=2)
    assert stopped.finish == "cancelled" and len(stopped.tokens) < 12
    said = [("user", "Hi"), ("assistant", stopped.text), ("user", "More")]
    with bosal.load(tiny, threads=1) as model:
        expected = model.chat([{"role": role, "content": text} for role, text in said], temperature=0, max_tokens=12)
    assert library.turn(chat, "More").tokens == expected.tokens


def test_asking_streaming_and_stepping_agree(library, new_chat):
    options = {"temperature": 5, "max_tokens": 100}
    expected, chat, size, pieces = library.turn(new_chat(**options), "Hi"), new_chat(**options), ctypes.c_size_t(), []
    assert library.begin(chat, b"Hi there", 2) == 0
    while piece := library.next(chat, size):
        pieces.append(ctypes.string_at(piece, size.value).decode())
    assert library.reply(chat, "".join(pieces)) == expected
    assert ctypes.string_at(library.ask(new_chat(**options), b"Hi")).decode() == expected.text.replace("\0", "")


def test_chat_serves_one_call_at_a_time(library, new_chat):
    chat, statuses = new_chat(), set()
    callback = CALLBACK(lambda *_: statuses.add(library.begin(chat, b"Hi", 2)) or 0)
    assert library.stream(chat, b"Hi", callback, None) == 0
    assert statuses == {STATUS["busy"]} and library.turn(chat, "More").tokens


def test_restored_context_goes_on_as_the_saved_one(library, new_chat, tmp_path):
    original, from_file, from_memory, empty = (new_chat() for _ in range(4))
    library.turn(original, "the rain in the west " * 10)
    library.turn(from_file, "Something else, and longer. " * 20)
    assert library.save(original, bytes(tmp_path / "é.chat")) == 0
    saved = library.saved(original)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved]
    assert library.restore(from_file, bytes(tmp_path / "é.chat")) == 0
    assert library.restore_memory(from_memory, saved, len(saved)) == 0
    replies = [library.turn(chat, "More " * 30) for chat in (original, from_file, from_memory)]
    assert replies[0] == replies[1] == replies[2]
    assert library.saved(from_file) == library.saved(from_memory)  # nothing is left of the replaced conversation

    blank = library.saved(empty)
    assert library.restore_memory(original, blank, len(blank)) == 0
    assert library.turn(original, "Hi") == library.turn(empty, "Hi")


def test_wrong_contexts_are_refused_and_change_nothing(library, other, new_chat):
    chat, rng = new_chat(), random.Random(0)
    library.turn(chat, "the rain in the west " * 10)
    saved = library.saved(chat)
    stranger = other.chat(other.load(bytes(other.weights)), threads=1)
    wrong = [other.saved(stranger), library.weights.read_bytes(), saved + b"\0", *(saved[:n] for n in (0, 60, -1))]
    wrong += [flipped(saved, index) for index in [*range(120), *rng.sample(range(len(saved)), 60)]]
    for data in wrong:
        assert library.restore_memory(chat, data, len(data)) == STATUS["invalid_context"]
    assert library.saved(chat) == saved
    assert library.restore_memory(new_chat(context=64), saved, len(saved)) == STATUS["context_full"]


def test_failed_save_leaves_no_file(library, new_chat, tmp_path):
    (tmp_path / "folder").mkdir()
    for name in ("folder", "missing/talk.chat"):
        assert library.save(new_chat(), bytes(tmp_path / name)) == STATUS["system_error"]
        assert name in library.failure()[1]
    assert [path.name for path in tmp_path.rglob("*")] == ["folder"]


def test_saving_keeps_a_link_and_spares_a_special_file(library, new_chat, tmp_path):
    chat, (link, real, pipe) = new_chat(), (tmp_path / name for name in ("link", "real", "pipe"))
    real.write_text("old")
    link.symlink_to("real")
    assert library.save(chat, bytes(link)) == 0
    assert link.is_symlink() and real.read_bytes() == library.saved(chat)
    os.mkfifo(pipe)
    assert library.save(chat, bytes(pipe)) == STATUS["system_error"]
    assert pipe.is_fifo() and "not a regular file" in library.failure()[1]


def test_idle_threads_sleep_and_freeing_returns_everything(library):
    def use(model):
        chat = library.chat(model, threads=3, max_tokens=3)
        library.turn(chat, "Hi " * 100)
        library.free(model)
        return chat

    process = psutil.Process()
    before = {thread.id for thread in process.threads()}
    chat = use(library.load(bytes(library.weights)))
    workers = [psutil.Process(thread.id) for thread in process.threads() if thread.id not in before]
    assert len(workers) == 2
    deadline = time.monotonic() + 60
    while any(worker.status() != psutil.STATUS_SLEEPING for worker in workers):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    library.chat_free(chat)

    size = process.memory_info().vms
    for _ in range(20):
        library.chat_free(use(library.load(bytes(library.weights))))
    assert process.memory_info().vms - size < 16 << 20


def test_long_context_takes_memory_only_as_it_fills(tmp_path):
    bosal.export_model(write_model(tmp_path / "long.gguf", type="Q8_0", context=2**20), tmp_path)
    library, before = Library(tmp_path), psutil.Process().memory_info().rss
    chat = library.chat(library.load(bytes(library.weights)), threads=1, max_tokens=3)
    assert len(library.turn(chat, "Hi").tokens) == 3
    assert psutil.Process().memory_info().rss - before < 32 << 20
