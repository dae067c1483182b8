"""A plan on the CPU."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bosal.backends.cpu import calibration
from bosal.backends.cpu.caches import StateLayout
from bosal.backends.cpu.lowering import Statistics
from bosal.backends.cpu.program import MAX_LOGIT_ROWS, MAX_ROWS
from bosal.backends.cpu.stepper import Stepper
from bosal.backends.cpu.weights import Weights
from bosal.backends.machine import available_memory, usable_cores
from bosal.jit import cache
from bosal.jit.kernel import Compiled, Kernel, source_digest
from bosal.jit.targets import default_target
from bosal.jit.targets.portable import Target
from bosal.plan.batch import Batch
from bosal.plan.digest import plan_digest
from bosal.plan.ops import Floats, MatMul, Plan
from bosal.plan.schemes import Scheme

_REPACKING_TURN = 0.25  # seconds before each step, since a step and the repacking slow each other more than they gain


class Sample(NamedTuple):
    """Ordinary text in a model's tokens, to calibrate a compressed cache on."""

    tokens: Sequence[int]
    model: str | None = None  # a fingerprint, under which the result is kept on disk


def _weight_budget(needed: int) -> int:
    """A model that does not fit leaves most of the memory to the system, which fills it with the pages in use."""
    available = available_memory()
    return available if needed <= 0.8 * available else available // 3


class CpuBackend:
    max_rows, max_logit_rows = MAX_ROWS, MAX_LOGIT_ROWS

    def __init__(
        self,
        plan: Plan,
        threads: int | None = None,
        progress: Callable[[str], None] | None = None,
        weight_bytes: int | None = None,
        target: Target | None = None,
        compression: tuple[Scheme, Sample] | None = None,
    ) -> None:
        """`weight_bytes` limits the memory for repacked weights. The rest stay in the file's mapping."""
        self.threads, self.target = threads or usable_cores(), target or default_target()
        self._progress, self._announced = progress, False
        matrices = [op.weight for op in plan.ops if isinstance(op, MatMul)]
        if weight_bytes is None:
            weight_bytes = _weight_budget(sum(tensor.data.nbytes for tensor in {each.tensor for each in matrices}))
        self._weights = Weights(matrices, self.target, weight_bytes, self.threads)
        self._weights.prepare(self._compile)
        self.weight_bytes = self._weights.resident_bytes

        identity = hashlib.sha256(f"{self.target} {source_digest(__file__)}".encode())
        layout = StateLayout(plan, compression[0] if compression else Scheme(), self.target)
        self.statistics: Statistics = {}
        if compression and layout.caches:
            moments = self._calibrate(plan, compression[1], identity.hexdigest())
            storages = {key: each.storage for key, each in layout.caches.items()}
            self.statistics = calibration.statistics(storages, moments)
            identity.update(moments.tobytes())
        identity.update(repr([*layout.caches.values(), *layout.offsets.values()]).encode())
        self.cache_identity: str | None = identity.hexdigest()
        self.page_bytes, self.slot_bytes = layout.page_bytes, layout.slot_bytes
        self._stepper = Stepper(plan, layout, self.statistics, self._weights, self._compile, self.threads)
        self._logits = self._stepper.floats(plan.logits)

    def _compile(self, kernel: Kernel, *parameters: Hashable) -> Compiled:
        return kernel.compile(*parameters, target=self.target, on_compile=self._announce)

    def _announce(self) -> None:
        if self._progress and not self._announced:
            self._progress(f"Compiling kernels for {self.target.name} (only the first time)")
        self._announced = True

    def _calibrate(self, plan: Plan, sample: Sample, identity: str) -> calibration.Moments:
        def start(watching: Plan) -> Stepper:
            layout = StateLayout(watching, Scheme(), self.target)
            return Stepper(watching, layout, {}, self._weights, self._compile, self.threads)

        key = f"moments {sample.model} {identity} {plan_digest(plan)} {list(sample.tokens)}"
        if sample.model and (stored := cache.read(key)):
            return np.frombuffer(stored, np.float32)
        if self._progress:
            self._progress("Calibrating the compressed cache (only the first time for each model)")
        moments = calibration.measure(plan, sample.tokens, start)
        if sample.model:
            cache.write(key, moments.tobytes())
        return moments

    def repack(self) -> None:
        """Without this, the first step reads the weights from the file, and they are repacked between the next ones."""
        self._weights.start_repacking()
        self._weights.wait()

    def run(self, batch: Batch) -> Floats:
        self._weights.wait(_REPACKING_TURN)
        self._stepper.run(batch)
        self._weights.start_repacking()
        return self._logits[: len(batch.logit_rows)]

    def copy_page(self, source: int, target: int) -> None:
        self.page_data(target)[:] = self.page_data(source)

    def copy_slot(self, source: int, target: int) -> None:
        self.slot_data(target)[:] = self.slot_data(source)

    def page_data(self, number: int) -> NDArray[np.uint8]:
        return self._stepper.pages[number]

    def slot_data(self, number: int) -> NDArray[np.uint8]:
        return self._stepper.slots[number]

    def profile(self, on: bool) -> None:
        self._stepper.executor.profile(on)

    def op_seconds(self) -> dict[str, float]:
        """The time that each kind of op has taken while profiling was on, the longest first."""
        return self._stepper.executor.op_seconds()

    def close(self) -> None:
        if hasattr(self, "_stepper"):
            self._stepper.close()
            self._weights.close()
            del self._stepper, self._weights, self._logits
