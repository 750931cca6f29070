"""The figure of an extrapolation."""

import functools
import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vmcshard.figures import page
from vmcshard.reports.extrapolation import Fit


def figure(fit: Fit) -> Figure:
    """Return a figure of the fit's points, its curve with an error band, and the value at x = 0."""

    def draw(axes: Axes, fit: Fit) -> None:
        x, mean, error = np.array([point[:3] for point in fit.points]).T
        along = np.linspace(0, 1.05 * x.max(), 50)
        line, band = fit.at(along)
        axes.fill_between(along, line - band, line + band, color="0.85", linewidth=0)
        axes.plot(along, line, "k", linewidth=0.8)
        axes.errorbar(x, mean, error, fmt="o", capsize=3, label="runs")
        label = f"{fit.mean:.7g} ± {fit.error:.2g}"
        axes.errorbar(0, fit.mean, fit.error, fmt="s", capsize=3, label=label)
        against = re.sub(r"L\^(.*)", r"$L^{\1}$", fit.against)
        axes.set(xlabel=against, ylabel=page.plain(fit.quantity.replace("_", " ")))
        axes.locator_params("x", nbins=5)
        axes.legend()

    return page.figure(
        "", [functools.partial(draw, fit=each) for each in (fit, fit.refined) if each], (6, 4.4)
    )
