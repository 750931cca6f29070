"""The magnetisation in a field along z, from the lowest energy at each total Sz.

A field h adds −h Σσᶻ, or in spin units −h ΣSᶻ. The ground state is then in the sector that has the
lowest sum, so the steps of M(h) are the slopes of the lower convex hull of the energies.
"""

import itertools
import json
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vmcshard.errors import InputError
from vmcshard.estimators.refined import Refined
from vmcshard.reports.finished import Run, runs_in
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory

_SZ = "hamiltonian.total_sz"


class Sector(NamedTuple):
    """The best estimate of the lowest energy at one total Sz."""

    total_sz: float
    energy: float
    error: float
    """The error bar, together with an estimate of how far a bound lies above the exact energy."""
    method: str
    run: str


class Edge(NamedTuple):
    """A field at which the ground state changes its total Sz."""

    field: float
    error: float


@dataclass(frozen=True)
class Plateau:
    """The fields in which one sector holds the ground state."""

    sector: Sector
    magnetization: float
    """The total Sz as a share of its largest value."""
    lower: Edge | None
    upper: Edge | None
    """The fields at which the plateau begins and ends, or None where no sector lies beyond."""
    is_skipped: bool
    """Whether M jumps over this sector. Both edges are then the field of that jump."""


@dataclass(frozen=True)
class Curve:
    """The magnetisation curve M(h) of one Hamiltonian."""

    values: dict[str, Any]
    """The values of the other scanned keys, which tell it from the other curves of its scan."""
    units: str
    plateaus: list[Plateau]

    @property
    def label(self) -> str:
        values = self.values.items()
        return ", ".join(f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in values)

    @property
    def field_term(self) -> str:
        return "−h ΣSᶻ" if self.units == "spin" else "−h Σσᶻ"


def _sector(run: Run) -> Sector:
    """Return a run's best energy, with what is known of its bias.

    The relative error of ψ is typically a tenth of its V-score. A refinement that is not exact
    leaves about half of what it gains.
    """
    result, about = run.result, run.settings["hamiltonian"]["total_sz"]
    own, refined = result["energy"], Refined.from_record(result.get("refined"))
    bias = math.sqrt((result.get("v_score") or 0) * result["sites"] * own["variance"]) / 10
    mean, error, method = own["mean"], math.hypot(own["error"], bias), "variational"
    if refined:
        bias = 0 if refined.exact else max(own["mean"] - refined.mean, 0) / 2
        if math.hypot(refined.error, bias) < error or refined.exact:
            mean, error, method = refined.mean, math.hypot(refined.error, bias), refined.method
    return Sector(about, mean, error, method, str(run.directory.path))


def _edge(low: Sector, high: Sector, units: str) -> Edge:
    """Return the field in which the two sectors have the same energy."""
    step = (high.total_sz - low.total_sz) * (1 if units == "spin" else 2)
    return Edge((high.energy - low.energy) / step, math.hypot(low.error, high.error) / step)


def plateaus(sectors: list[Sector], saturation: float, units: str) -> list[Plateau]:
    """Return the plateau of each sector. The sectors must be in the order of their total Sz."""
    hull: list[Sector] = []
    for sector in sectors:
        while len(hull) > 1 and (
            _edge(hull[-2], hull[-1], units).field >= _edge(hull[-1], sector, units).field
        ):
            hull.pop()
        hull.append(sector)
    edges = [None, *(_edge(*pair, units) for pair in itertools.pairwise(hull)), None]
    found = []
    for sector in sectors:
        below, is_on = sum(other.total_sz < sector.total_sz for other in hull), sector in hull
        share = sector.total_sz / saturation
        found.append(Plateau(sector, share, edges[below], edges[below + is_on], not is_on))
    return found


def _of_runs(values: dict[str, Any], runs: list[Run], warnings: list[str]) -> Curve:
    """Return the curve of one Hamiltonian's runs. Of several seeds, the lowest bound counts."""
    found = sorted(map(_sector, runs), key=lambda one: one.energy + one.error, reverse=True)
    sectors = sorted({sector.total_sz: sector for sector in found}.values())
    units, spin = runs[0].result["units"], runs[0].settings["hamiltonian"]["spin"]
    curve = Curve(values, units, plateaus(sectors, spin * runs[0].result["sites"], units))
    pairs = itertools.pairwise(sector.total_sz for sector in sectors)
    gaps = [f"{low:g} and {high:g}" for low, high in pairs if high - low > 1]
    first, last, prefix = curve.plateaus[0], curve.plateaus[-1], f"{curve.label}: " * bool(values)
    if first.upper and first.upper.field < 0 and first.magnetization > -1:
        warnings.append(
            f"{prefix}The first step lies at a negative field, where a total_sz below "
            f"{first.sector.total_sz:g} may well be lower. Add those sectors, or read only h > 0."
        )
    elif first.sector.total_sz > 0.5 or last.magnetization < 1:
        warnings.append(
            f"{prefix}The scan does not go from total_sz 0 to saturation. If M jumps to a sector "
            "beyond it, the outer plateaus are too wide."
        )
    if gaps:
        warnings.append(
            f"{prefix}No sector has a result between total_sz {', between '.join(gaps)}. The "
            "plateaus beside such a gap are too wide. Add the missing sectors."
        )
    return curve


def of_scan(path: Path) -> tuple[list[Curve], list[str]]:
    """Return a curve for each combination of a scan's other keys but the seed, and warnings."""
    scan = ScanDirectory(path)
    if not scan.exists:
        RunDirectory(path).read_settings()
    points = scan.points() if scan.exists else {}
    if not all(_SZ in values for values in points.values()) or not points:
        raise InputError(
            f'{path} is no scan over the total Sz. Add "{_SZ}" = [0, 1, 2, ...] to [scan] in the '
            "run file, and run it into a new directory."
        )
    warnings: list[str] = []
    groups = defaultdict(list)
    for run in runs_in([path], warnings):
        others = {
            k: v for k, v in points[run.directory.path.name].items() if k not in (_SZ, "seed")
        }
        groups[json.dumps(others)].append(run)
    curves = [_of_runs(json.loads(key), runs, warnings) for key, runs in groups.items()]
    if not any(len(curve.plateaus) > 1 for curve in curves):
        raise InputError(f"A curve needs two finished sectors or more. Finish the scan in {path}.")
    return curves, warnings
