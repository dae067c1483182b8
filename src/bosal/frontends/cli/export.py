"""bosal export"""

import argparse

from bosal.export.build import ExportOptions
from bosal.export.models import export_model
from bosal.export.native import CPUS
from bosal.frontends.cli.console import add_json_option, note, report, table
from bosal.frontends.cli.options import add_fields, add_model_argument, given_fields


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--target", choices=("c", "wasm"), default="c", help="Default: %(default)s.")
    parser.add_argument("--out", metavar="FOLDER", default=".", help="Where the files go. Default: the working folder.")
    parser.add_argument(
        "--cpu",
        metavar="NAME",
        help=f"The instruction set for C: {', '.join(CPUS)}. Default: native, the fastest of this machine.",
    )
    parser.add_argument("--force", action="store_true", help="Replace files that are not from an earlier export.")
    add_fields(parser, "model", ExportOptions, ())
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> None:
    chosen = {name: getattr(arguments, name) for name in ("target", "cpu", "force")}
    paths = export_model(
        arguments.model, arguments.out, progress=note, **chosen, **given_fields(arguments, ExportOptions)
    )
    sizes = {str(path): path.stat().st_size for path in paths}
    report(arguments, {"files": sizes}, table([(path, f"{count:,} bytes") for path, count in sizes.items()]))
