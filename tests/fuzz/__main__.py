"""Fuzzes one target with atheris, under caps on memory and time. Further options are libFuzzer's.

python -m tests.fuzz stored.model_file -max_total_time=60

A target is a function of bytes in a module of this folder. It fails by crashing, hanging or raising.
"""

import importlib
import sys

import atheris

CAPS = ["-rss_limit_mb=2048", "-timeout=60", "-max_total_time=60", "-len_control=0"]

module, _, function = sys.argv[1].rpartition(".")
with atheris.instrument_imports(include=["bosal"], exclude=["bosal.jit", "bosal.backends"]):
    target = getattr(importlib.import_module(f"tests.fuzz.{module}"), function)
atheris.Setup([sys.argv[0], *CAPS, *sys.argv[2:]], target)
atheris.Fuzz()
