"""Panels that show correlations on the lattice, and the structure factor in momentum space."""

import functools
import itertools
from typing import Any

import numpy as np
import scipy.spatial
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm

from vmcshard.estimators.jackknife import Average
from vmcshard.figures.lattice import flat
from vmcshard.figures.page import Panel


def _matrix(axes: Axes, matrix: np.ndarray, label: str, index: str) -> None:
    """Draw a correlation matrix as an image, without the diagonal, which would set the scale."""
    shown = np.ma.masked_array(matrix, np.eye(len(matrix), dtype=bool))
    axes.figure.colorbar(axes.imshow(shown, cmap="RdBu_r", norm=CenteredNorm()), label=label)
    axes.set(xlabel=index, ylabel=index)
    axes.locator_params(integer=True)


def _central(places: np.ndarray) -> int:
    """Return the index of the point that is nearest to the centre of all the points."""
    return int(np.linalg.norm(places - places.mean(axis=0), axis=1).round(6).argmin())


def _short(ends: np.ndarray) -> np.ndarray:
    """Return a mask of the bonds that do not cross the boundary, judged by their lengths.

    `ends` holds the positions of the bonds' sites, with the shape (bonds, 2, 2).
    """
    lengths = np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1)
    return lengths < 1.8 * lengths.min(initial=np.inf)


def _as_map(axes: Axes, title: str) -> None:
    """Style the axes as a map of the lattice, with a title, equal scales and no frame."""
    axes.set_aspect("equal")
    axes.margins(0.1)
    axes.set_axis_off()
    axes.set_title(title, size="medium")


def _correlations(axes: Axes, found: Any) -> None:
    """Draw the spin correlations with a central site, on a map or, for a chain, against distance.

    If the sites have no positions or do not lie in a plane, draw the whole matrix instead.
    """
    if found.positions is None or np.ptp(found.positions[:, 2:], axis=0).any():
        return _matrix(axes, found.mean, "spin correlation", "site")
    places = flat(found.positions)
    site = _central(places)
    others = np.arange(len(places)) != site
    values = found.mean[site, others]
    if not np.ptp(places, axis=0).all():
        apart = (places - places[site]).sum(axis=1)[others]
        axes.errorbar(apart, values, found.error[site, others], fmt="o")
        axes.axhline(0, color="k", linewidth=0.6)
        axes.set(xlabel=f"distance from site {site}", ylabel="spin correlation")
        return None
    ends, size = places[found.bonds], min(9000 / len(places), 420)
    axes.add_collection(LineCollection(list(ends[_short(ends)]), colors="0.75", zorder=0))
    areas = size * (0.15 + 0.85 * np.abs(values) / (np.abs(values).max() or 1))
    style: Any = {"cmap": "RdBu_r", "norm": CenteredNorm(), "edgecolors": "0.3", "linewidths": 0.5}
    axes.figure.colorbar(
        axes.scatter(places[others, 0], places[others, 1], s=areas, c=values, **style)
    )
    axes.plot(*places[site], "k*", markersize=size**0.5)
    return _as_map(axes, "spin correlation with ★")


def _dimers(axes: Axes, found: Any) -> None:
    """Draw the lattice with each bond coloured by a value.

    `found` is either the observable `dimers`, with a spin correlation for each bond, or the matrix
    of dimer correlations, of which the row of a central bond is shown.
    """
    ends = flat(found.positions)[found.bonds]
    kept = np.flatnonzero(_short(ends))
    values, title = found.mean, "spin correlation on each bond"
    if values.ndim == 2:
        bond = kept[_central(ends[kept].mean(axis=1))]
        axes.plot(*ends[bond].T, "k", linewidth=6, solid_capstyle="butt")
        values, kept = values[bond], kept[kept != bond]
        title = "dimer correlation with the black bond"
    widths = 1 + 6 * np.abs(values[kept]) / (np.abs(values[kept]).max(initial=0) or 1)
    lines = LineCollection(
        list(ends[kept]),
        array=values[kept],
        cmap="coolwarm",
        norm=CenteredNorm(),
        linewidths=widths,
    )
    axes.figure.colorbar(axes.add_collection(lines))
    axes.plot(*flat(found.positions).T, "k.", zorder=3)
    _as_map(axes, title)


def _along_a_line(axes: Axes, found: Any) -> None:
    """Plot the structure factor against q, for momenta that vary along only one axis."""
    q = found.momenta / np.pi
    along = q[:, np.ptp(q, axis=0).argmax()]
    order = along.argsort()
    axes.errorbar(along[order], found.mean[order], found.error[order], fmt="o-")
    axes.set(xlabel="q / π", ylabel="structure factor")


def _through_the_peak(axes: Axes, found: Any) -> None:
    """Draw the structure factor as dots, in the (q_x, q_y) plane that contains its peak."""
    q = found.momenta / np.pi
    plane = np.isclose(q[:, 2:], q[found.mean.argmax(), 2:]).all(axis=1)
    size = min(12_000 / plane.sum(), 700)
    dots = axes.scatter(q[plane, 0], q[plane, 1], c=found.mean[plane], s=size, vmin=0)
    axes.figure.colorbar(dots, label="structure factor")
    axes.set(xlabel="$q_x$ / π", ylabel="$q_y$ / π", aspect="equal")
    axes.margins(0.17)


def _in_the_zone(axes: Axes, found: Any, correlations: Any) -> None:
    """Draw the structure factor of a planar lattice as an image, and outline the Brillouin zone.

    Each pixel takes the value at the nearest momentum of the cluster. With several sites in a cell,
    S(q) may not repeat after one zone, and more zones are then shown.
    """
    reciprocal, sites = 2 * np.pi * np.linalg.inv(found.vectors).T, len(correlations.mean)
    points = np.array(list(itertools.product(range(-4, 5), repeat=2))) @ reciprocal
    cells = scipy.spatial.Voronoi(points)
    corners = cells.vertices[cells.regions[cells.point_region[len(points) // 2]]]
    corners = corners[np.arctan2(*corners.T).argsort()]
    has_basis = (found.momenta @ found.vectors.T).max() > 2 * np.pi - 1e-6
    reach = np.abs(corners).max() * (2.2 if has_basis else 1.25)
    momenta = np.unique((found.momenta[:, None] + points).reshape(-1, 2).round(9), axis=0)
    grid = np.stack(np.meshgrid(*[np.linspace(-reach, reach, 500)] * 2), axis=-1)
    shown, pixels = np.unique(scipy.spatial.KDTree(momenta).query(grid)[1], return_inverse=True)
    waves = np.exp(1j * momenta[shown] @ correlations.positions.T)
    values = (waves @ correlations.mean * waves.conj()).sum(axis=1).real / sites
    extent: Any = np.array([-1, 1, -1, 1]) * reach / np.pi
    image = axes.imshow(values[pixels].reshape(500, 500), origin="lower", extent=extent, vmin=0)
    axes.fill(*corners.T / np.pi, fill=False, edgecolor="w", linewidth=1.5)
    axes.figure.colorbar(image, label="structure factor")
    axes.set(xlabel="$q_x$ / π", ylabel="$q_y$ / π")


def _structure_factor(axes: Axes, found: Any, correlations: Any) -> None:
    """Draw the structure factor in the way that suits the dimension of its momenta."""
    if np.count_nonzero(np.ptp(found.momenta, axis=0)) < 2:
        _along_a_line(axes, found)
    elif found.momenta.shape[1] == 2 and found.vectors is not None and correlations:
        _in_the_zone(axes, found, correlations)
    else:
        _through_the_peak(axes, found)


def panels(observables: dict[str, Any]) -> list[Panel]:
    """Return panels for the spin correlations, structure factor and dimers that were measured."""
    found = {name: value for name, value in observables.items() if isinstance(value, Average)}
    made: list[Panel] = []
    if pairs := found.get("correlations"):
        made.append(functools.partial(_correlations, found=pairs))
    if factor := found.get("structure_factor"):
        made.append(functools.partial(_structure_factor, found=factor, correlations=pairs))
    if dimers := found.get("dimer_correlations"):
        if dimers.positions is None or dimers.positions.shape[1] != 2:
            return [*made, lambda axes: _matrix(axes, dimers.mean, "dimer correlation", "bond")]
        made += [functools.partial(_dimers, found=value) for value in (found["dimers"], dimers)]
    return made
