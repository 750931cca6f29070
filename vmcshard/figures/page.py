"""Panels on a page, in type that is large enough for a slide."""

from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Panel = Callable[[Axes], Any]
_STYLE: Any = {"font.size": 12, "legend.fontsize": 10, "axes.formatter.useoffset": False}


def figure(title: str, panels: list[Panel], size: tuple[float, float] = (4.8, 3.7)) -> Figure:
    columns = len(panels) if len(panels) < 4 else 2 if len(panels) == 4 else 3
    rows = -(-len(panels) // columns)
    with matplotlib.rc_context(_STYLE):
        page = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        for index, panel in enumerate(panels, 1):
            panel(page.add_subplot(rows, columns, index))
        page.suptitle(title, parse_math=False)
    return page


def plain(text: str) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return text.replace("$", r"\$")
