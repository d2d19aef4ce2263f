"""Printing report/'s tables, whose verdicts are coloured."""

import os
from collections.abc import Iterable

import typer


def show(lines: Iterable[str]) -> None:
    """Colour is dropped when the output is not a terminal."""
    typer.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)
