"""The text kernels in this process, called as an export's runtime calls them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bosal.export.text import kernels
from bosal.jit.kernel import Kernel


class NativeText:
    """Encoding gives the tokens, or a kernel's negative code."""

    def __init__(self, tables: bytes) -> None:
        self._tables = _array(tables)

    def encode(self, text: bytes) -> list[int] | int:
        return self._encode(kernels.encode_text, text, self._scratch_size(b"", text))

    def prompt(self, earlier: Sequence[bytes], text: bytes) -> list[int] | int:
        data = b"".join(each + bytes([kernels.SEPARATOR]) for each in earlier)
        size = self._scratch_size(data, text)
        return self._encode(kernels.encode_chat, text, size, history=_array(data), history_length=len(data))

    def pieces(self, tokens: Iterable[int]) -> list[bytes]:
        """What each token of a reply settles, and then what its end does."""
        reply, text = np.zeros(1, kernels.REPLY), np.empty(kernels.PIECE_BYTES, np.uint8)
        return [
            text[: self.call(kernels.read_token, reply=reply, token=token, text=text)].tobytes()
            for token in (*tokens, kernels.END_OF_REPLY)
        ]

    def call(self, kernel: Kernel, **arguments: Any) -> int:
        return kernel.compile().bind(tables=self._tables, **arguments)()

    def _scratch_size(self, history: bytes, text: bytes) -> int:
        return self.call(kernels.scratch_size, history=_array(history), history_length=len(history), length=len(text))

    def _encode(self, kernel: Kernel, text: bytes, scratch_size: int, **history: Any) -> list[int] | int:
        if scratch_size < 0:
            return scratch_size
        scratch = np.empty(scratch_size, np.uint8)
        tokens = np.empty(scratch_size // 8, np.int32)  # more than three for each byte of the prompt
        count = self.call(
            kernel, text=_array(text), length=len(text), tokens=tokens, capacity=len(tokens), scratch=scratch, **history
        )
        return count if count < 0 else list(tokens[:count].tolist())


def _array(data: bytes) -> np.ndarray[Any, Any]:
    return np.frombuffer(data, np.uint8)
