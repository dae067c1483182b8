"""The Jinja environment of `transformers`, in which every step of a template is held to the current `Budget`."""

import functools
import json
from collections.abc import Callable, Iterable, Sized
from datetime import datetime
from typing import Any, ClassVar

from jinja2 import TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from bosal.text.chat import growth
from bosal.text.chat.budget import check_bits, check_size, current

GATHERING_FILTERS = {"batch", "groupby", "join", "list", "max", "min", "slice", "sort", "sum", "unique"}
CONSTANT_FILTERS = {"count", "d", "default", "first", "items", "last", "length"}  # they take no time, and build nothing
SEARCHING_TESTS = {"in", "lower", "upper", "eq", "equalto", "ne", "lt", "le", "gt", "ge", "lessthan", "greaterthan"}
DICT_ATTRIBUTES = frozenset(dir(dict))


class Refusal(TemplateError):
    """The template's own verdict on a conversation."""


class QuietNamespace(Namespace):
    """What it holds can change after it is weighed, so it does not show that."""

    def __repr__(self) -> str:
        return "<Namespace>"


def limited(function: Callable[..., Any], check: growth.Check | None, gathers: bool = False) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0  # such a filter gets Jinja's state before its subject

    @functools.wraps(function)
    def step(*arguments: Any, **keywords: Any) -> Any:
        budget = current()
        if check:
            check(*arguments[first:], **keywords)
        if gathers:
            subject, *rest = arguments[first:]
            between = sum(map(budget.weigh, (*rest, *keywords.values())))
            arguments = (*arguments[:first], budget.gathered(subject, between), *rest)
        return budget.keep(function(*arguments, **keywords))

    return step


def joined(pieces: Iterable[str]) -> str:
    kept, size = [], 0
    for piece in pieces:
        check_size(size := size + len(piece))
        kept.append(piece)
    return current().keep("".join(kept))


def sliced(part: Any) -> Any:
    """A part weighs no more than the whole."""
    current().pause(len(part) if isinstance(part, Sized) else 0)
    return part


@pass_context  # which keeps Jinja from working outputs out while it compiles
def shown(context: Context, value: Any) -> Any:
    return value if isinstance(value, str) else current().keep(str(value))


def raise_exception(message: Any) -> None:
    raise Refusal(str(message))


def strftime_now(form: str) -> str:
    growth.narrow(None, form)
    return datetime.now().strftime(form)


def to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Unlike Jinja's filter, it keeps the order of keys and escapes nothing for HTML."""
    encoder = json.JSONEncoder(ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
    if indent is None and max(map(len, separators or [""])) <= 2:
        return encoder.encode(value)
    # Indents can make a deeply nested tool hundreds of times its size, so such a text is measured as it grows.
    return joined(current().each(encoder.iterencode(value)))


class GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class Sandbox(ImmutableSandboxedEnvironment):
    """It runs trees that `rewriting.Rewriter` has visited."""

    intercepted_binops = frozenset({"+", "*", "**", "%"})
    concat: ClassVar[Any] = staticmethod(joined)  # type: ignore[misc]

    def __init__(self) -> None:
        extensions = [loopcontrols, GenerationTag]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False, finalize=shown)
        del self.globals["lipsum"]
        self.globals.update(raise_exception=raise_exception, strftime_now=strftime_now, namespace=QuietNamespace)
        self.filters["tojson"] = to_json
        for name in self.filters.keys() - CONSTANT_FILTERS:
            self.filters[name] = limited(self.filters[name], growth.FILTERS.get(name), name in GATHERING_FILTERS)
        tests: dict[str, Any] = self.tests
        for name in {*SEARCHING_TESTS, *growth.TESTS, *(name for name in tests if not name.isalpha())}:
            tests[name] = limited(tests[name], growth.TESTS.get(name))
        self.filters.update(
            _each=lambda items: current().each(items),
            _gathered=lambda items: current().gathered(items),
            _joined=lambda operands: joined(map(str, operands)),
            _kept=lambda value: current().keep(value),
            _sliced=sliced,
        )

    def is_safe_attribute(self, subject: Any, name: str, value: Any) -> bool:
        return name not in growth.BARRED_METHODS and super().is_safe_attribute(subject, name, value)

    def getattr(self, subject: Any, name: str) -> Any:
        if type(subject) is dict and name not in DICT_ATTRIBUTES:  # Jinja finds this out by way of two exceptions
            return subject[name] if name in subject else self.undefined(obj=subject, name=name)
        return super().getattr(subject, name)

    def getitem(self, subject: Any, key: Any) -> Any:
        current().pause()  # filters that take an `attribute` come here for each item
        return super().getitem(subject, key)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        budget = current()
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        given = {key: value for key, value in keywords.items() if key not in ("_loop_vars", "_block_vars")}
        if isinstance(function, LoopContext) and arguments:
            arguments = (budget.each(arguments[0]),)
        elif isinstance(subject := getattr(method, "__self__", None), str):
            if method.__name__ == "join" and arguments:
                arguments = (budget.gathered(arguments[0], len(subject)),)
            elif check := growth.METHODS.get(method.__name__):
                check(subject, *arguments, **given)
        elif subject is None:  # a macro, or another function that may keep its arguments together
            check_size(sum(map(budget.weigh, (*arguments, *given.values()))))
        budget.pause()
        return budget.keep(super().call(context, function, *arguments, **keywords))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = current()
        if operator == "+":
            return budget.keep(budget.add(left, right) if type(left) is list else left + right)
        if operator == "%":
            growth.percent(left, right)
        elif isinstance(left, int) and isinstance(right, int):
            check_bits(left.bit_length() * right if operator == "**" and abs(left) > 1 else 0)
        elif isinstance(left, int) or isinstance(right, int):
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            check_size(budget.weigh(repeated) * times)
        return budget.keep(self.binop_table[operator](left, right))
