"""Finds peaks of ψ that no chain has visited. They tend to lie at domains of aligned spins."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from vmcshard.engine.programs import Programs
from vmcshard.engine.state import State
from vmcshard.operators.domains import random_domains
from vmcshard.parallel.mesh import Layout, to_host
from vmcshard.planning.problem import Problem
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.streams import Purpose

FIELDS = 12
"""The number of random fields from which domains are made."""
# This share of the chains is moved onto a peak. The others still say what the energy is.
_MOVED = 1 / 16


class Heights(NamedTuple):
    """The spins of each chain, with log |ψ| and the local energy there."""

    spins: np.ndarray
    logs: np.ndarray
    energies: np.ndarray


def _moved(layout: Layout) -> int:
    """Return how many chains are moved onto a peak."""
    return max(int(_MOVED * layout.chains), min(layout.chains - 1, 1))


def _heights(programs: Programs, state: State, power: float) -> Heights:
    """Return the chains' `Heights` after one draw from |ψ|^power.

    Where chains follow one term, they draw from the envelope, which has every peak of ψ.
    """
    # To avoid compiling, the step's own programs are used. This blur is too small to move a sample.
    unmoved = Distribution(power, 1e-300, programs.engine.sampling.distribution.one_term)
    _, samples = programs.draw(state, Purpose.WARM_UP, unmoved)
    drawn = samples.spins, samples.stats.stream, dataclasses.replace(unmoved, power=1)
    local = programs.local_energies(state.parameters, *drawn)
    assert local.log_modulus is not None
    found = local.spins, local.log_modulus, local.values[0]
    return Heights(*(programs.engine.layout.collect(array)[:, -1].real for array in found))


def _peaks_among(problem: Problem, own: Heights, found: Heights, bar: float = 0) -> np.ndarray:
    """Return the indices of the `found` chains that stand on a peak.

    Such a chain has a local energy far above the median of the run's `own` chains. Its log |ψ| also
    exceeds, by `bar`, that of every own chain with a usual energy.
    """
    energy = np.median(own.energies)
    # ψ is also high on the configurations of an ordered state, but there its energy is as usual.
    margin = max(10 * np.median(np.abs(own.energies - energy)), 0.02 * problem.energy_scale)
    bar += own.logs[own.energies < energy + margin].max()
    return np.flatnonzero((found.logs > bar) & (found.energies > energy + margin))


def occupied(programs: Programs, problem: Problem, state: State) -> tuple[float, bool]:
    """Return the median of the chains' local energies, and whether some stand on a peak."""
    own = _heights(programs, state, 2.0)
    return float(np.median(own.energies)), len(_peaks_among(problem, own, own)) > 0


def exposed(programs: Programs, problem: Problem, state: State, known: np.ndarray | None) -> State:
    """Return the state with a few chains on a hidden peak, if a search finds one.

    The next steps then see the peak's high energy, and lower it. The search climbs |ψ| from
    domains, and from the `known` spins at which a run was derailed. All ranks must call this.
    """
    space, layout = problem.space, programs.engine.layout
    domains = random_domains(space, problem.bond_graph, FIELDS, int(to_host(state.step)))
    starts = space.to_values(np.vstack([domains, space.probes(8)]))
    starts = starts if known is None else np.vstack([known[: layout.chains // 2], starts])
    starts = np.resize(starts, (layout.chains, space.sites))
    found = _heights(programs, state._replace(spins=layout.scatter(starts)), 4.0)
    # One configuration matters only once its |ψ|² begins to make up for the great number of usual
    # ones.
    bar = space.sites * math.log(space.local_size) / 8
    if not len(peaks := _peaks_among(problem, _heights(programs, state, 2.0), found, bar)):
        return state
    peaks = peaks[np.argsort(-found.logs[peaks].round(3), kind="stable")]
    standing, count = layout.collect(state.spins).copy(), _moved(layout)
    standing[:count] = found.spins[np.resize(peaks, count)]
    return state._replace(spins=layout.scatter(standing))


def withdrawn(layout: Layout, state: State) -> State:
    """Return the state with the chains that `exposed` moves replaced by copies of other chains."""
    standing, count = layout.collect(state.spins).copy(), _moved(layout)
    standing[:count] = standing[count : 2 * count]
    return state._replace(spins=layout.scatter(standing))
