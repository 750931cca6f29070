"""Arranges panels on a page, in type that is large enough for a slide."""

from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Panel = Callable[[Axes], Any]
"""A function that draws one panel on the axes that it is given."""
_STYLE: Any = {"font.size": 12, "legend.fontsize": 10, "axes.formatter.useoffset": False}


def figure(title: str, panels: list[Panel], size: tuple[float, float] = (4.8, 3.7)) -> Figure:
    """Return a figure with the panels in up to three columns. `size` is one panel's, in inches."""
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(_STYLE):
        page = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        for index, panel in enumerate(panels, 1):
            panel(page.add_subplot(rows, columns, index))
        page.suptitle(title, parse_math=False)
    return page


def plain(text: str) -> str:
    """Escape dollar signs, since Matplotlib reads the text between two of them as a formula."""
    return text.replace("$", r"\$")
