"""The `vmcshard plot` command, which draws a run or a scan from its stored results."""

import math
from pathlib import Path
from typing import Annotated

import typer

from vmcshard.cli import common
from vmcshard.errors import InputError
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory


def plot(
    directory: common.Directory,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Save the figure in this .png, .pdf or .svg file. [default: DIR/plot.png]",
        ),
    ] = None,
    reference: Annotated[
        float | None, typer.Option(metavar="ENERGY", help="Compare the run with this energy.")
    ] = None,
) -> None:
    """Plot a run or a scan, with whatever has been measured."""
    output = output or directory / "plot.png"
    common.figure_format(output, "--output")
    if reference is not None and not math.isfinite(reference):
        raise InputError(f"--reference must be a finite energy, not {reference}.")
    from vmcshard.figures import run, scan

    points = ScanDirectory(directory)
    figure = (
        scan.figure(points) if points.exists else run.figure(RunDirectory(directory), reference)
    )
    common.save_figure(figure, output)
    print(f"saved in {output}")
