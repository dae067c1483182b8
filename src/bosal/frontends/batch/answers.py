"""Answers lines on one engine, drawing them only as it has room."""

import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from pydantic_core import from_json

from bosal.api.model import Model
from bosal.errors import BosalError, InvalidRequest, ModelClosed
from bosal.events import Completion
from bosal.frontends.batch.lines import Line
from bosal.frontends.batch.records import write_record
from bosal.frontends.openai.calls import CHAT_URL, TEXT_URL, Call, read_call
from bosal.frontends.openai.replies import Reply, finished
from bosal.frontends.openai.wire import Json, as_object, decode
from bosal.request import Request


@dataclass(frozen=True)
class Job:
    model: str  # what `bosal.load` is given
    name: str  # what the results call it
    from_input: str | None  # the name that the lines must agree on, unless the user chose the model
    load_options: Json


@dataclass
class _Row:
    line: Line
    custom_id: str | int
    call: Call
    outcomes: dict[int, Completion | BosalError] = field(default_factory=dict)


def answer_lines(job: Job, model: Model, lines: Iterable[Line], write: Callable[[bytes], None]) -> None:
    """`write` gets one record for each line, in the order that they finish."""
    places: dict[int, tuple[_Row, int]] = {}
    numbers = count()

    def requests() -> Iterator[Request]:
        for line in lines:
            try:
                fields = decode(line.data)
                row = _Row(line, _custom_id(fields), _read_call(job, line, fields))
            except BosalError as error:
                write(write_record(line, job.name, _custom_id_despite_errors(line), error))
                continue
            for choice, request in enumerate(row.call.requests):
                places[next(numbers)] = row, choice
                yield request

    for number, outcome in model.complete_many(requests()):
        row, choice = places.pop(number)
        row.outcomes[choice] = outcome
        if len(row.outcomes) == len(row.call.requests):
            write(write_record(row.line, job.name, row.custom_id, _result(job, model, row)))


def _result(job: Job, model: Model, row: _Row) -> Json | BosalError:
    try:
        completions = [finished(row.outcomes[choice]) for choice in range(len(row.outcomes))]
    except ModelClosed:  # no fault of the line's, so it stays to be answered
        raise
    except BosalError as error:
        return error
    return Reply(row.call, model, job.name).whole(completions)


def _custom_id(fields: Json) -> str | int:
    custom_id = fields.get("custom_id")
    if not isinstance(custom_id, str | int):
        raise InvalidRequest('The line has no custom_id. Write {"custom_id": TEXT, "url": ..., "body": ...}.')
    return custom_id


def _custom_id_despite_errors(line: Line) -> str | int | None:
    """A line with NaN, as data frames write for a missing value, is still matched with its result."""
    try:
        return _custom_id(as_object(from_json(line.data), "The line"))
    except (ValueError, BosalError):
        return None


def _read_call(job: Job, line: Line, fields: Json) -> Call:
    if line.is_repeat:
        raise InvalidRequest("An earlier line has this custom_id. Give each line its own.")
    if unknown := fields.keys() - {"custom_id", "method", "url", "body"}:
        raise InvalidRequest(f"The line has the field {reprlib.repr(min(unknown))}. Options belong in its body.")
    body = as_object(fields.get("body"), "body")
    url = fields.get("url", CHAT_URL if "messages" in body else TEXT_URL)
    if fields.get("method", "POST") not in ("POST", "post") or url not in (CHAT_URL, TEXT_URL):
        raise InvalidRequest(f"A line must be a POST to {CHAT_URL} or {TEXT_URL}.")
    call = read_call(body, chat=url == CHAT_URL)
    if call.stream:
        raise InvalidRequest("A batch cannot stream. Leave stream out.")
    if job.from_input and call.model not in (None, job.from_input):
        raise InvalidRequest(f"The job runs on {job.from_input!r}, which an earlier line names. Use a file per model.")
    return call
