import random
from functools import partial

import pytest

from tests.fuzz import stored

TARGETS = {
    "model": partial(stored.model_file, variants=["llama"]),
    "session": stored.session_file,
    "ngrams": stored.ngram_file,
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_works_or_gets_a_bosal_error(name):
    rng = random.Random(0)
    for _ in range(25):
        assert TARGETS[name](rng.randbytes(rng.randrange(5, 16))) is None
