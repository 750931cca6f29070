"""Peaks of ψ that no chain has visited, which tend to lie at domains of aligned spins."""

import math

import numpy as np

from vmcshard.engine.programs import Programs
from vmcshard.engine.step import State
from vmcshard.operators.domains import random_domains
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.problem import Problem
from vmcshard.runs import amplitudes
from vmcshard.runs.measurement import Measurement
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.streams import Purpose

_FIELDS, _CHAINS = 12, 56
# This share of the chains is moved onto a peak. The others still say what the energy is.
_MOVED = 1 / 16


def _heights(programs: Programs, state: State, power: float) -> tuple[np.ndarray, ...]:
    """Return the spins, log |ψ| and the local energy of each chain after one draw."""
    _, samples = programs.draw(state, Purpose.WARM_UP, power)
    # The step's own program serves, with a blur that moves nothing and weights that are |ψ|.
    drawn = samples.spins, samples.stats.stream, Distribution(1, 1e-300)
    local = programs.local_values(state.parameters, programs.optimising, *drawn)
    found = local.spins, local.log_weights, local.values[0]
    return tuple(programs.engine.layout.collect(array)[:, -1].real for array in found)


def exposed(programs: Programs, problem: Problem, state: State, known: np.ndarray | None) -> State:
    """Return the state with a few chains on a hidden peak, if a search finds one.

    The next steps then see the peak's high energy, and lower it. The search climbs |ψ| from
    domains, and from the `known` spins at which a run was derailed. All ranks must call this.
    """
    space, layout = problem.space, programs.engine.layout
    domains = random_domains(space, problem.bond_graph, _FIELDS, int(to_host(state.step)))
    starts = space.to_values(np.vstack([domains, space.probes(8)]))
    starts = starts if known is None else np.vstack([known[: layout.chains // 2], starts])
    starts = np.resize(starts, (layout.chains, space.sites))
    _, usual, energies = _heights(programs, state, 2.0)
    spins, heights, theirs = _heights(programs, state._replace(spins=layout.scatter(starts)), 4.0)
    energy = np.median(energies)
    # ψ is also high on the configurations of an ordered state, but there its energy is as usual.
    margin = max(10 * np.median(np.abs(energies - energy)), 0.02 * problem.energy_scale)
    highest = usual[energies < energy + margin].max()
    peaks = np.flatnonzero((heights > highest) & (theirs > energy + margin))
    if not len(peaks):
        return state
    peaks = peaks[np.argsort(-heights[peaks].round(3), kind="stable")]
    standing, count = layout.collect(state.spins).copy(), int(_MOVED * layout.chains)
    standing[:count] = spins[np.resize(peaks, count)]
    return state._replace(spins=layout.scatter(standing))


def hidden(state: Measurement) -> str | None:
    """A doubt, if one configuration outweighs all that the chains stand for. All ranks call this.

    The chains' share of the norm is their typical |ψ|² times at most the number of configurations.
    """
    problem, layout = state.simulation.problem, state.simulation.layout
    space = problem.space
    own = space.to_levels(layout.collect(state.wide.first.spins))[:_CHAINS, -1]
    domains = random_domains(space, problem.bond_graph, _FIELDS, 0)
    logs = amplitudes.log_psi(state, np.vstack([own, domains])).real
    typical, highest = logs[: len(own)].max(), logs[len(own) :].max(initial=-np.inf)
    if not 2 * (excess := highest - typical) > space.sites * math.log(space.local_size):
        return None
    return (
        f"ψ has a hidden peak at domains of aligned spins, 10^{excess / math.log(10):.0f} times as "
        "high as where the chains are. The estimates describe ψ without that peak, and new "
        "chains may fall into it. Try another seed, a larger weight_decay, or another model."
    )
