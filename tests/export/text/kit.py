"""Exported text beside the Python classes that it must equal."""

from bosal.export.text.build import build_tables
from bosal.export.text.native import NativeText
from bosal.export.text.turns import conversation
from bosal.files.metadata import Metadata
from bosal.request import Options
from bosal.text.chat import ChatFormat
from bosal.text.detokenizer import Detokenizer
from bosal.text.tokenizer import Tokenizer

PLAIN_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
FRAGMENTS = [
    *" \t\n\r\v\x00\x1c\x85\xa0\u2028\u3000\u200d\u0301▁'/.,$^`|<>-!、。１²éÉßſя龘あ가🦉abAB7",
    *("  ", "    ", "\n\n", "\r\n", "'s", "'T", "'re", "'LL", " ab", "camelCase", "ABC", "12345"),
]


def random_text(rng, extra=(), most=16):
    return "".join(rng.choices([*FRAGMENTS, *extra], k=rng.randrange(most)))


class Exported:
    def __init__(self, source, template=PLAIN_TEMPLATE, system=None):
        metadata = Metadata({**source, "tokenizer.chat_template": template})
        self.system = system
        self.tokenizer = Tokenizer(metadata)
        self.format = ChatFormat(metadata, self.tokenizer)
        self.tables = build_tables(metadata, self.tokenizer, system)
        self.native = NativeText(self.tables)

    def assert_same_ids(self, texts):
        for text in texts:
            assert self.native.encode(text.encode()) == self.tokenizer.encode(text), ascii(text[:200])

    def assert_same_prompt(self, texts):
        expected = self.format.prepare(conversation(self.system, texts), Options()).tokens
        *earlier, last = (text.encode() for text in texts)
        assert self.native.prompt(earlier, last) == expected, ascii(texts)

    def python_pieces(self, tokens):
        reader, detokenizer = self.format.prepare("Hi", Options()).reader(), Detokenizer(self.tokenizer)
        pieces = [*(reader.push(token, detokenizer.push(token)) for token in tokens), reader.flush(detokenizer.flush())]
        return [piece.text for piece in pieces]

    def pieces(self, tokens):
        return [piece.decode() for piece in self.native.pieces(tokens)]
