"""Draws a lattice with its numbered sites, and the bonds and groups of sites that have terms."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from vmcshard.figures import page

_MOST_NUMBERED = 300
"""The largest number of sites for which the drawing shows their numbers."""


class Sketch(NamedTuple):
    """The sites and bonds of a lattice that is to be drawn."""

    title: str
    positions: np.ndarray
    """The sites' positions, of shape (sites, dimensions)."""
    bonds: dict[str, tuple[np.ndarray, np.ndarray]]
    """The bonds of each name: their pairs of sites, and the vectors from first to second site."""
    directed: Collection[str] = ()
    """The names of the bonds and groups whose order matters, which get arrows."""
    groups: Mapping[str, tuple[np.ndarray, np.ndarray]] = {}
    """The triangles, plaquettes or clusters of each name: the first site of each, and the vectors
    from that to all its sites."""


def flat(points: np.ndarray) -> Any:
    """Project points in one to three dimensions onto the page, with the z axis drawn obliquely."""
    return points @ np.array([[1, 0], [0, 1], [0.42, 0.27]])[: points.shape[-1]]


def _lines(starts: np.ndarray, vectors: np.ndarray, share: float, bulge: float) -> np.ndarray:
    """Return the paths along which bonds are drawn, with the shape (bonds, 13, 2).

    Each path leaves its start along its vector, and covers the fraction `share` of it. It arcs
    upwards by `bulge` times its length, so that the bonds of a chain do not hide each other.
    """
    along = np.linspace(0, share, 13)[:, None, None]
    height = 4 * bulge * along * (1 - along) * np.linalg.norm(vectors, axis=1)[:, None] * [0, 1]
    return (starts + along * vectors + height).swapaxes(0, 1)


def _arrows(
    axes: Axes,
    ends: np.ndarray,
    vectors: np.ndarray,
    inside: np.ndarray,
    bulge: float,
    colour: str,
    size: float = 1,
) -> None:
    """Draw an arrow on each bond, and on both halves of one that crosses the boundary."""
    leaving = _lines(ends[:, 0], vectors, 0.5, bulge)[:, -2:]
    arriving = _lines(ends[~inside, 1], -vectors[~inside], 0.5, bulge)[:, :-3:-1]
    tails, heads = np.concatenate([leaving, arriving]).swapaxes(0, 1)
    along = (heads - tails) / np.linalg.norm(heads - tails, axis=1, keepdims=True)
    length = size * float(np.clip(2 / len(ends) ** 0.5, 0.04, 0.2))
    shape: Any = {"width": length / 10, "headwidth": 7, "headlength": 10, "headaxislength": 8}
    axes.quiver(
        *heads.T, *along.T, color=colour, pivot="middle", units="inches", scale=1 / length, **shape
    )


def _polygons(axes: Axes, corners: np.ndarray, label: str, colour: str, is_directed: bool) -> None:
    """Draw groups of sites (groups, sites, 2) at half their size, so that they stay apart."""
    corners = (corners + corners.mean(axis=1, keepdims=True)) / 2
    style: Any = {"facecolors": (colour, 0.2), "edgecolors": colour, "linewidths": 0.8}
    axes.add_collection(PolyCollection(list(corners), label=label, **style))
    if is_directed or corners.shape[1] == 1:
        axes.scatter(corners[:, 0, 0], corners[:, 0, 1], s=14, c=colour, zorder=5)
    if is_directed and corners.shape[1] > 1:
        ends, inside = corners[:, :2], np.ones(len(corners), bool)
        _arrows(axes, ends, ends[:, 1] - ends[:, 0], inside, 0, colour, 0.6)


def _draw(axes: Axes, sketch: Sketch) -> None:
    """Draw the sites and bonds. A bond that crosses the boundary becomes two dotted halves."""
    places, is_chain = flat(sketch.positions), sketch.positions.shape[1] == 1
    for number, (name, (pairs, vectors)) in enumerate(sketch.bonds.items()):
        ends, vectors, bulge = places[pairs], flat(vectors), 0.25 * is_chain * bool(number)
        inside = np.isclose(ends[:, 0] + vectors, ends[:, 1], atol=1e-6).all(axis=1)
        style: Any = {"colors": f"C{number % 10}", "linewidths": 2.2 if number < 3 else 1}
        label = page.plain(f" {name} ({len(pairs)})")  # legends skip labels that start with _
        whole = _lines(ends[inside, 0], vectors[inside], 1, bulge)
        axes.add_collection(LineCollection(list(whole), label=label, **style))
        for side, sign in ((0, 1), (1, -1)):
            stubs = _lines(ends[~inside, side], sign * vectors[~inside], 0.5, bulge)
            axes.add_collection(LineCollection(list(stubs), linestyles=(0, (1, 1)), **style))
        if name in sketch.directed:
            _arrows(axes, ends, vectors, inside, bulge, style["colors"])
    for number, (name, (first, spans)) in enumerate(sketch.groups.items(), len(sketch.bonds)):
        corners = places[first, None] + flat(spans)
        if is_chain:  # the groups would all lie on one line
            corners[..., 1] -= 0.3 * (2 + first[:, None] % spans.shape[1])
        label = page.plain(f" {name} ({len(first)})")
        _polygons(axes, corners, label, f"C{number % 10}", name in sketch.directed)
    size = float(np.clip(20_000 / len(places), 4, 330))
    axes.scatter(places[:, 0], places[:, 1], s=size, c="w", edgecolors="0.3", zorder=3)
    for site, (x, y) in enumerate(places if len(places) <= _MOST_NUMBERED else ()):
        axes.text(x, y, str(site), ha="center", va="center", size=0.5 * size**0.5, zorder=4)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    if count := len(sketch.bonds) + len(sketch.groups):
        title = "dotted bonds cross the boundary"
        title += "; arrows leave a term's first site" * bool(sketch.directed)
        axes.figure.legend(
            loc="outside lower center", ncols=min(count, 2 if sketch.groups else 4), title=title
        )


def figure(sketch: Sketch) -> Figure:
    is_chain = sketch.positions.shape[1] == 1
    return page.figure(
        sketch.title, [lambda axes: _draw(axes, sketch)], (8, 3 if is_chain else 6.5)
    )
