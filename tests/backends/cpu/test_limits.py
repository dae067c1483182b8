"""The probes do all the work that their rates count."""

import numpy as np
import pytest

from bosal.backends.cpu.kernels import probes
from bosal.jit.targets import available_targets
from bosal.plan.demand import demand
from tests.support.forward import plan_of
from tests.support.models import write_model


@pytest.mark.parametrize("streams", [1, 8])
def test_every_value_is_read_once(streams):
    values = np.random.default_rng(0).integers(0, 1000, 4096, np.int32)
    assert probes.read.compile(streams).bind(values=values, count=len(values))() == values.sum()


@pytest.mark.parametrize("target", available_targets().values(), ids=repr)
def test_every_product_is_computed(target):
    total = probes.multiply.compile(target=target).bind(values=np.ones(8192, np.uint8), turns=5)()
    assert total == 5 * probes.WORDS * target.accumulators * target.lanes * 4


def test_a_step_reads_only_the_experts_that_it_uses(tmp_path):
    plan = plan_of(write_model(tmp_path / "mixture.gguf", "qwen3moe"))
    one, many = demand(plan, 1, 1), demand(plan, 1000, 1000)
    assert many.multiplies == 1000 * one.multiplies
    assert one.bytes == pytest.approx(4 * one.multiplies)  # float32, each used once
    tensors = {op.weight.tensor for op in plan.ops if hasattr(op, "accumulate")}
    assert many.bytes == pytest.approx(sum(tensor.data.nbytes for tensor in tensors))
