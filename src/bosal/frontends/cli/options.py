"""The fields of `LoadOptions` and `Options` as flags. Those classes alone hold the names, defaults and limits."""

import argparse
import contextlib
from collections.abc import Callable, Collection
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

import bosal
from bosal.errors import InvalidRequest
from bosal.frontends.cli.console import note
from bosal.frontends.cli.inputs import read_text, typed_text
from bosal.frontends.wire import parse_json
from bosal.request import LoadOptions, Options, Validated

if TYPE_CHECKING:
    from bosal.api.model import Model

FROM_FILES = ("grammar", "json_schema", "tools")


def add_model_argument(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        nargs=None if required else "?",
        help="A GGUF file, a folder of safetensors, owner/name[:QUANTIZATION] on the hub, or an alias such as smollm2.",
    )


def add_load_options(parser: argparse.ArgumentParser) -> None:
    add_fields(parser, "loading", LoadOptions, ())


def add_request_options(parser: argparse.ArgumentParser) -> None:
    add_fields(parser, "request", Options, ("use",))  # a command has no registered grammars


def load_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return given_fields(arguments, LoadOptions)


def request_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, checked, so that a mistake shows before a model loads."""
    return given_fields(arguments, Options)


def load_model(arguments: argparse.Namespace, wait: bool = True) -> "Model":
    return bosal.load(arguments.model, wait=wait, progress=note, **load_options(arguments))


def given_fields(arguments: argparse.Namespace, options: type[Validated]) -> dict[str, Any]:
    given = {name: value for name, value in vars(arguments).items() if name in options.model_fields}
    if given:
        options.model_validate(given)
    return given


def add_fields(parser: argparse.ArgumentParser, title: str, options: type[Validated], omit: Collection[str]) -> None:
    group = parser.add_argument_group(title, argument_default=argparse.SUPPRESS)
    for name, field in options.model_fields.items():
        if name in omit:
            continue
        flag, form = f"--{name.replace('_', '-')}", _form(name, field)
        explanation = f"{field.description}{form.pop('help', '')}"
        if field.default not in (None, (), {}):
            explanation += f" Default: {field.default}."
        if name not in FROM_FILES:
            group.add_argument(flag, help=explanation, **form)
            continue
        either = group.add_mutually_exclusive_group()
        either.add_argument(flag, help=explanation, **form)
        read = _from_file(form["type"])
        either.add_argument(f"{flag}-file", dest=name, type=read, metavar="PATH", help="The same, from a file.")


def _form(name: str, field: FieldInfo) -> dict[str, Any]:
    """How a field's type is written on a command line, as keywords of `add_argument`."""
    members = _members(field.annotation)
    kind, parts = get_origin(members[0]) or members[0], get_args(members[0])

    def from_json(word: str) -> Any:
        return _json_option(word, f"--{name.replace('_', '-')}")

    if kind is bool:
        return {"action": argparse.BooleanOptionalAction}
    if kind in (int, float):
        return {"type": kind, "metavar": "N"}
    if kind is Literal:
        return {"type": lambda word: from_json(word) if word[:1] == "{" else word, "metavar": "|".join(parts)}
    if kind is tuple and _members(parts[0]) == [str]:
        return {"action": "append", "type": typed_text, "metavar": "TEXT", "help": " Give it once for each."}
    if kind is dict and _members(parts[1]) == [float]:
        return {"action": _Numbers, "metavar": "KEY=N", "help": " Give it once for each, or as a JSON object."}
    if kind in (tuple, dict):
        return {"type": from_json, "metavar": "JSON"}
    return {"type": typed_text, "metavar": "TEXT"}


def _members(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [plain for member in get_args(annotation) for plain in _members(member)]
    return [annotation]


def _from_file(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return read_text if parse is typed_text else lambda path: _json_option(read_text(path), path)


def _json_option(text: str, source: str) -> Any:
    # To the options, null means "not given", which would leave the output unconstrained without a word.
    if (value := parse_json(text, source)) is None:
        raise InvalidRequest(f"{source} holds only null. Give a JSON object or list.")
    return value


class _Numbers(argparse.Action):
    """Gathers `KEY=N` pairs and JSON objects into one dictionary."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        numbers: dict[str, Any] = vars(namespace).setdefault(self.dest, {})
        word = typed_text(values)
        if word.startswith("{") and word.endswith("}"):
            return numbers.update(parse_json(word, option_string))
        key, _, number = word.rpartition("=")
        with contextlib.suppress(ValueError):
            if key:
                return numbers.update({key: float(number)})
        raise argparse.ArgumentError(self, f"expected KEY=NUMBER or a JSON object, not {word!r}")
