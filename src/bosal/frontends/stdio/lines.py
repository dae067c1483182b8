"""From input lines to calls."""

import codecs
import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from pydantic_core import from_json

from bosal.errors import InvalidRequest
from bosal.frontends.stdio.calls import Call, Id
from bosal.frontends.wire import parse_json

MAX_LINE_BYTES = 2**26
MAX_ID_LENGTH = 1024
HEAD_BYTES = 160  # too few to reach the parser's limit on nesting


def read_calls(source: BinaryIO) -> Iterator[tuple[Call, InvalidRequest | None]]:
    """A call for each line that is not blank, with the reason if it cannot be run."""
    number = 0
    while line := source.readline(MAX_LINE_BYTES + 1):
        number += 1
        if len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
            id = _leading_id(line)
            while line and not line.endswith(b"\n"):
                line = source.readline(MAX_LINE_BYTES)
            yield _refused(id, f"Line {number} has more than {MAX_LINE_BYTES:,} bytes, which is the limit. Send less.")
        elif line := line.removeprefix(codecs.BOM_UTF8).strip():
            yield _parse(line, number)


def is_id(value: Any) -> bool:
    return type(value) is int or (type(value) is str and len(value) <= MAX_ID_LENGTH and value.isprintable())


def _parse(line: bytes, number: int) -> tuple[Call, InvalidRequest | None]:
    try:
        fields = parse_json(line, f"Line {number}")
    except InvalidRequest as error:
        return _refused(_id_despite_errors(line), str(error).replace(" at line 1 column", " at column"))
    if not isinstance(fields, dict):
        return _refused(None, f'Line {number} is not a JSON object. Send one such as {{"id":"1","op":"info"}}.')
    id, op = fields.pop("id", None), fields.pop("op", None)
    if not is_id(id):
        expected = f"a whole number, or a string of up to {MAX_ID_LENGTH:,} printable characters"
        return _refused(None, f"Line {number} needs an id: {expected}.")
    if not isinstance(op, str):
        return _refused(id, 'The request needs an op, such as "generate".')
    return Call(id, op, fields, len(line)), None


def _refused(id: Id | None, reason: str) -> tuple[Call, InvalidRequest]:
    return Call(id, "", {}, 0), InvalidRequest(reason)


def _id_despite_errors(line: bytes) -> Id | None:
    """A client waits for an answer under its id, even to a line with NaN, broken Unicode or deep nesting."""
    try:
        return _id_of(json.loads(line.decode(errors="replace")))
    except RecursionError:
        return _leading_id(line)
    except ValueError:
        return None


def _leading_id(line: bytes) -> Id | None:
    try:
        # Cutting at a comma keeps a number from being read in part.
        return _id_of(from_json(line[:HEAD_BYTES].rpartition(b",")[0], allow_partial=True))
    except ValueError:
        return None


def _id_of(fields: Any) -> Id | None:
    return fields["id"] if isinstance(fields, dict) and is_id(fields.get("id")) else None
