"""The least work that a step asks of a machine: that of its matrix products."""

from typing import NamedTuple

from bosal.plan.ops import KeepLogitRows, MatMul, Plan


class Demand(NamedTuple):
    bytes: float  # of weights
    multiplies: int


def demand(plan: Plan, rows: int, logit_rows: int) -> Demand:
    """Rows are taken to choose their experts at random."""
    read, multiplies = 0.0, 0
    for op in plan.ops:
        if isinstance(op, KeepLogitRows):
            rows = logit_rows
        elif isinstance(op, MatMul):
            weight, fanout = op.weight, op.output.fanout
            used = weight.experts * (1 - (1 - fanout / weight.experts) ** rows)
            read += used * weight.rows * weight.tensor.data.shape[1]
            multiplies += rows * fanout * weight.rows * weight.columns
    return Demand(read, multiplies)
