"""Runs the kernels beside Python on a varied sample, so that no export reads or writes text otherwise."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from bosal.errors import InvalidModel, InvalidRequest
from bosal.export.text.kernels import UNSPELLABLE
from bosal.export.text.native import NativeText
from bosal.export.text.turns import conversation, irreducible
from bosal.request import Options
from bosal.text.chat import ChatFormat
from bosal.text.chat.reasoning import ReasoningBlock
from bosal.text.detokenizer import Detokenizer
from bosal.text.tokenizer import Tokenizer

TEXTS = (
    "What's the capital of France? I'LL say they've camelCased HTTPServer's name.",
    "Pay 1234567 or 3.14159, 007 and ١٢٣ ²½...\n\nOK",
    ' \n def f(x):\r\n\tif x["a"] <= -1:\n        return {\'b\': "\\n"}  # <i>&</i> $|^~`\n\n\n',
    "Größe, naïve cafe\u0301, ſ İstanbul; Привет, мир! Γειά σου. שלום مرحبا नमस्ते สวัสดี",
    "\u3000你好，世界。龘 こんにちは、カタカナ 안녕하세요\xa0",
    "🦉 👩\u200d👩\u200d👧 🇳🇴 ❤\ufe0f \U0010ffff\ufffd",
    "\x00\x1c\x7f\x85\u2028 ▁ a▁b <0x41> {{ 7 }} {% raw %}",
    f"{' ' * 300}a{'a' * 300}{'=' * 70}",
    "\n",
    "",
)
MOST_NAMED_TOKENS = 200
Result = TypeVar("Result")


def compare_tokenizer(native: NativeText, tokenizer: Tokenizer) -> None:
    rng = random.Random(0)
    named = [*tokenizer.control_tokens, *(text for text, _ in tokenizer.plain_literals)]
    named = rng.sample(named, min(len(named), MOST_NAMED_TOKENS))
    own_words = tokenizer.decode(rng.choices(range(tokenizer.size), k=2000))
    for text in (*TEXTS, "".join(TEXTS), "".join(named), " \n".join(named), own_words):
        expected = _attempt(partial(tokenizer.encode, text))
        if native.encode(text.encode()) != (UNSPELLABLE if expected is None else expected):
            raise _differs(f"encode the text that starts {text[:40]!r}")


def compare_prompts(native: NativeText, chat: ChatFormat, tokenizer: Tokenizer, system: str | None) -> None:
    for texts in _conversations(" ".join(list(tokenizer.control_tokens)[:MOST_NAMED_TOKENS])):
        expected = _attempt(partial(chat.prepare, conversation(system, texts), Options()))
        *earlier, last = (text.encode() for text in texts)
        if expected is not None and native.prompt(earlier, last) != expected.tokens:
            raise irreducible(f"it writes other tokens for the messages that start {[text[:12] for text in texts]}")


def compare_replies(native: NativeText, chat: ChatFormat, tokenizer: Tokenizer, block: ReasoningBlock | None) -> None:
    new_reader = chat.prepare("Why?", Options()).reader
    texts = [" An answer. "]
    if block:
        texts += [f"{start} Hm. {block.closing}{block.lead}{block.header}\n\nYes." for start in ("", block.opening)]
    replies = [_attempt(partial(tokenizer.encode, text, special=True)) or [] for text in texts]
    noise = random.Random(0).choices(range(tokenizer.size), k=500)
    for tokens in (*replies, replies[-1] + noise):
        reader, detokenizer = new_reader(), Detokenizer(tokenizer)
        pieces = [*(reader.push(token, detokenizer.push(token)) for token in tokens), reader.flush(detokenizer.flush())]
        if b"".join(native.pieces(tokens)) != "".join(piece.text for piece in pieces).encode():
            raise _differs(f"read the reply that starts {tokenizer.decode(tokens, special=True)[:40]!r}")


def _conversations(controls: str) -> Iterator[list[str]]:
    """Each text stands in each slot, and no two neighbours are alike."""
    texts = [*TEXTS, controls]
    for count in (1, 3, 7):
        for first in range(len(texts)):
            yield [texts[(first + 3 * index) % len(texts)] for index in range(count)]


def _attempt(encode: Callable[[], Result]) -> Result | None:
    try:
        return encode()
    except InvalidRequest:
        return None


def _differs(action: str) -> InvalidModel:
    return InvalidModel(
        f"An export of this model would {action} otherwise than Bosal does. Run the model from Python, and please "
        "report this."
    )
