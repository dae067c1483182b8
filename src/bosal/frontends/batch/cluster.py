"""The same job on Ray Data, with one engine in each actor. Only the driver touches the input and the output."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import pyarrow
import ray
import ray.data
from ray.exceptions import RayError

from bosal.api.loading import load
from bosal.api.model import Model
from bosal.errors import BosalError, InvalidRequest
from bosal.frontends.batch.answers import Job, answer_lines
from bosal.frontends.batch.job import Executor, Write
from bosal.frontends.batch.lines import Line

PARCEL_LINES = 32  # an actor's unit of work, and so the most that it holds unsaved in each of its two calls
WAVE_BYTES = 256 * 2**20  # how much of the input the cluster holds at a time
WAVE_LINES = 100_000

Columns = dict[str, Any]


class Replica:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._model: Model | None = None
        self._problem = ""
        try:
            self._model = load(job.model, download=job.from_input is None, **job.load_options)
        except BosalError as error:  # Ray would restart an actor that raises here, and bury the message
            self._problem = str(error)

    def __call__(self, parcel: Columns) -> Columns:
        records: list[bytes] = []
        if self._model:
            rows = zip(parcel["number"].tolist(), parcel["data"], parcel["is_repeat"].tolist(), strict=True)
            answer_lines(self._job, self._model, (Line(*row) for row in rows), records.append)
        return {"records": [b"".join(records).decode()], "problem": [self._problem]}


def on_ray(address: str, replicas: int | None) -> Executor:
    """Only a cluster that is running is joined: one that Ray starts asks cloud metadata services where it is."""
    if (os.environ.get("RAY_ADDRESS") if address == "auto" else address) == "local":
        raise InvalidRequest("--ray joins a cluster, and starts none. To run on this machine, leave it out.")

    def execute(job: Job, lines: Iterator[Line], write: Write) -> None:
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError) as error:
            raise InvalidRequest(f"Cannot reach Ray at {address!r}: {error} Check the address.") from None
        try:
            _run(job, replicas, lines, write)
        except RayError as error:
            raise BosalError(f"The job stopped on Ray. Run it again to resume it. Ray says: {error}") from None
        # Not after a failure: shutting down under a running dataset can end the process before the cause is printed.
        ray.shutdown()

    return execute


def _run(job: Job, replicas: int | None, lines: Iterator[Line], write: Write) -> None:
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    ray.data.DataContext.get_current().enable_progress_bars = False
    threads, replicas = _layout(job.load_options.get("threads"), replicas)
    job = replace(job, load_options=job.load_options | {"threads": threads})
    while parcels := list(_wave(lines)):
        # With two calls at a time in an actor, one parcel fills the seats that the other's last lines leave.
        actors = ray.data.ActorPoolStrategy(
            size=min(replicas, len(parcels)), max_concurrent_calls_per_actor=2, enable_true_multi_threading=True
        )
        results = ray.data.from_arrow(parcels).map_batches(
            Replica, fn_constructor_args=(job,), batch_size=None, compute=actors, num_cpus=threads
        )
        problem = ""
        for result in results.iter_rows():
            problem = problem or result["problem"]
            for record in result["records"].encode().splitlines(keepends=True):
                write(record)
        if problem:
            raise BosalError(f"A node cannot load the model. {problem}")


def _layout(threads: int | None, replicas: int | None) -> tuple[int, int]:
    """The CPUs of an actor, and how many actors there are."""
    members = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = [cpus for node in members if node["Alive"] and (cpus := int(node["Resources"].get("CPU", 0)))]
    threads = threads or min(nodes, default=1)
    fitting = sum(cpus // threads for cpus in nodes)
    if not 1 <= (replicas := fitting if replicas is None else replicas) <= fitting:
        raise InvalidRequest(
            f"The cluster has room for {fitting} replicas of {threads} threads. Change --replicas or --threads."
        )
    return threads, replicas


def _wave(lines: Iterator[Line]) -> Iterator[pyarrow.Table]:
    size = 0
    for _ in range(WAVE_LINES // PARCEL_LINES):
        if size > WAVE_BYTES or not (parcel := list(islice(lines, PARCEL_LINES))):
            return
        size += sum(len(line.data) for line in parcel)
        yield pyarrow.Table.from_pylist([line._asdict() for line in parcel])
