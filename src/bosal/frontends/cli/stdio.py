"""bosal stdio"""

import argparse
import os
import signal
import sys

from bosal.frontends.cli.console import note
from bosal.frontends.cli.options import add_load_options, add_model_argument, load_options
from bosal.frontends.cli.parser import UsageError
from bosal.frontends.stdio.server import Server


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, required=False)
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    options = load_options(arguments)
    if options and arguments.model is None:
        raise UsageError('Loading options need a MODEL. Name one, or put them in the "load" request.')
    # The protocol gets its own descriptor, and whatever a library prints goes to standard error.
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        # Python cannot exit while a thread is reading sys.stdin itself.
        source = os.fdopen(os.dup(0), "rb")
        load = None if arguments.model is None else {"model": arguments.model, **options}
        try:
            Server(source, output, note).serve(load)
        except KeyboardInterrupt:  # an orderly exit would wait for threads that write to a client that is not reading
            os._exit(128 + signal.SIGINT)
