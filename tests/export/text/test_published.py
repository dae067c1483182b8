"""Published vocabularies and templates."""

import random
import re

import pytest

from bosal.files.gguf import open_gguf
from tests.export.text.kit import Exported, random_text
from tests.support.external import DATA
from tests.text.chat.test_published_templates import SYNTAXES, source_of
from tests.text.test_against_llama_cpp import NAMES, random_texts
from tests.text.vocabularies import CONTROL, byte_level, sentencepiece

pytestmark = pytest.mark.external


@pytest.mark.parametrize("name", NAMES)
def test_ids_equal_the_published_ones(name):
    path = DATA / "vocab" / f"ggml-vocab-{name}.gguf"
    exported = Exported(open_gguf(path).metadata)
    inputs = path.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert [exported.native.encode(text) for text in inputs] == expected
    exported.assert_same_ids(random_texts(1000))


@pytest.mark.parametrize(("vocabulary", "system"), [(byte_level, None), (sentencepiece, "Be brief. ")])
@pytest.mark.parametrize("name", [name for name in SYNTAXES if not name.endswith("tool_use")])
def test_prompts_are_pythons(name, vocabulary, system):
    template, rng = source_of(name), random.Random(0)
    controls = re.findall(r"<[|｜][^<>\s]+>|<\w+\|>|<\w+_of_turn>|\[/?[A-Z_]{4,}\]", template)
    exported = Exported(vocabulary(extra=dict.fromkeys(controls, CONTROL), bos_token_id=1), template, system)
    for count in [1, 3, 5, 9] * 3:
        exported.assert_same_prompt(
            [random_text(rng, controls, 4) + "a" + random_text(rng, most=3) for _ in range(count)]
        )
