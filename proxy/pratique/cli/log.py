"""`pratique log`."""

import typer

app = typer.Typer(help="Read and verify the evidence.")
