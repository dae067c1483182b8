"""The `bosal` command.

Each command is a module of this package, imported only when it is the one asked for. It has `configure(parser)`,
which declares its arguments, and `run(arguments)`, which returns an exit status or None, or raises a BosalError.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from bosal.errors import BosalError
from bosal.frontends.cli.console import complain
from bosal.frontends.cli.parser import Parser, UsageError, did_you_mean

COMMANDS = {
    "run": "Answer a prompt, or chat.",
    "transcript": "Print the messages of a session file.",
    "stdio": "Serve NDJSON requests on standard input and output.",
    "serve": "Serve an OpenAI-compatible HTTP API.",
    "desktop": "Open the desktop chat.",
    "batch": "Run a file of requests.",
    "pull": "Download a model.",
    "list": "List the stored models.",
    "rm": "Delete a stored model.",
    "convert": "Convert a folder of safetensors to a GGUF file.",
    "info": "Describe a model without loading its weights.",
    "tokens": "Turn text into token ids or back, or search the vocabulary.",
    "perplexity": "Measure how well a model predicts a text.",
    "ngrams": "Build, merge or evaluate n-gram tables for drafting.",
    "bench": "Measure prefill and decode speed.",
    "export": "Compile a model for C or WebAssembly.",
}
HELP = (
    "usage: bosal COMMAND [ARGUMENTS]\n\nRuns language models on this machine's CPU.\n\ncommands:\n"
    + "".join(f"  {name:12}{summary}\n" for name, summary in COMMANDS.items())
    + "\n`bosal COMMAND --help` describes a command, and `bosal --version` prints the version."
)
CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ends
# Libraries read these as they are imported. OpenBLAS would start a spinning thread on each core, though no kernel
# calls it, and pydantic would search every installed package for plugins.
QUICK_START = {"OPENBLAS_NUM_THREADS": "1", "PYDANTIC_DISABLE_PLUGINS": "__all__"}


def program() -> int:
    """`main` for a process that is Bosal's own, and so may have its environment and its collector set."""
    for name, value in QUICK_START.items():
        os.environ.setdefault(name, value)
    if sys.argv[1:2] == ["run"]:
        gc.set_threshold(500_000)  # start-up makes many objects and no garbage
    status = main()
    gc.freeze()  # or the interpreter would collect them all as it exits
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _dispatch(*(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
    except BosalError as error:
        complain(error)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        _discard_output()
        return CLOSED_PIPE
    except OSError as error:
        _discard_output()
        complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status or 0


def _dispatch(command: str | None = None, *words: str) -> int | None:
    if command is None:
        raise UsageError(f"Name a command.\n\n{HELP}")
    if command in ("-h", "--help", "help"):
        return _dispatch(words[0], "--help") if words else print(HELP)
    if command == "--version":
        from importlib.metadata import version

        return print("bosal", version("bosal"))
    if command not in COMMANDS:
        raise UsageError(f"Unknown command {command!r}.{did_you_mean(command, COMMANDS)} `bosal --help` lists them.")
    module = import_module(f"{__name__}.{command}")
    parser = Parser(f"bosal {command}", COMMANDS[command])
    module.configure(parser)
    status: int | None = module.run(parser.read(words))
    return status


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would report the failed write a second time."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
