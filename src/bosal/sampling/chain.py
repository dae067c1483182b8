"""Calls the kernels: it checks each row, owns their scratch memory and turns their failures into errors."""

import math
import secrets
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bosal.errors import InvalidModel
from bosal.events import Logprob
from bosal.jit.kernel import Call
from bosal.request import Options
from bosal.sampling import kernels
from bosal.sampling.vocabulary import Vocabulary

Floats = NDArray[np.float32]

SETTINGS = ("repeat_penalty", "frequency_penalty", "presence_penalty", "top_k", "top_p", "min_p", "temperature")


class Chain:
    """One for each model. Its requests share the scratch memory, which so stays in the processor's cache."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._scratch = {name: _aligned(*form) for name, form in kernels.scratch_arrays(vocabulary.width).items()}
        self._lock = threading.Lock()
        self._survey: Call | None = None

    def bind(self, options: Options, choice: int) -> Call:
        """The chain with one request's settings."""
        if options.logprobs is not None:
            self._surveyor()  # compiling it later would hold up every running request
        return kernels.choose.compile().bind(
            **{name: getattr(options, name) for name in SETTINGS},
            **dict.fromkeys(("logits", "mask", "biases", "uses")),
            **dict.fromkeys(("bias_count", "use_count", "position", "attempt"), 0),
            **self._scratch,
            width=self._vocabulary.width,
            seed=secrets.randbits(64) if options.seed is None else options.seed % 2**64,
            choice=choice,
        )

    def choose(self, call: Call, logits: Floats) -> int:
        """A token, or NO_CANDIDATE."""
        with self._lock:
            return self._run(call, logits)

    def logprob(self, logits: Floats, token: int, top: int = 0) -> Logprob:
        self._vocabulary.check(token)
        call = self._surveyor()
        with self._lock:
            call.set(top=top)
            count = self._run(call, logits)
            best, total = self._scratch["totals"][:2].tolist()
            scores, ids = self._scratch["scores"][:count].tolist(), self._scratch["ids"][:count].tolist()
        log_total = math.log(total)
        ranked = sorted(zip(ids, scores, strict=True), key=lambda pair: -pair[1])
        alternatives = [Logprob(other, score - best - log_total) for other, score in ranked]
        return Logprob(token, float(logits[token]) - best - log_total, alternatives)

    def _surveyor(self) -> Call:
        if self._survey is None:
            vocabulary = self._vocabulary
            self._survey = kernels.survey.compile().bind(
                logits=None,
                width=vocabulary.width,
                mask=~vocabulary.mask(()),
                tokens=vocabulary.size,
                top=0,
                **self._scratch,
            )
        return self._survey

    def _run(self, call: Call, logits: Floats) -> int:
        if logits.shape != (self._vocabulary.width,):
            raise ValueError(f"expected {self._vocabulary.width} logits, not an array of shape {logits.shape}")
        call.set(logits=np.ascontiguousarray(logits, np.float32))
        result = call()
        call.set(logits=None)  # a row would keep its whole batch in memory
        if result == kernels.NOT_A_NUMBER:
            raise InvalidModel(
                "The model gave logits that are NaN or infinite. Its weights may be damaged: download or convert it "
                "again, or try another quantization."
            )
        return result


def _aligned(dtype: type[np.generic], count: int) -> NDArray[Any]:
    """Zeros that start at a cache line, so that no vector straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype)
