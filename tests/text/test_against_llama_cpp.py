import random
import unicodedata
from itertools import pairwise

import gguf
import pytest

from bosal.files.gguf import open_gguf
from bosal.text.pre_tokenizers import PRE_TOKENIZERS
from bosal.text.tokenizer import Tokenizer
from tests.support.external import DATA
from tests.text.vocabularies import byte_level, spelt

pytestmark = pytest.mark.external

NAMES = ["deepseek-coder", "deepseek-llm", "gpt-2", "llama-spm", "starcoder"]
# Characters that Unicode 3.2 had already: the libraries' tables differ on the newest ones.
SETTLED = [chr(code) for code in range(0x20000) if unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs", "Co")]
FRAGMENTS = [
    *" \t\n\r\v\f\x00\x1c\x85\xa0\u1680\u2003\u2028\u3000\u200d\u0301▁'/.,$^~`|<>_-!、。１²éÉßſΩя龘あ가🦉",
    *("  ", "    ", "\n\n", "\r\n", "'s", "'T", "'re", "'LL", "the", " of", "Word", "camelCase", "ABC", "7", "12345"),
]


def random_texts(count, extra=()):
    rng = random.Random(0)
    pools = [FRAGMENTS, FRAGMENTS, FRAGMENTS, SETTLED, SETTLED[:2000], list(extra) or FRAGMENTS]
    for _ in range(count):
        yield "".join(rng.choice(rng.choice(pools)) for _ in range(rng.randrange(16)))
    for length in (*range(40), 255, 256, 257, 258, 512, 513, 514):
        yield from (f"a{space * length}{after}" for space in " \n" for after in ("", "b"))


def load_peer(path, **options):
    import llama_cpp

    return llama_cpp.Llama(str(path), vocab_only=True, verbose=False, **options)


def assert_same_ids(tokenizer, peer, inputs, special=False):
    for text in inputs:
        assert tokenizer.encode(text, special) == peer.tokenize(text.encode(), False, special), ascii(text[:200])


@pytest.fixture(scope="module", params=NAMES)
def path(request):
    return DATA / "vocab" / f"ggml-vocab-{request.param}.gguf"


@pytest.fixture(scope="module")
def tokenizer(path):
    return Tokenizer(open_gguf(path).metadata)


@pytest.fixture(scope="module")
def peer(path):
    return load_peer(path)


@pytest.fixture(scope="module")
def every_pair(tmp_path_factory):
    """A vocabulary in which any two neighbouring bytes merge, so that a misplaced word boundary changes the ids."""
    merges = sorted({" ".join(pair) for text in random_texts(1000) for pair in pairwise(spelt(text))})
    random.Random(0).shuffle(merges)
    source = byte_level(merges=merges, bos_token_id=0)
    path = tmp_path_factory.mktemp("vocabulary") / "pairs.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(source["tokenizer.ggml.tokens"])
    writer.add_token_merges(merges)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return source, path


def test_ids_equal_the_published_ones(path, tokenizer):
    inputs = path.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    expected = [list(map(int, line.split())) for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert [tokenizer.encode(text) for text in inputs] == expected


def test_ids_equal_llama_cpps_on_books(tokenizer, peer):
    assert_same_ids(tokenizer, peer, (book.read_bytes().decode()[:100_000] for book in (DATA / "text").iterdir()))


def test_ids_equal_llama_cpps_on_random_text(tokenizer, peer):
    assert_same_ids(tokenizer, peer, random_texts(1000))
    assert_same_ids(tokenizer, peer, random_texts(1000, tokenizer.control_tokens), special=True)
    assert_same_ids(tokenizer, peer, tokenizer.control_tokens)


def test_a_new_tokenizers_first_text_gets_llama_cpps_ids(path, peer):
    metadata, book = open_gguf(path).metadata, (DATA / "text" / "moby-dick.txt").read_bytes().decode()
    for text in [*random_texts(30), book[50_000:52_000]]:
        assert_same_ids(Tokenizer(metadata), peer, [text])


def test_tokens_have_llama_cpps_bytes_and_roles(tokenizer, peer):
    import llama_cpp

    vocabulary = llama_cpp.llama_model_get_vocab(peer.model)
    tokens = range(tokenizer.size)
    assert tokenizer.end_tokens == {token for token in tokens if llama_cpp.llama_vocab_is_eog(vocabulary, token)}
    assert tokenizer.add_bos == llama_cpp.llama_vocab_get_add_bos(vocabulary)
    short = [token for token in tokens if len(tokenizer.token_bytes(token)) <= 32]  # the peer's buffer holds no more
    assert [token for token in short if tokenizer.token_bytes(token) != peer.detokenize([token], special=True)] == []


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_every_pre_tokenizer_cuts_as_llama_cpps(every_pair, name):
    import llama_cpp

    source, path = every_pair
    source["tokenizer.ggml.pre"] = name
    tokenizer, peer = Tokenizer(source), load_peer(path, kv_overrides={"tokenizer.ggml.pre": name})
    assert_same_ids(tokenizer, peer, random_texts(1000))
    assert tokenizer.add_bos == llama_cpp.llama_vocab_get_add_bos(llama_cpp.llama_model_get_vocab(peer.model))
