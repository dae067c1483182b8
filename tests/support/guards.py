"""Runs the kernels with an inaccessible page against each buffer: `python -m tests.support.guards FOLDER TARGET`.

An access outside a buffer ends the process. Otherwise it prints the number of buffers that it guarded.
"""

import ctypes
import dataclasses
import mmap
import os
import sys
from pathlib import Path

import numpy as np

import bosal
from bosal.backends.cpu import memory
from bosal.backends.cpu.backend import CpuBackend, Sample
from bosal.backends.cpu.formats import FORMATS
from bosal.files.gguf import open_gguf
from bosal.jit.targets import available_targets
from bosal.models import describe
from bosal.models.decoder import build_plan
from bosal.plan.schemes import Scheme
from bosal.sampling import chain
from tests.backends.cpu.test_products import exact_activations, product, random_weights
from tests.support.forward import batch_of, logits_of, random_tokens
from tests.support.models import write_model


class Guards:
    def __init__(self):
        self.count, self.at_start = 0, False
        self._protect = ctypes.CDLL(None).mprotect
        self._protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def allocate(self, size, huge=False):
        """Zeros between two guards, touching the later one unless `at_start` is set."""
        room = size + -size % mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
        for guard in (0, mmap.PAGESIZE + room):
            assert self._protect(whole.ctypes.data + guard, mmap.PAGESIZE, 0) == 0
        self.count += 1
        return whole[mmap.PAGESIZE + (0 if self.at_start else room - size) :][:size]

    def copy(self, array):
        result = np.ndarray(array.shape, array.dtype, self.allocate(array.nbytes))
        result[...] = array
        return result

    def tensor(self, tensor):
        return dataclasses.replace(tensor, data=self.copy(tensor.data), mapping=None)

    def install(self):
        """Guards what Bosal takes from the system, and the arrays that it has NumPy make."""
        allocate = memory.allocate
        for name, module in list(sys.modules.items()):
            if name.startswith("bosal.") and getattr(module, "allocate", None) is allocate:
                module.allocate = self.allocate
        memory._SLAB = 1  # so that each page and slot stands alone
        chain._aligned = lambda dtype, count: self.copy(np.zeros(count, dtype))
        for name in ("zeros", "empty", "full", "array", "append", "ascontiguousarray"):
            setattr(np, name, self._guarding(getattr(np, name)))

    def _guarding(self, make):
        def guarded(*arguments, **keywords):
            array, caller = make(*arguments, **keywords), sys._getframe(1).f_globals["__name__"]
            return self.copy(array) if caller.startswith(("bosal.backends.cpu", "bosal.sampling")) else array

        return guarded


def multiply(guards, target, type, rng):
    """One block in a row, and row counts that leave a panel nearly empty or nearly full."""
    for rows, limit in ((1, 0), (63, None), (65, 0), (int(rng.integers(2, 200)), None)):
        columns = max(32, FORMATS[type].size) * int(rng.choice([1, 3]))
        weights = guards.tensor(random_weights(type, rows, rng, columns))
        activations, bias = guards.copy(exact_activations(128, rng, columns)), np.ones(rows, np.float32)
        backend = product(weights, activations, target, bias, threads=1, weight_bytes=limit)
        for tokens in (range(128), [127], range(125, 128)):
            assert np.isfinite(logits_of(backend, tokens)).all()


def forward(guards, target, path, kv, limit):
    """The most rows that a step takes, then the last place of a page, then many sequences."""
    file = open_gguf(path)
    file.tensors.update({name: guards.tensor(tensor) for name, tensor in file.tensors.items()})
    spec, tokens = describe(file), random_tokens(256)
    last = spec.vocabulary - 1
    compression = None if kv == "f16" else (Scheme.parse(kv), Sample(tokens[:70]))
    plan = build_plan(spec, file, spec.context)
    backend = CpuBackend(plan, 2, weight_bytes=limit, target=target, compression=compression)
    backend.repack()
    drafted = dataclasses.replace(batch_of((tokens[:9], 320, range(6), 0)), drafts=np.array([8], np.int32))
    for batch in (
        batch_of(([*tokens[:255], last], 0, range(4), 0), logit_rows=range(128, 256)),
        batch_of((tokens[:63], 256, range(5), 0)),
        batch_of(([last], 319, range(5), 0)),
        drafted,
        batch_of((tokens[:1], 329, range(6), 0), *((tokens[:85], 0, [4 + 2 * n, 5 + 2 * n], n) for n in (1, 2, 3)),
                 logit_rows=[0, 255]),
    ):  # fmt: skip
        assert np.isfinite(backend.run(batch)).all()


def reply(path, target):
    os.environ["BOSAL_TARGET"] = target.name
    with bosal.load(path, threads=1) as model:
        for options in ({"temperature": 0}, {"top_k": 332, "top_p": 0.9, "logprobs": 5}, {"temperature": 50}):
            model.generate("the the the the", max_tokens=20, repeat_penalty=1.1, seed=1, **options)


def main(folder, target):
    models = [
        (write_model(folder / "a.gguf", width=40, head_size=10, hidden=172, vocabulary=333), "f16"),
        (write_model(folder / "b.gguf", "qwen3next", "F16"), "f16"),
        (write_model(folder / "c.gguf", "gpt-oss", "F16"), "f16"),
        (write_model(folder / "d.gguf", width=96, head_size=64, hidden=100, kv_heads=1), "turbo5/turbo3"),
    ]
    guards, rng = Guards(), np.random.default_rng(0)
    guards.install()
    for guards.at_start in (False, True):
        for type in FORMATS:
            multiply(guards, target, type, rng)
        for path, kv in models:
            for limit in (0, None):
                forward(guards, target, path, kv, limit)
        reply(models[0][0], target)
    print(guards.count)


if __name__ == "__main__":
    main(Path(sys.argv[1]), available_targets()[sys.argv[2]])
