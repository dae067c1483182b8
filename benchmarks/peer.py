"""llama.cpp through its C interface, with flash attention and no sampling, which favours it."""

import time
from collections.abc import Callable
from pathlib import Path

import llama_cpp
import numpy as np

CHUNK = 512  # llama.cpp's batch size


class LlamaCpp:
    def __init__(self, path: Path, threads: int, context: int, sequences: int, kv: str = "f16") -> None:
        llama_cpp._logger.set_verbose(False)
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = context, sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type, settings.kv_unified = llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED, True
        settings.type_k = settings.type_v = getattr(llama_cpp, f"GGML_TYPE_{kv.upper()}")
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.batch = llama_cpp.llama_batch_init(CHUNK, 0, 1)

    def close(self) -> None:
        llama_cpp.llama_batch_free(self.batch)
        llama_cpp.llama_free(self.context)
        llama_cpp.llama_model_free(self.model)

    def _decode(self, rows: list[tuple[int, int, int, bool]]) -> None:
        """Rows are (token, position, sequence, wants logits)."""
        self.batch.n_tokens = len(rows)
        for i, row in enumerate(rows):
            self.batch.token[i], self.batch.pos[i], self.batch.seq_id[i][0], self.batch.logits[i] = row
            self.batch.n_seq_id[i] = 1
        if llama_cpp.llama_decode(self.context, self.batch):
            raise RuntimeError("llama_decode failed")

    def forget(self, keep: int = 0) -> None:
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.context), -1, keep, -1)

    def prefill(self, prompts: list[list[int]], all_logits: bool = False) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        last = len(prompts[0]) - 1
        rows = [
            (prompt[at], at, s, all_logits or at == last) for at in range(last + 1) for s, prompt in enumerate(prompts)
        ]
        for start in range(0, len(rows), CHUNK):
            self._decode(rows[start : start + CHUNK])

    def decode(self, prompts: list[list[int]], steps: int) -> None:
        """The tokens fed back are arbitrary."""
        for step in range(steps):
            self._decode([(100 + step + s, len(prompt) + step, s, True) for s, prompt in enumerate(prompts)])

    def generate(self, prompts: list[list[int]], tokens: int) -> None:
        self.prefill(prompts)
        self.decode(prompts, tokens - 1)

    def logits(self, tokens: list[int], positions: np.ndarray) -> np.ndarray:
        """Of an empty context. The result has the shape of `positions`, and then the vocabulary's axis."""
        width = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(self.model))
        wanted, found = set(positions.flat), {}
        for start in range(0, len(tokens), CHUNK):
            chunk = range(start, min(start + CHUNK, len(tokens)))
            self._decode([(tokens[at], at, 0, at in wanted) for at in chunk])
            for at in wanted.intersection(chunk):
                found[at] = np.ctypeslib.as_array(
                    llama_cpp.llama_get_logits_ith(self.context, at - start), (width,)
                ).copy()
        return np.array([found[at] for at in positions.flat]).reshape(*positions.shape, width)


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.05)  # the other engine's threads stop spinning
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
