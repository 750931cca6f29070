"""Values for whatever the user left out. None of them depends on the number of devices."""

import dataclasses
from typing import Any

from vmcshard import models
from vmcshard.batching import ceil_div
from vmcshard.optimizers.settings import Optimizer
from vmcshard.planning.problem import Problem
from vmcshard.sampling.choice import default_move
from vmcshard.sampling.metropolis import Metropolis

STEPS = 300


def fill(settings: Any, values: dict[str, Any]) -> Any:
    """A settings object with `values` in the places that it leaves open."""
    unset = (f.name for f in dataclasses.fields(settings) if getattr(settings, f.name) is None)
    return dataclasses.replace(settings, **{name: values[name] for name in unset if name in values})


def model(problem: Problem) -> Any:
    return models.RBM(alpha=2, dtype="float64" if problem.is_stoquastic else "complex128")


def sampler(asked: Metropolis, problem: Problem) -> Any:
    samples = asked.samples or max(1024, asked.chains or 0)
    # The most chains, up to 256, that waste little when the samples are rounded up.
    chains = asked.chains or ceil_div(samples, ceil_div(samples, 256))
    return fill(
        dataclasses.replace(asked, samples=ceil_div(samples, chains) * chains, chains=chains),
        {
            "sweep": problem.space.sites,
            "discard": 0,
            "warmup": 10,
            "move": default_move(problem.space),
        },
    )


def optimizer(asked: Optimizer, problem: Problem) -> Any:
    # The rate multiplies an energy, so it goes as one over the couplings.
    rate = 0.01 / (1 if asked.kind == "adam" else problem.hamiltonian.scale or 1)
    return fill(asked, {"learning_rate": rate, "diag_shift": 1e-3, "tolerance": 1e-5})
