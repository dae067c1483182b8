"""From a model's name to a running engine."""

import math
import os
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from bosal.api.calibration import calibration_tokens
from bosal.api.memory import cache_memory, check_context
from bosal.api.origin import Origin
from bosal.api.vocabulary import Vocabulary
from bosal.backends.base import Backend
from bosal.backends.machine import available_memory, return_freed_memory
from bosal.cache.budget import Budget
from bosal.errors import InvalidRequest
from bosal.files.gguf import ModelFile, open_gguf
from bosal.files.store import resolve
from bosal.models import ModelSpec, describe
from bosal.models.decoder import build_plan
from bosal.plan.schemes import Scheme
from bosal.request import LoadOptions
from bosal.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bosal.api.model import Model

SHAPE = ("layers", "width", "heads", "kv_heads", "head_size", "experts", "experts_used", "vocabulary")


def load(
    model: str | os.PathLike[str],
    *,
    download: bool = True,
    wait: bool = True,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> "Model":
    """Loads a GGUF file, a folder of safetensors, a hub repository or an alias.

    `options` are the fields of `bosal.request.LoadOptions`. `progress` is told of each slow stage. Without
    `wait`, the first token comes sooner and the next few later: weights are repacked after the first step.
    """
    settings = LoadOptions(**options)
    scheme = Scheme.parse(settings.kv)
    if scheme.coded and settings.backend != "cpu":
        raise InvalidRequest(f"The reference back end has only the f16 cache, not {scheme}. Leave out kv or backend.")
    file = open_gguf(resolve(model, download=download, progress=progress))
    spec = describe(file)
    context = settings.context or spec.context
    plan = build_plan(spec, file, context)

    with ThreadPoolExecutor(2) as beside, ExitStack() as on_failure:
        # Building the tokenizer and repacking are largely native and free the GIL, so imports go on meanwhile.
        tokenizer = beside.submit(Tokenizer, file.metadata)
        spare = available_memory()
        backend: Backend
        if settings.backend == "cpu":
            from bosal.backends.cpu.backend import CpuBackend, Sample

            compression = None
            if scheme.coded:
                tokens = calibration_tokens(Vocabulary(tokenizer.result(), spec.vocabulary))
                compression = scheme, Sample(tokens, file.fingerprint)
            backend = cpu = CpuBackend(plan, settings.threads, progress, settings.weight_bytes, compression=compression)
            spare -= cpu.weight_bytes
        else:
            from bosal.backends.reference import ReferenceBackend

            backend, cpu = ReferenceBackend(plan), None
        on_failure.callback(backend.close)
        repacking = beside.submit(cpu.repack) if cpu and wait else None
        from bosal.api.model import Model
        from bosal.api.runner import Runner
        from bosal.engine.loop import Engine

        budget = Budget.divide(settings.cache_bytes, backend, settings.max_sequences, context, spare)
        if settings.context and not settings.cache_bytes:
            check_context(plan, context, budget, settings.max_sequences)
        engine = Engine(backend, budget, settings.max_sequences, settings.max_queue)
        vocabulary = Vocabulary(tokenizer.result(), spec.vocabulary)
        runner = Runner(engine, Origin(file, plan), vocabulary, context, settings)
        if wait:
            from bosal.sampling.drafting.drafter import compile_kernels

            vocabulary.tokenizer.prepare()
            compile_kernels()
        return_freed_memory()
        if repacking:
            repacking.result()
        on_failure.pop_all()

    loaded = {
        "context": context,
        "kv": settings.kv,
        "threads": cpu.threads if cpu else 1,
        "target": cpu.target.name if cpu else "reference",
        "max_sequences": engine.max_sequences,
        "max_queue": engine.max_queue,
        "cache_bytes": budget.bytes,
        "max_request_tokens": runner.capacity,
    }
    return Model(runner, _describe(file, spec) | loaded, cpu)


def info(model: str | os.PathLike[str], download: bool = True, context: int | None = None) -> dict[str, Any]:
    """What a model's file says about it, and the memory that a context needs. No weights are loaded."""
    file = open_gguf(resolve(model, download=download))
    spec = describe(file)
    return _describe(file, spec) | cache_memory(file, spec.context if context is None else context)


def _describe(file: ModelFile, spec: ModelSpec) -> dict[str, Any]:
    parameters: Counter[str] = Counter()
    for tensor in file.tensors.values():
        parameters[tensor.type] += math.prod(tensor.shape)
    return {
        "name": file.metadata.string("general.name", file.path.stem),
        "path": str(file.path),
        "file_bytes": file.size,
        "architecture": spec.architecture,
        "parameters": parameters.total(),
        "weight_types": dict(parameters.most_common()),
        **{name: getattr(spec, name) for name in SHAPE},
        "trained_context": spec.context,
        "context": spec.context,
        "chat_template": "tokenizer.chat_template" in file.metadata,
    }
