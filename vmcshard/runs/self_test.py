"""Tests all devices of the job with one real step, for `vmcshard doctor`."""

import time
from typing import Any

import jax
import netket as nk
import numpy as np

from vmcshard.config.config import Config
from vmcshard.config.optimizer import SR
from vmcshard.config.sampler import Metropolis
from vmcshard.engine import report
from vmcshard.engine.build import simulation_of
from vmcshard.errors import RunError
from vmcshard.models import RBM
from vmcshard.parallel import exchange
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.problem import Problem
from vmcshard.recipes.choice import plan_for
from vmcshard.runs import placement
from vmcshard.storage.ranklog import RankLog

_SITES = 8


def step() -> dict[str, Any]:
    """Make one step of an RBM on an Ising ring, and return its energy and timings.

    Raise a `RunError` if the energy disagrees with the sum over all states, or if the devices end
    with different parameters.
    """
    hilbert = nk.hilbert.Spin(0.5, _SITES)
    problem = Problem.of(nk.operator.Ising(hilbert, nk.graph.Chain(_SITES), h=1.0), None, "none")
    sampler = Metropolis(chains=max(1024, jax.device_count()))
    simulation = simulation_of(
        plan_for(Config(model=RBM(scale=0.2), sampler=sampler, optimizer=SR(0.01, 0.01)), problem)
    )
    started = time.perf_counter()
    state, compiled = simulation.init(), time.perf_counter()
    after, info = simulation.step(state)
    info, seconds = jax.tree.map(to_host, info), time.perf_counter() - compiled

    spins = 1 - 2 * np.indices((2,) * _SITES)
    levels = (spins < 0).reshape(_SITES, -1).T.astype(np.int8)
    psi = np.exp(simulation.log_psi(simulation.parameters, levels)).reshape(spins.shape[1:])
    image = (spins * np.roll(spins, 1, axis=0)).sum(axis=0) * psi
    image -= sum(np.flip(psi, site) for site in range(_SITES))
    exact = float(np.sum(psi * image) / np.sum(psi**2))
    copies = exchange.share(placement.log_parameters(RankLog(None), simulation.layout, after, 1))
    if not (info.applied and abs(info.energy - exact) < 6 * info.error):
        raise RunError(
            f"A step gave the energy {info.energy:.4f} ± {info.error:.4f} in place of {exact:.4f}, "
            "or its solve failed. Do not use these nodes; tell their admins."
        )
    if len({checksum for rank in copies for checksum in rank}) > 1:
        raise RunError("After a step the devices' parameters differ. Do not use these nodes.")
    return {
        "devices": simulation.layout.devices,
        "kernels": report.kernel_notes(simulation),
        "energy": float(info.energy),
        "error": float(info.error),
        "exact": exact,
        "compile_seconds": compiled - started,
        "seconds": seconds,
    }
