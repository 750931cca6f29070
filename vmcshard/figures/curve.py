"""The figure of the magnetisation in a field."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcshard.figures import page
from vmcshard.reports.curve import Curve


def _staircase(axes: Axes, curve: Curve, ends: tuple[float, float], colour: str) -> None:
    """Draw M(h), with the error of each step's field. It goes on to the `ends` where M is known."""
    held = [plateau for plateau in curve.plateaus if not plateau.is_skipped]
    heights = np.array([plateau.magnetization for plateau in held])
    fields, errors = np.array([plateau.upper for plateau in held[:-1]]).T
    first = ends[0] if heights[0] in (0, -1) else fields[0]
    last = ends[1] if heights[-1] == 1 else fields[-1]
    label = page.plain(f" {curve.label}")  # legends skip labels that start with _
    axes.stairs(heights, [first, *fields, last], baseline=None, color=colour, lw=1.5, label=label)
    middles = (heights[1:] + heights[:-1]) / 2
    axes.errorbar(fields, middles, xerr=errors, fmt="none", color=colour, capsize=3)


def figure(title: str, curves: list[Curve]) -> Figure:
    """Return a figure with the staircase of each curve that has a step."""
    curves = [curve for curve in curves if len(curve.plateaus) > 1]
    fields = [0, *(p.upper.field for curve in curves for p in curve.plateaus if p.upper)]

    def draw(axes: Axes) -> None:
        for number, curve in enumerate(curves):
            _staircase(axes, curve, (1.1 * min(fields), 1.1 * max(fields)), f"C{number % 10}")
        operator = "S" if curves[0].units == "spin" else r"\sigma"
        axes.set(xlabel=rf"$h$ in $-h \sum {operator}^z$", ylabel=r"$M / M_\mathrm{sat}$")
        if 1 < len(curves) <= 10:
            axes.legend()

    return page.figure(title, [draw], (6, 4.4))
