"""What the two stored formats share: weights.bin and a saved context start with a stamp, and have a checksum."""

from typing import Annotated

import numpy as np

from bosal.jit.control import loop
from bosal.jit.kernel import ByteArray, Int, kernel
from bosal.jit.memory import Variable
from bosal.jit.types import U64
from bosal.jit.values import Value

VERSION = 1
WEIGHTS_MAGIC, CONTEXT_MAGIC = b"BOSALWTS", b"BOSALCTX"

# `identity` is the same for an object, its weights and the contexts that it saves. `size` is of the whole file.
IDENTITY_WORDS = 4
STAMP = np.dtype([("magic", "i8"), ("version", "i8"), ("identity", "i8", IDENTITY_WORDS), ("size", "i8")])

_CHAINS = 4  # that hide the latency of a multiplication


def word(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _mix(state: Value, data: Value) -> Value:
    """One-to-one in each argument, so no change within a single word goes unseen."""
    state = (state ^ data) * 0x9E3779B97F4A7C15
    return state ^ state >> 29


@kernel
def checksum(*, earlier: Annotated[Value, U64], data: ByteArray, size: Int) -> Value:
    """Against accidents, not forgery. `earlier` is the checksum of what came before."""
    chains, words = [Variable(earlier + chain) for chain in range(_CHAINS)], data.cast(U64)
    whole = size // (8 * _CHAINS) * _CHAINS
    with loop(0, whole, _CHAINS) as first:
        for index, chain in enumerate(chains):
            chain.value = _mix(chain.value, words[first + index])
    total = Variable(size.view(U64))
    for chain in chains:
        total.value = _mix(total.value, chain.value)
    with loop(8 * whole, size) as i:
        total.value = _mix(total.value, data[i].to(U64))
    return total.value
