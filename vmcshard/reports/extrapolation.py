"""Fits a line or a parabola through finished runs, to zero variance or to infinite size."""

import itertools
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.stats

from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.reports.finished import Record, Run, runs_in
from vmcshard.reports.measured import observables
from vmcshard.storage import columns, observed
from vmcshard.storage.migrations import BEGUN_IN

REFINED = "refined"
_OF_PSI = "of ψ"


class Point(NamedTuple):
    """One point of a fit, which is the average over runs that differ only in their seeds."""

    x: float
    """The variance a site, or a power of 1 / L."""
    mean: float
    error: float
    runs: list[str]
    """The directories of the runs that were averaged."""
    kind: str | None = None
    """The kind of a refined energy: "exact", "upper bound", or "of ψ" where a run has none."""


@dataclass(frozen=True)
class Fit:
    """A fitted curve, y = mean + slope · x + curvature · x^exponent, with its points."""

    quantity: str
    """The name of y, such as "energy a site"."""
    against: str
    """The name of x, such as "variance a site" or "1 / L^3"."""
    mean: float
    """The extrapolated value, which is the curve's value at x = 0."""
    error: float
    slope: float
    covariance: list[list[float]]
    """The covariance matrix of `mean`, `slope` and any `curvature`."""
    chi_squared: float | None
    """The χ² for each degree of freedom, or None if the curve goes through all points."""
    points: list[Point]
    warnings: list[str]
    curvature: float = 0
    exponent: float | None = None
    """The power of x that makes the next power of 1 / L, or None for a straight line."""
    m: dict[str, float] | None = None
    """The `mean` and `error` of the root of an extrapolated order parameter, in units of S."""
    refined: "Fit | None" = None
    """The same fit of the refined energies, beside one of the energies of ψ."""

    def at(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the curve's values at these places, and their errors."""
        powers = x[:, None] ** _powers(self.exponent)
        values = powers @ [self.mean, self.slope, self.curvature][: powers.shape[1]]
        return values, np.sqrt((powers @ self.covariance * powers).sum(axis=1))


def _powers(exponent: float | None) -> np.ndarray:
    return np.array([0, 1] if exponent is None else [0, 1, exponent])


def lengths(runs: list[Record]) -> tuple[np.ndarray, int]:
    """Return each run's linear size L in unit cells, and the number of directions that grow.

    `runs` holds the runs' settings. L is the geometric mean of the extents along the directions
    that differ between the runs. All directions count if none differs, or if a lattice is tilted.
    """
    lattices = [(run.get("source") or {}).get("lattice", {}) for run in runs]
    extents = [
        run.get("extent") or own.get("extent") for run, own in zip(runs, lattices, strict=True)
    ]
    if not all(extents) or len(set(map(len, extents))) > 1:
        raise InputError(
            "Sizes can be compared only on lattices with the same number of directions. Pass "
            "graph= in a script, and leave out other runs."
        )
    sides = np.array(extents, float)
    if not any(run.get("tilted") for run in runs) and np.ptp(sides, axis=0).any():
        sides = sides[:, np.ptp(sides, axis=0) > 0]
    return sides.prod(axis=1) ** (1 / sides.shape[1]), sides.shape[1]


def _has_no_edges(runs: list[Run]) -> bool:
    """Return whether all the lattices are periodic in every direction in which they grow."""
    lattices = [
        run.settings if run.settings.get("periodic") else run.settings["source"]["lattice"]
        for run in runs
    ]
    grows = np.ptp([lattice["extent"] for lattice in lattices], axis=0) > 0
    return bool(np.array([lattice["periodic"] for lattice in lattices])[:, grows].all())


def _model(run: Run, by: str) -> Any:
    """Return a description of the Hamiltonian and the state, which all runs of a fit must share.

    For a fit by size, it leaves out the size of the lattice and the total Sz.
    """
    asked = run.settings["symmetry"]["asked"]
    sector = {k: v for k, v in asked.items() if k != "real"} if isinstance(asked, dict) else {}
    state = sector, len(run.settings.get("orthogonal_to", []))
    if by == "variance":
        return run.settings["hamiltonian"]["fingerprint"], state
    source = run.settings.get("source") or {}
    lattice = {
        k: v for k, v in source.get("lattice", {}).items() if k not in ("extent", "supercell")
    }
    terms = {k: v for k, v in source.get("hamiltonian", {}).items() if k != "total_sz"}
    return lattice, terms, run.result["units"], state


def _belong_together(one: Run, other: Run, by: str) -> bool:
    """Return whether two runs may be in one fit. Their total Sz may differ if their sizes do."""
    first, second = (run.settings["hamiltonian"] for run in (one, other))
    same_sz = first["sites"] != second["sites"] or first["total_sz"] == second["total_sz"]
    return same_sz and _model(one, by) == _model(other, by)


def _apart_from_seed(run: Run) -> str:
    """Return a key that is the same for runs whose settings differ only in the seed."""
    settings = run.settings
    if source := settings.get("source"):
        kept = {k: v for k, v in source.items() if k not in ("seed", BEGUN_IN)}
        return json.dumps(kept, sort_keys=True)
    model = {k: v for k, v in settings["model"].items() if k != "fixed"}
    asked = {} if settings["run"].get("open_ended") else settings["run"]
    limits = [asked.get(name) for name in ("steps", "max_time")]
    limits += [settings["symmetry"]["asked"], [stage["asked"] for stage in settings["stages"]]]
    limits += [
        [stage["symmetry"]["asked"], stage["sampler"], stage["optimizer"]]
        for stage in settings["stages"][:-1]
    ]
    return json.dumps(
        [model, limits, *(settings[n] for n in ("hamiltonian", "sampler", "optimizer"))]
    )


def _value(run: Run, quantity: str | None) -> tuple[float, float]:
    """Return the mean and the error of a measured quantity, or by default of the energy a site."""
    if quantity is None:
        return tuple(run.result["energy"][key] / run.result["sites"] for key in ("mean", "error"))
    if quantity == REFINED:
        best = run.result.get(REFINED) or run.result["energy"]
        return best["mean"] / run.result["sites"], best["error"] / run.result["sites"]
    found = columns.of(observed.summary(observables(run.directory)), ())
    if not found.get(f"{quantity}_error"):
        known = ", ".join(name for name in found if f"{name}_error" in found) or "none"
        raise InputError(
            f"{run.directory.path} has no number named {quantity}; it has {known}. "
            "Measure it first."
        )
    return found[quantity], found[f"{quantity}_error"]


def _kind(runs: Sequence[Run]) -> str:
    """Return what the refined energies of these runs are, by the weakest of them."""
    found = [Refined.from_record(run.result.get(REFINED)) for run in runs]
    if not all(found):
        return _OF_PSI
    return min(filter(None, found), key=lambda own: own.exact).kind


def _points(runs: list[Run], places: np.ndarray, quantity: str | None) -> list[Point]:
    """Average the runs that differ only in their seeds, and return the points in order of x.

    `places` holds each run's x. A point's error comes from the spread between its seeds or from
    their own error bars, whichever is larger.
    """
    groups = defaultdict(list)
    for run, x in zip(runs, places, strict=True):
        groups[_apart_from_seed(run)].append((run, x, *_value(run, quantity)))
    points = []
    for group in groups.values():
        own, x, means, errors = zip(*group, strict=True)
        spread = np.var(means, ddof=1) if len(group) > 1 else 0
        error = np.sqrt(max(spread, np.mean(np.square(errors))) / len(group))
        numbers = float(np.mean(x)), float(np.mean(means)), float(error)
        names = [str(run.directory.path) for run in own]
        points.append(Point(*numbers, names, _kind(own) if quantity == REFINED else None))
    return sorted(points)


def _curve(
    points: list[Point], quantity: str, against: str, exponent: float | None, warnings: list[str]
) -> Fit:
    """Fit a line, or with an `exponent` a bent one, through the points by weighted least squares.

    If χ² a degree of freedom is above 1, the covariance is multiplied by it. Warnings about the fit
    are appended to `warnings`.
    """
    (x, y, errors), powers = np.array([point[:3] for point in points]).T, _powers(exponent)
    errors = np.maximum(errors, 1e-6 * errors.max() or 1e-15)
    rows = (x[:, None] / x.max()) ** powers / errors[:, None]
    inverse = np.linalg.pinv(rows)
    solution, free = inverse @ (y / errors), len(x) - len(powers)
    misfit = float(np.sum((rows @ solution - y / errors) ** 2) / free) if free else None
    if misfit is None and exponent:
        warnings.append("Three points cannot show whether the curve fits. Add a fourth.")
    elif misfit is None:
        warnings.append("Two points cannot show whether the line is straight. Add a third.")
    elif scipy.stats.chi2.sf(misfit * free, free) < 0.01:
        warnings.append(
            f"The points do not lie on {'the curve' if exponent else 'a line'} (χ² is "
            f"{misfit:.3g} a degree of freedom), so the error bar is widened to match and may "
            "still be too small. Leave out the points farthest from zero."
        )
    units = x.max() ** -powers.astype(float)
    covariance = inverse @ inverse.T * max(misfit or 1, 1) * np.outer(units, units)
    (mean, slope, *bend), error = (solution * units).tolist(), float(np.sqrt(covariance[0, 0]))
    about = covariance.tolist(), misfit, points, warnings, sum(bend), exponent
    return Fit(quantity, against, mean, error, slope, *about)


def _is_order(run: Run, quantity: str | None) -> bool:
    """Return whether the quantity is a built-in order parameter, or its part along z."""
    return getattr(observables(run.directory).get(str(quantity)), "momentum", None) is not None


def _root(found: Fit, units: str) -> dict[str, float]:
    """Return m from an extrapolated m². Its error is how far an error bar of m² can raise it."""
    m, high = np.sqrt(max(found.mean, 0) + np.array([0, found.error])) / (1 + (units == "pauli"))
    return {"mean": float(m), "error": float(high - m)}


def fit(
    paths: Sequence[Path],
    by: str,
    quantity: str | None,
    power: float | None,
    quadratic: bool | None = None,
) -> Fit:
    """Extrapolate a quantity, by default the energy a site, over these runs or scans.

    `by` is "variance" to fit against the variance a site, or "size" to fit against 1 / L^power. The
    power defaults to d + 1 for the energy of lattices that grow in d periodic directions, and to 1
    otherwise. `quadratic` adds the next power of 1 / L. An order parameter has that by default, if
    the sizes are enough to test it.
    """
    warnings: list[str] = []
    runs, places, against = list(runs_in(paths, warnings)), np.zeros(0), "variance a site"
    for one, other in itertools.combinations(runs, 2):
        if not _belong_together(one, other, by):
            raise InputError(
                f"{one.directory.path} and {other.directory.path} differ in their model or sector, "
                f"which a fit by {by} cannot join. Name only the runs that belong together."
            )
    if by == "variance":
        places = np.array([run.result["energy"]["variance"] / run.result["sites"] for run in runs])
    elif runs:
        sides, directions = lengths([run.settings for run in runs])
        power = power or (
            directions + 1 if quantity in (None, REFINED) and _has_no_edges(runs) else 1
        )
        places, against = sides**-power, "1 / L" + f"^{power:g}" * (power != 1)
    points = _points(runs, places, quantity)
    if (count := len({round(point.x, 14) for point in points})) < 2:
        raise InputError(
            f"A fit needs finished runs of two different {by}s or more, and seeds alone make one "
            f"point. Add runs of another {'size' if by == 'size' else 'model or length'}."
        )
    if quadratic and count < 3:
        raise InputError("--quadratic needs runs of three sizes or more. Add one, or leave it out.")
    is_order = by == "size" and _is_order(runs[0], quantity)
    is_bent = is_order and count > 3 if quadratic is None else quadratic
    exponent = 1 + 1 / power if is_bent and power else None
    kinds = {_kind([run]) for run in runs}
    if quantity == REFINED and kinds == {_OF_PSI}:
        raise InputError("None of these runs has a refined energy. Rerun with measure.refine=true.")
    if quantity == REFINED and by == "variance":
        raise InputError(
            "The variance is that of ψ, and says nothing of a refined energy. Use size."
        )
    name = f"refined energy a site ({'exact' if kinds == {'exact'} else 'from upper bounds'})"
    title = name if quantity == REFINED else quantity or "energy a site"
    found = _curve(points, title, against, exponent, warnings)
    if is_order and not title.endswith("_zz"):
        return replace(found, m=_root(found, runs[0].result["units"]))
    if quantity or by == "variance" or kinds == {_OF_PSI}:
        return found
    refined = _points(runs, places, REFINED)
    return replace(found, refined=_curve(refined, name, against, exponent, []))
