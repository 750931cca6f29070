"""Peaks of ψ that no chain has visited, which tend to lie at domains of aligned spins."""

import math

import numpy as np
import scipy.sparse

from vmcshard.planning.problem import Problem
from vmcshard.runs import amplitudes
from vmcshard.runs.measurement import Measurement

_FIELDS, _WIDTHS, _CHAINS = 12, 6, 56


def _domains(problem: Problem) -> np.ndarray:
    """Random fields, smoothed ever more along the bonds, with the spins up where they are low."""
    space, rng = problem.space, np.random.default_rng(0)
    ends = np.array(problem.bond_graph.edges(), int).reshape(-1, 2).T
    bonds = scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (space.sites,) * 2)
    bonds, fields = bonds + bonds.T, rng.normal(size=(space.sites, _FIELDS))
    degrees = np.maximum(bonds.sum(axis=1), 1)[:, None]
    quanta = space.sites * (space.local_size - 1) // 2 if space.total is None else space.total
    filled = np.clip(quanta - (space.local_size - 1) * np.arange(space.sites), 0, 2 * space.spin)
    found: list[np.ndarray] = [np.outer([0, 2 * space.spin], np.ones(space.sites))]
    for width in range(_WIDTHS):
        for _ in range(min(space.sites >> (_WIDTHS - 1 - width), 500)):
            fields = (fields + bonds @ fields / degrees) / 2
            fields -= fields.mean(axis=0)
            fields /= np.abs(fields).max(axis=0) + 1e-300
        found.append(filled[np.argsort(np.argsort(-fields.T))])
    return np.vstack(found).astype(np.int8)


def hidden(state: Measurement) -> str | None:
    """A doubt, if one configuration outweighs all that the chains stand for. All ranks call this.

    The chains' share of the norm is their typical |ψ|² times at most the number of configurations.
    """
    problem, layout = state.simulation.problem, state.simulation.layout
    space = problem.space
    own = space.to_levels(layout.collect(state.wide.first.spins))[:_CHAINS, -1]
    logs = amplitudes.log_psi(state, np.vstack([own, _domains(problem)])).real
    typical, highest = logs[: len(own)].max(), logs[len(own) :].max()
    if not 2 * (excess := highest - typical) > space.sites * math.log(space.local_size):
        return None
    return (
        f"ψ has a hidden peak at domains of aligned spins, 10^{excess / math.log(10):.0f} times as "
        "high as where the chains are. The estimates describe ψ without that peak, and new "
        "chains may fall into it. Try another seed, a larger weight_decay, or another model."
    )
