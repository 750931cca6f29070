"""Warns of a peak of the final ψ that no chain has visited."""

import math

import numpy as np

from vmcshard.operators.domains import random_domains
from vmcshard.recovery.peaks import FIELDS
from vmcshard.results import amplitudes
from vmcshard.results.measurement import Measurement

_CHAINS = 56


def warning(state: Measurement) -> str | None:
    """Return a warning if one configuration outweighs all those that the chains stand for.

    The candidates are domains of aligned spins. The chains' share of the norm is their typical |ψ|²
    times at most the number of configurations. All ranks must call this.
    """
    problem, layout = state.simulation.problem, state.simulation.layout
    space = problem.space
    own = space.to_levels(layout.collect(state.wide.first.spins))[:_CHAINS, -1]
    domains = random_domains(space, problem.bond_graph, FIELDS, 0)
    logs = amplitudes.log_psi(state, np.vstack([own, domains])).real
    typical, highest = logs[: len(own)].max(), logs[len(own) :].max(initial=-np.inf)
    if not 2 * (excess := highest - typical) > space.sites * math.log(space.local_size):
        return None
    return (
        f"ψ has a hidden peak at domains of aligned spins, 10^{excess / math.log(10):.0f} times as "
        "high as where the chains are. The estimates describe ψ without that peak, and new "
        "chains may fall into it. Try another seed, a larger weight_decay, or another model."
    )
