"""The `vmcshard extrapolate` command, which fits a curve through finished runs."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vmcshard.cli import common
from vmcshard.errors import InputError
from vmcshard.quantities import checked, choice, up_to

if TYPE_CHECKING:
    from vmcshard.reports.extrapolation import Fit


def _record(fit: "Fit") -> dict[str, Any]:
    """Return a fit as --json prints it."""
    parts = {"points": [point._asdict() for point in fit.points]}
    return dataclasses.asdict(fit) | parts | {"refined": fit.refined and _record(fit.refined)}


def _print(fit: "Fit") -> None:
    titles = [fit.against, "value", "error", "seeds"] + ["kind"] * bool(fit.points[0].kind)
    rows = (
        [f"{p.x:.4g}", f"{p.mean:.8g}", f"{p.error:.2g}", len(p.runs), p.kind] for p in fit.points
    )
    common.print_table(titles, [row[: len(titles)] for row in rows])
    quality = "" if fit.chi_squared is None else f"  (χ² {fit.chi_squared:.2g} a degree of freedom)"
    curve = ", with the next power of 1 / L" * bool(fit.exponent)
    print(f"{fit.quantity} at {fit.against} = 0{curve}:  {fit.mean:.8g} ± {fit.error:.2g}{quality}")
    if fit.m:
        print(f"its root m = √(S(Q)/N), in units of S:  {fit.m['mean']:.5g} ± {fit.m['error']:.2g}")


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
        typer.Option(
            metavar="NAME", help="Fit this observable, or refined. [default: the energy per site]"
        ),
    ] = None,
    power: Annotated[
        float | None, typer.Option(metavar="P", help="With --by size, fit against 1/L^P.")
    ] = None,
    quadratic: Annotated[
        bool | None,
        typer.Option(
            "--quadratic/--linear",
            help="With --by size, add the next power of 1/L, such as 1/L^2, or leave it out. "
            "[default: add it for an order parameter on four sizes or more]",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option(metavar="FILE", help="Save the figure in this .png, .pdf or .svg file.")
    ] = Path("extrapolation.png"),
    as_json: common.Json = False,
) -> None:
    """Extrapolate runs to zero variance or infinite size.

    Fit a weighted line or parabola, print its limit with the error, and save a figure.
    """
    by = choice("--by", by, ("variance", "size"))
    common.figure_format(output, "--output")
    if checked("--power", Annotated[float, up_to(20)] | None, power) and by != "size":
        raise InputError("--power goes with --by size. Leave it out.")
    if quadratic and by != "size":
        raise InputError("--quadratic goes with --by size. Leave it out.")
    from vmcshard.figures.extrapolation import figure
    from vmcshard.reports import extrapolation

    fit = extrapolation.fit(directories, by, quantity, power, quadratic)
    common.save_figure(figure(fit), output)
    if as_json:
        common.print_json(_record(fit) | {"file": str(output)})
        return
    for each in filter(None, [fit, fit.refined]):
        _print(each)
    print(*(f"warning: {text}" for text in fit.warnings), f"saved in {output}", sep="\n")
