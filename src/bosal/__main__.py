import sys

from bosal.frontends.cli import program

sys.exit(program())
