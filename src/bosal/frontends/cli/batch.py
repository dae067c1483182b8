"""bosal batch"""

import argparse
from pathlib import Path

from bosal.errors import require_extra
from bosal.frontends.batch.job import on_this_machine, run_job
from bosal.frontends.cli.console import note, progress_bar
from bosal.frontends.cli.options import add_load_options, load_options
from bosal.frontends.cli.parser import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="IN.jsonl", type=Path, help="Requests, in OpenAI's batch format.")
    parser.add_argument("output", metavar="OUT.jsonl", type=Path, help="Results. The job resumes from what is there.")
    parser.add_argument("--model", help="Answer every line with this model. By default, the one that the lines name.")
    parser.add_argument("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT, or auto.")
    parser.add_argument("--replicas", type=int, metavar="N", help="Engines on Ray. By default, as many as fit.")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    options, execute = load_options(arguments), on_this_machine(note)
    if arguments.ray is not None:
        require_extra("ray", "ray", "pyarrow")
        from bosal.frontends.batch.cluster import on_ray

        execute = on_ray(arguments.ray, arguments.replicas)
    elif arguments.replicas is not None:
        raise UsageError("--replicas applies only to a cluster. Add --ray ADDRESS.")
    with progress_bar("Answering lines") as advance:
        summary = run_job(arguments.input, arguments.output, arguments.model, options, execute, advance)
    earlier = f" ({summary.resumed} from an earlier run)" if summary.resumed else ""
    note(f"{arguments.output} has {summary.lines} results{earlier}, and {summary.failed} of them are errors.")
