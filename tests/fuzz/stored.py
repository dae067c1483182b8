"""Damaged model files, sessions and n-gram tables, each taken as far as a reply.

The input is a list of edits to a sound file. Checksums are made right again, so that what lies behind them is reached.
"""

import hashlib
import json
import re
import struct
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import bosal
import bosal.api.loading
import bosal.api.session
from bosal.files.gguf import open_gguf
from bosal.sampling.drafting import corpus, storage
from tests.support.models import write_model
from tests.support.variants import VARIANTS

EDIT = struct.Struct("<HBB")  # a place, a distance from it, and what to write there
INTEGERS = [*range(14), 16, 24, 30, 31, 32, 33, 64, 96, 128, 255, 256, 4096, 2**20, 2**24, 2**31 - 1, 2**31, 2**32 - 1]
FLOATS = [-1.0, 1e-38, 1e-14, 0.5, 1.0, 1.0001, 1e14, 3e38, np.inf, np.nan]
WORDS = [
    *(struct.pack("<I", value) for value in INTEGERS),
    *(struct.pack("<f", value) for value in FLOATS),
    *(struct.pack("<Q", value) for value in (2**32, 2**63 - 1, 2**63, 2**64 - 8)),
    *(bytes([byte]) for byte in b"\0\1 a1\xff"),
]
VALUES = [None, True, -1, 0, 1, 63, 64, 65, 2**31, 2**70, 0.5, np.nan, "", "tool", "\ud800", [], [[]], [{}], {}]
VALUES += [{"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "ping", "arguments": {}}}]}]
VALUES += [{"role": "tool"}, [{"function": {"name": 1}}], {"n": 2}, json.loads("[" * 150 + "]" * 150)]
REPLY = {"max_tokens": 3, "temperature": 0}
FOLDER = tempfile.TemporaryDirectory()


def model_file(data, variants=tuple(VARIANTS)):
    sound = _model(variants[sum(data[:1]) % len(variants)]).read_bytes()
    name_ends = [name.end() for name in re.finditer(rb"\0{7}[a-z][\w-]+\.[a-z_.\d]+[a-z]", sound[:20_000])]
    path = _write("damaged.gguf", _edited(sound, data[1:], [4, *name_ends]))
    with suppress(bosal.BosalError):
        bosal.info(path)
        with bosal.load(path, threads=1, cache_bytes=2**24) as model:
            _reply(model.chat, "Hi, 模型")


def session_file(data):
    model, record, cached = _session()
    record, half = json.loads(record), len(data) // 2
    for place, _, value in _edits(data[:half]):
        places = list(_members(record))
        parent, key = places[place % len(places)]
        parent[key] = json.loads(json.dumps(VALUES[value % len(VALUES)]))
    cached = _edited(cached, data[half:-4], range(0, len(cached), 256))
    if isinstance(record["cache"], dict):
        record["cache"]["sha256"] = hashlib.sha256(cached).hexdigest()
    text = json.dumps(record).encode()
    header = struct.pack("<8sIQQ32s", b"BOSALSES", 1, 60 + len(cached), len(text), hashlib.sha256(text).digest())
    path = _write("damaged.bosal", _edited(header, data[-4:] if len(data) % 8 == 7 else b"", [0]) + cached + text)
    with suppress(bosal.BosalError):
        bosal.update_session(path, metadata={"title": "Owls"})
        session = model.session(path)
        session.save(path)
        _reply(session.chat, "Why?")


def ngram_file(data):
    identity, table, lookup_cache = _ngrams()
    edited = _edited(table, data, range(0, len(table), 8))
    header = edited[:56] + struct.pack("<I", np.frombuffer(edited, "<u4")[16:].sum(dtype=np.uint32))
    path = _write("damaged.ngrams", header + struct.pack("<I", zlib.crc32(header)) + edited[64:])
    with suppress(bosal.BosalError), bosal.load(_model("llama"), threads=1, ngrams=path) as model:
        _reply(model.generate, [1, 2, 3, 1, 2])
    for source in path, _write("lookup.bin", _edited(lookup_cache, data, range(0, len(lookup_cache), 4))):
        with suppress(bosal.BosalError):
            corpus.merge([storage.read_entries(source, identity)])


def _reply(request, prompt):
    try:
        request(prompt, **REPLY)
    except bosal.BosalError as error:  # the engine reports even an unexpected exception as one
        assert "fault in Bosal" not in str(error), error


def _edits(data):
    return EDIT.iter_unpack(data[: len(data) - len(data) % EDIT.size])


def _edited(sound, data, places):
    edited = bytearray(sound)
    for place, distance, word in _edits(data):
        start, word = places[place % len(places)] + distance % 16 * 4 + distance // 240, WORDS[word % len(WORDS)]
        edited[start : start + len(word)] = word
    return bytes(edited[: len(sound)])


def _members(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _members(value[key])


def _write(name, data):
    path = Path(FOLDER.name, name)
    path.unlink(missing_ok=True)  # it may still be mapped
    path.write_bytes(data)
    return path


@cache
def _model(variant):
    return write_model(Path(FOLDER.name, f"{variant}.gguf"), variant, context=512)


@cache
def _session():
    model, path = bosal.load(_model("llama"), threads=1), Path(FOLDER.name, "sound.bosal")
    session = model.session(system="Be brief.")
    session.chat("Hello there.", **REPLY)
    session.save(path)
    data = path.read_bytes()
    offset = int.from_bytes(data[12:20], "little")
    return model, data[offset:], data[60:offset]


@cache
def _ngrams():
    identity, path = storage.Identity.of(open_gguf(_model("llama")).metadata), Path(FOLDER.name, "sound.ngrams")
    storage.save_table(path, corpus.count([np.array([1, 2, 3] * 4, np.int32)]), identity)
    lookup_cache = np.array([1, 2, -1, -1, 2, 3, 5, 4, 1, 1, 2, 3, 4, 1, 5, 9], "<i4").tobytes()
    return identity, path.read_bytes(), lookup_cache
