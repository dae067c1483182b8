"""Compiles a request's structure for one vocabulary, once."""

import json
import re
import weakref
from functools import lru_cache, partial
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark

from bosal.errors import InvalidRequest
from bosal.request import Options, checked_text
from bosal.sampling.structure.forcing import gbnf_forces_little, lark_forces_little, repeats_little
from bosal.sampling.structure.gbnf import read_gbnf
from bosal.sampling.structure.lexemes import gbnf_to_lark
from bosal.sampling.structure.matcher import Matcher, problem_of
from bosal.sampling.structure.schema import PreparedSchema, schema_text
from bosal.sampling.vocabulary import Vocabulary

MAX_LENGTH = {"grammar": 500_000, "regex": 100_000, "json_schema": 4_000_000, "choices": 4_000_000}
CACHED = 256
# llguidance's own test takes quadratic time on blank lines, and takes GBNF's `start ::=` for Lark.
LARK_SIGN = re.compile(r"(?m)^[ \t]*+(?:%llguidance\b|[?!]?start[ \t]*+:(?!:=))")
INLINE_SCHEMA = re.compile(r"(?m)^(\w+: %json )(.*)$")
MAX_SPELLED_BYTES = 1024  # of forced text, which is spelled again for each token
NO_FORCING = '%llguidance {"no_forcing": true}\n'
# Roomier than llguidance's own, for grammars that the parser has to follow character by character.
LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    step_max_items=2_000_000,
    initial_lexer_fuel=10_000_000,
    step_lexer_fuel=2_000_000,
    verbose_errors=False,
)


class _Tokens:
    """The vocabulary as llguidance reads it. The byte 0xFF, which no text holds, marks a control token."""

    bos_token_id = None

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.tokens = list(vocabulary.pieces)
        for name, token in vocabulary.tokenizer.control_tokens.items():
            if token < vocabulary.size:
                self.tokens[token] = b"\xff" + name.encode()
        self.tokens.append(b"\xff<end>")  # never sampled: llguidance needs an end token where the model has none
        self.ends = sorted(vocabulary.end_tokens) or [vocabulary.size]
        self.eos_token_id = self.ends[0]

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.spell_start(text[:MAX_SPELLED_BYTES].decode(errors="ignore").encode())


class Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        tokens = _Tokens(vocabulary)
        self._tokenizer = LLTokenizer(TokenizerWrapper(tokens), eos_token=tokens.ends)
        # A bound method would make a cycle, and keep these megabytes until the next full collection.
        self._compiled = lru_cache(maxsize=CACHED)(partial(Compiler._compile, weakref.proxy(self)))

    def matcher(self, options: Options, reply: str | None) -> Matcher:
        """`reply` is a chat reply's Lark grammar, in which `@answer` stands for the request's own structure."""
        kind = next((name for name in MAX_LENGTH if getattr(options, name) is not None), None)
        try:
            text = _text_of(options)
            if kind and len(text) > MAX_LENGTH[kind]:
                raise InvalidRequest(f"The {kind} is longer than {MAX_LENGTH[kind]:,} characters. Shorten it.")
            return self._compiled(kind, text, reply).copy()
        except RecursionError:
            raise InvalidRequest(f"The {kind} is nested too deeply. Flatten it.") from None

    def _compile(self, kind: str | None, text: str, reply: str | None) -> Matcher:
        checked_text(text)
        schema = PreparedSchema(text) if kind == "json_schema" else None
        grammars: list[dict[str, Any]] = [{"lark_grammar": INLINE_SCHEMA.sub(_prepared, reply)}] if reply else []
        forces = True
        if schema:
            grammars.append({"name": "answer", "json_schema": schema.schema})
            forces = repeats_little(text)
        elif kind:
            lark, forces = _lark(kind, text)
            grammars.append({"name": "answer", "lark_grammar": lark})
        if not (forces := forces and repeats_little(reply or "")):
            main = grammars.pop(0)["lark_grammar"] if reply else "start: @answer"
            grammars.insert(0, {"lark_grammar": NO_FORCING + main})
        matcher = LLMatcher(self._tokenizer, json.dumps({"grammars": grammars}), log_level=0, limits=LIMITS)
        if not matcher.is_error():
            matcher.compute_bitmask()  # finds a grammar that matches nothing
        problem, warnings = problem_of(matcher), "; ".join(matcher.get_grammar_warnings())
        if (problem or warnings) and reply and kind:
            self._compiled(kind, text, None)  # blames the request's own structure, if it can
        # What is left of a reply's warnings tells of keywords that a tool allows its grammar to pass over.
        if problem := problem or ("" if reply else warnings):
            if problem.startswith("NoExtension"):
                problem = "no text matches it, as when a rule refers to itself without end"
            subject = "tools" if reply else kind
            problem = schema.explain(problem) if schema and not reply else problem
            raise InvalidRequest(f"The {subject} cannot be used: {problem[:1000].strip()}. Correct it or simplify it.")
        return Matcher(matcher, self._vocabulary, reply is not None or self._names_tokens(kind, text), forces)

    def _names_tokens(self, kind: str | None, text: str) -> bool:
        controls = self._vocabulary.tokenizer.control_tokens
        return kind == "grammar" and any(name in controls or name[1] == "[" for name in re.findall(r"<[^<>\s]+>", text))


def _prepared(line: re.Match[str]) -> str:
    """A tool's schema gets the same preparation as any other, and keeps its own style."""
    return line[1] + json.dumps({**PreparedSchema(line[2]).schema, "x-guidance": json.loads(line[2])["x-guidance"]})


def _text_of(options: Options) -> str:
    if options.json_schema is not None:
        return schema_text(options.json_schema)
    if options.choices is not None:
        return json.dumps(options.choices, ensure_ascii=False)
    if options.grammar is not None:
        return options.grammar.removeprefix("\ufeff").replace("\r\n", "\n")
    return options.regex or ""


def _lark(kind: str, text: str) -> tuple[str, bool]:
    """The structure in Lark, and whether all the text that it forces is short."""
    if kind == "grammar":
        if LARK_SIGN.search(text):
            return text, lark_forces_little(text)
        rules = read_gbnf(text)
        return gbnf_to_lark(rules), gbnf_forces_little(rules)
    if kind == "regex":
        return f"start: /{regex_to_lark(text, 'd')}/" if text else 'start: ""', repeats_little(text)
    literals = (json.dumps(choice, ensure_ascii=False).replace("\x7f", r"\u007f") for choice in json.loads(text))
    return f"start: CHOICE\nCHOICE: {' | '.join(literals)}", True
