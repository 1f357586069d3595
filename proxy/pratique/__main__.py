"""Runs the command line as `python -m pratique`."""

from pratique.cli import main

main()
