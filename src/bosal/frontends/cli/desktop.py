"""bosal desktop"""

import argparse

from bosal.errors import require_extra
from bosal.frontends.cli.options import add_load_options, add_model_argument, load_options


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, required=False)
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    require_extra("desktop", "imgui_bundle", "glfw")
    from bosal.frontends.desktop.view.window import open_window

    open_window(arguments.model, load_options(arguments))
