import random

import pytest

from tests.fuzz import sent


@pytest.mark.parametrize(
    ("target", "runs", "length"), [("ndjson", 40, 16), ("body", 40, 16), ("gbnf", 100, 6), ("reply", 200, 16)]
)
def test_any_input_is_handled_or_refused(target, runs, length):
    rng = random.Random(0)
    for _ in range(runs):
        assert getattr(sent, target)(rng.randbytes(rng.randrange(2, length))) is None
