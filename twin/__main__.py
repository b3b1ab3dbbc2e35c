"""Lets `python -m twin` stand for `crack-twin`."""

from twin.cli import main

main(prog_name="crack-twin")
