"""bosal.h through ctypes, on an export that the C compiler has made into a shared library."""

import ctypes
import subprocess
from ctypes import POINTER, c_char_p, c_int, c_int32, c_size_t, c_void_p
from typing import NamedTuple

import numpy as np

from bosal.export.header import FINISH, OPTIONS, STATUS

CALLBACK = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, c_void_p)
SIGNATURES = {
    "error": (c_char_p,),
    "error_status": (c_int,),
    "load": (c_void_p, c_char_p),
    "load_memory": (c_void_p, c_char_p, c_size_t),
    "free": (None, c_void_p),
    "chat_new": (c_void_p, c_void_p, c_char_p),
    "chat_free": (None, c_void_p),
    "ask": (c_void_p, c_void_p, c_char_p),
    "stream": (c_int, c_void_p, c_char_p, CALLBACK, c_void_p),
    "begin": (c_int, c_void_p, c_char_p, c_size_t),
    "next": (c_void_p, c_void_p, POINTER(c_size_t)),
    "cancel": (c_int, c_void_p),
    "finish_reason": (c_int, c_void_p),
    "prompt_tokens": (c_int32, c_void_p),
    "reply_tokens": (POINTER(c_int32), c_void_p, POINTER(c_size_t)),
    "save": (c_int, c_void_p, c_char_p),
    "restore": (c_int, c_void_p, c_char_p),
    "save_memory": (c_size_t, c_void_p, c_char_p, c_size_t),
    "restore_memory": (c_int, c_void_p, c_char_p, c_size_t),
}


class Reply(NamedTuple):
    text: str
    tokens: list
    prompt_tokens: int
    finish: str


class Library:
    """Has the functions of bosal.h without their prefix."""

    def __init__(self, folder):
        self.folder, self.weights = folder, folder / "weights.bin"
        subprocess.run(["cc", "-shared", folder / "bosal.o", "-lpthread", "-o", folder / "bosal.so"], check=True)
        library = ctypes.CDLL(folder / "bosal.so")
        for name, (result, *parameters) in SIGNATURES.items():
            function = getattr(library, f"bosal_{name}")
            function.restype, function.argtypes = result, parameters
            setattr(self, name, function)

    def failure(self):
        return name_of(self.error_status(), STATUS), self.error().decode()

    def chat(self, model, **options):
        record = np.zeros((), OPTIONS)
        for name, value in options.items():
            record[name] = value
        return self.chat_new(model, record.tobytes())

    def turn(self, chat, text, pieces=None):
        """Streams a reply, and stops it after this many pieces."""
        got = []

        def take(piece, size, _):
            got.append(ctypes.string_at(piece, size).decode())
            return len(got) == pieces

        assert self.stream(chat, text.encode(), CALLBACK(take), None) == 0, self.failure()
        return self.reply(chat, "".join(got))

    def reply(self, chat, text):
        count = c_size_t()
        tokens = self.reply_tokens(chat, count)
        return Reply(text, tokens[: count.value], self.prompt_tokens(chat), name_of(self.finish_reason(chat), FINISH))

    def saved(self, chat):
        buffer = ctypes.create_string_buffer(self.save_memory(chat, None, 0))
        assert self.save_memory(chat, buffer, len(buffer)) == len(buffer)
        return buffer.raw


def name_of(number, enumeration):
    return next(name for name, value in enumeration.items() if value == number)
