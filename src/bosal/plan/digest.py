"""Tells plans apart, so that numbers which one of them computed are not used under another."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from bosal.files.tensor import Tensor
from bosal.plan.ops import Plan


def plan_digest(plan: Plan) -> str:
    """Of all but the matrices' values, which a model's fingerprint covers. A plan follows the file's metadata and the
    context, which picks LongRoPE's factors and which layers have a window."""
    digest = hashlib.sha256()
    for part in _parts(plan):
        digest.update(part)
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, Tensor):
        return
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _parts(item)
    elif dataclasses.is_dataclass(value):
        yield type(value).__name__.encode()
        for field in dataclasses.fields(value):
            yield from _parts(getattr(value, field.name))
    else:
        yield f"{value!r};".encode()
