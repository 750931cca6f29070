"""The `vmcshard extrapolate` command, which fits a straight line through finished runs."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from vmcshard.cli import common
from vmcshard.errors import InputError
from vmcshard.quantities import checked, choice, up_to


def extrapolate(
    directories: Annotated[
        list[Path],
        typer.Argument(metavar="DIR...", help="Fit the runs or scans in these directories."),
    ],
    by: Annotated[
        str,
        typer.Option(
            metavar="variance|size", help="Extrapolate to zero variance or to infinite size."
        ),
    ],
    quantity: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Fit this observable. [default: the energy per site]"),
    ] = None,
    power: Annotated[
        float | None, typer.Option(metavar="P", help="With --by size, fit against 1/L^P.")
    ] = None,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Save the figure in this .png, .pdf or .svg file.")
    ] = Path("extrapolation.png"),
    as_json: common.Json = False,
) -> None:
    """Extrapolate runs to zero variance or infinite size.

    Fit a weighted straight line, print its limit with the error, and save a figure.
    """
    by = choice("--by", by, ("variance", "size"))
    common.figure_format(output, "--output")
    if checked("--power", Annotated[float, up_to(20)] | None, power) and by != "size":
        raise InputError("--power goes with --by size. Leave it out.")
    from vmcshard.figures.extrapolation import figure
    from vmcshard.reports import extrapolation

    fit = extrapolation.fit(directories, by, quantity, power)
    common.save_figure(figure(fit), output)
    if as_json:
        points = [point._asdict() for point in fit.points]
        common.print_json(dataclasses.asdict(fit) | {"points": points, "file": str(output)})
        return
    rows = [[f"{p.x:.4g}", f"{p.mean:.8g}", f"{p.error:.2g}", len(p.runs)] for p in fit.points]
    common.print_table([fit.against, "value", "error", "seeds"], rows)
    quality = "" if fit.chi_squared is None else f"  (χ² {fit.chi_squared:.2g} a degree of freedom)"
    print(f"{fit.quantity} at {fit.against} = 0:  {fit.mean:.8g} ± {fit.error:.2g}{quality}")
    print(*(f"warning: {text}" for text in fit.warnings), f"saved in {output}", sep="\n")
