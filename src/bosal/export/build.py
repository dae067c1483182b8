"""From a model's name to its weights file and its object code, for any target."""

import os
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from bosal.api.calibration import calibration_tokens
from bosal.api.vocabulary import Vocabulary
from bosal.backends.cpu import backend
from bosal.backends.cpu.caches import StateLayout
from bosal.backends.cpu.lowering import Statistics
from bosal.export.image import write_image
from bosal.export.runtime.interface import compile_runtime
from bosal.export.runtime.state import Runtime
from bosal.export.runtime.system import System
from bosal.export.text.build import build_tables
from bosal.files.gguf import open_gguf
from bosal.files.store import resolve
from bosal.jit.compiler import identity
from bosal.jit.kernel import source_digest
from bosal.jit.targets import available_targets
from bosal.jit.targets.portable import Target
from bosal.models import describe
from bosal.models.decoder import build_plan
from bosal.plan.ops import Plan
from bosal.plan.schemes import Scheme
from bosal.request import Integer, LoadOptions, Validated
from bosal.sampling import vocabulary as sampled
from bosal.text.tokenizer import Tokenizer

Progress = Callable[[str], None] | None


class ExportOptions(Validated):
    beside = ("target", "cpu", "force", "progress")

    kv: str = LoadOptions.model_fields["kv"]  # type: ignore[assignment]
    context: Integer | None = Field(
        default=None, ge=2, le=2**24, description="Most tokens in a chat; by default, the trained length."
    )
    system: str | None = Field(default=None, description="A system message that every chat starts with.")


def build(
    model: str | os.PathLike[str],
    options: ExportOptions,
    target: Target,
    system: System,
    weights: Path,
    progress: Progress = None,
) -> bytes:
    """Writes the file `weights`, and gives the relocatable object that loads it."""
    report, scheme = progress or (lambda stage: None), Scheme.parse(options.kv)
    file = open_gguf(resolve(model, progress=progress))
    spec = describe(file)
    context = options.context or spec.context
    plan, tokenizer = build_plan(spec, file, context), Tokenizer(file.metadata)

    report("Building the tokenizer's tables, and comparing them with Python")
    mask = sampled.Vocabulary(tokenizer, spec.vocabulary).everything
    tables = {"text": build_tables(file.metadata, tokenizer, options.system), "mask": mask.tobytes()}
    statistics: Statistics = {}
    if scheme.coded:
        sample = backend.Sample(calibration_tokens(Vocabulary(tokenizer, spec.vocabulary)), file.fingerprint)
        statistics = _calibrate(plan, scheme, sample, target, progress)

    report(f"Repacking the weights for {target}")
    sources = source_digest(backend.__file__), source_digest(__file__)
    origin = f"{file.fingerprint} {identity(target)} {scheme} {context} {sources}"
    with weights.open("wb") as output:
        image = write_image(output, plan, target, StateLayout(plan, scheme, target), statistics, tables, origin)
    report(f"Compiling for {target}")
    return compile_runtime(Runtime(image, system, target, spec.vocabulary, context))


def _calibrate(plan: Plan, scheme: Scheme, sample: backend.Sample, target: Target, progress: Progress) -> Statistics:
    """The same statistics as Python's, if the target runs here. Those of any other target serve as well."""
    native = target if target in available_targets().values() else None
    cpu = backend.CpuBackend(plan, progress=progress, weight_bytes=0, target=native, compression=(scheme, sample))
    cpu.close()
    return cpu.statistics
