"""The `vmcshard curve` command, which gives M(h) from a scan over the total Sz."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from vmcshard.cli import common
from vmcshard.quantities import format_measured

if TYPE_CHECKING:
    from vmcshard.reports.curve import Curve, Plateau


def _record(plateau: "Plateau") -> dict[str, Any]:
    """Return a plateau as --json prints it."""
    edges = {"lower": plateau.lower, "upper": plateau.upper}
    found = plateau.sector._asdict() | {"magnetization": plateau.magnetization}
    found |= {name: edge and edge._asdict() for name, edge in edges.items()}
    return found | {"skipped": plateau.is_skipped}


def _print(curve: "Curve") -> None:
    def row(plateau: "Plateau") -> list[Any]:
        sector = plateau.sector
        edges = [edge and format_measured(*edge) for edge in (plateau.lower, plateau.upper)]
        numbers = f"{sector.total_sz:g}", f"{plateau.magnetization:.4f}"
        energy = format_measured(sector.energy, sector.error), sector.method
        return [*numbers, *(["skipped"] * 2 if plateau.is_skipped else edges), *energy]

    print(f"{curve.label}{': ' * bool(curve.label)}the ground state under {curve.field_term}")
    titles = ["total Sz", "M / M_sat", "from h", "to h", "energy at h = 0", "by"]
    common.print_table(titles, list(map(row, curve.plateaus)))


def curve(
    directory: common.Directory,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Save the figure in this .png, .pdf or .svg file. [default: DIR/curve.png]",
        ),
    ] = None,
    as_json: common.Json = False,
) -> None:
    """Give the magnetisation in a field, from a scan over total_sz.

    Print the edges of each plateau with their errors, and save a figure of M(h).
    """
    output = output or directory / "curve.png"
    common.figure_format(output, "--output")
    from vmcshard.figures.curve import figure
    from vmcshard.reports.curve import of_scan

    curves, warnings = of_scan(directory)
    if not as_json:  # first, so that a directory that cannot be written still gives the table
        for each in curves:
            _print(each)
        print("The errors include an estimate of how far each energy lies above the exact one.")
        print(*(f"warning: {text}\n" for text in warnings), sep="", end="")
    common.save_figure(figure(directory.resolve().name, curves), output)
    if not as_json:
        print(f"saved in {output}")
        return
    records = [
        {"values": each.values, "units": each.units, "plateaus": list(map(_record, each.plateaus))}
        for each in curves
    ]
    common.print_json({"curves": records, "warnings": warnings, "file": str(output)})
