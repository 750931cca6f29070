"""Turns a table of `numbers` into the settings of a sampler and an optimiser for one problem."""

import math
from collections.abc import Mapping
from typing import Any

from vmcshard.batching import ceil_div
from vmcshard.config.optimizer import OPTIMIZERS, SPRING, SR, Adam, Whitened
from vmcshard.config.sampler import Direct, Metropolis, Tempering
from vmcshard.config.schedule import Schedule
from vmcshard.config.settings import checks_of
from vmcshard.config.stage import Table
from vmcshard.config.types import Model
from vmcshard.models.built_in import kind_of, traits
from vmcshard.optimizers.solvers import Method
from vmcshard.optimizers.steering import Steering
from vmcshard.planning import wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.planning.resolve import break_even
from vmcshard.recipes import numbers
from vmcshard.recipes.budget import Machine
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.choice import default_move
from vmcshard.symmetry.projector import Projector

OWN_TABLES = {"pair": numbers.PAIR, "pfaffian": numbers.PFAFFIAN}
OWN_TABLES |= dict.fromkeys(("cnn", "vit"), numbers.NETWORK)
"""The kinds of model that have a built-in recipe of their own."""


def tuning_of(model: Model | None) -> Table:
    """Return the numbers by which that kind of model is trained."""
    return numbers.USUAL | OWN_TABLES.get(kind_of(model) or "", {})


def kind_in(optimizer: Any, table: Table) -> str | None:
    """Return the kind of an optimiser that may be left open; None for an optax transformation."""
    if optimizer is None or isinstance(optimizer, Mapping):
        return (optimizer or {}).get("kind", table["optimizer"])
    return None


def is_netket_optimizer(kind: str | None) -> bool:
    """Return whether that kind of optimiser is outside the SPRING family. None stands for optax.

    With such an optimiser and a model of their own, users expect the step that NetKet would make.
    """
    return kind is None or not issubclass(OPTIMIZERS[kind], SPRING)


def energy_scales(problem: Problem) -> tuple[float, float]:
    """Return two energy scales per site: of the Hamiltonian's off-diagonal terms, and of all.

    The two are equal for an isotropic exchange, of which two thirds are off the diagonal.
    """
    moving = 1.5 * problem.energy_scale / problem.space.sites
    return moving, max(problem.varying.norm / problem.space.sites, moving)


def steering(problem: Problem, start: Any = None) -> Steering:
    """Return the first guess of the mean excitation energy, which a steered run then measures.

    A step's linearity is checked on a small system, and where too long a step could throw ψ out of
    the phase that it starts in.
    """
    frequency = numbers.FREQUENCY * energy_scales(problem)[0]
    spread = numbers.SPREAD * frequency * math.sqrt(problem.space.sites)
    return Steering(frequency, spread, problem.is_small or start == "phases")


def rate(problem: Problem, table: Table, steered: bool = True) -> float:
    """Return the table's learning rate, divided by the Hamiltonian's energy scale.

    Unless the step is steered, the diagonal terms count too, since it must be stable under them.
    """
    moving, whole = energy_scales(problem)
    return (
        table["rate"]
        * problem.space.sites
        / problem.energy_scale
        * (1 if steered else moving / whole)
    )


def optimizer(problem: Problem, model: Model, table: Table, kind: str, named: bool) -> Table:
    """Return all settings of an optimiser of that kind. `named`: the user has named the model."""
    steered = issubclass(OPTIMIZERS[kind], SPRING if named else SR)
    start = numbers.ADAM_RATE if kind == Adam.kind else rate(problem, table, steered)
    # X†X grows with the translations that share a weight, and the shift must keep up.
    sharing, is_whitened = traits(model).copies(), kind == Whitened.kind
    suited = (
        table
        if kind == table["optimizer"]
        else numbers.USUAL | (numbers.SHARED if is_whitened else {})
    )
    values = {
        "learning_rate": start,
        "diag_shift": suited["shift"] * (math.sqrt(sharing) if is_whitened else sharing),
        "norm_limit": 0,
        "tolerance": Method.tolerance,
        "steered": steered,
    }
    if not is_netket_optimizer(kind):
        decays = sharing > 1 or suited["decays_unshared"]
        values |= {
            "learning_rate": Schedule("cosine", start, 0.0),
            "norm_limit": table["norm_limit"],
            "momentum": numbers.MOMENTUM,
            "weight_decay": decays * suited["decay"] / start,
            "beta": numbers.MEMORIES.get(kind),
        }
    return {"kind": kind} | {k: v for k, v in values.items() if k in checks_of(OPTIMIZERS[kind])}


def pretraining_optimizer(problem: Problem, steered: bool) -> SR:
    """Return the optimiser of the stage that comes before a projection whose terms can cancel."""
    shift, norm_limit = numbers.USUAL["shift"], numbers.USUAL["norm_limit"]
    return SR(rate(problem, numbers.SMALL, steered), shift, norm_limit=norm_limit, steered=steered)


def power(problem: Problem) -> float:
    """Return the power of |ψ| that the chains follow while optimising.

    The logarithms of the weights spread as (2 − power) √N. Only signs are worth much of that.
    """
    width = numbers.WIDE_SITES / problem.space.sites
    return round(2 - min(1, width if problem.is_positive else math.sqrt(width)), 2)


def estimating(problem: Problem, sampler: Metropolis) -> list[Distribution]:
    """Return the distributions that estimates may be drawn from, the widest first.

    On a large lattice, uneven weights would soon cost more than half of the error bar.
    """
    if isinstance(sampler, Direct):
        return [Distribution(2, numbers.BLUR)]
    sites = problem.space.sites
    width = min(numbers.ESTIMATES_WIDEST, numbers.ESTIMATES_SITES / sites)
    width *= max(min(numbers.WIDE_SITES / sites, 1), numbers.ESTIMATES_NARROWING)
    return [Distribution(round(2 - k * width / 3, 2), numbers.BLUR) for k in (3, 2, 1)]


def chains(samples: int, table: Table, machine: Machine) -> int:
    """Return a number of chains that grows with the samples, and fills the machine if they do.

    Rounding the samples up to a multiple of it adds few. The table is from `with_samples`.
    """
    most = min(max(samples // table["draws"], table["chains"]), numbers.FEW_SAMPLES)
    draws = min(ceil_div(samples, most), max(samples // max(machine.chains, 1), 1))
    return ceil_div(samples, draws * machine.devices) * machine.devices


def with_samples(table: Table, samples: int, machine: Machine) -> Table:
    """Return the table for `samples` samples, or for as many as fill the machine if that is more.

    The shift falls as their noise does, but no further than single precision can follow. The rate
    rises to that of a small system, whose samples cover its space. The new entry "draws" holds the
    samples that each chain draws in a step under the original table.
    """
    samples = max(samples, machine.chains)
    factor = max(min(samples, numbers.MOST_SAMPLES) / table["samples"], 1)
    shift, draws = table["shift"] / math.sqrt(factor), table["samples"] // table["chains"]
    rate = max(min(table["rate"] * factor ** (1 / 3), numbers.SMALL["rate"]), table["rate"])
    return {**table, "samples": samples, "rate": rate, "shift": shift, "draws": draws}


def follows_one_term(
    problem: Problem, model: Model, projector: Projector | None, sweep: int | None
) -> bool:
    """Return whether chains on one term are likely to give a smaller error for the time.

    `sweep` is the user's, if any. A small system keeps to the whole sum, since its large group
    leaves terms that mostly cancel.
    """
    if not projector or problem.is_small:
        return False
    terms = wavefunction.term_count(model, projector, problem)
    return (
        break_even(model, problem, max(terms, 1), sweep or problem.space.sites)
        < numbers.USUAL_EFFICIENCY
    )


def sampler(
    problem: Problem, table: Table, kind: str, chains: int, plain: bool, one_term: bool
) -> Table:
    """Return all settings of a sampler of that kind.

    With `plain` it samples as NetKet does: |ψ|² without a blur, with one proposal a site. Chains
    on `one_term` have such sweeps too, since they cost little.
    """
    space = problem.space
    exchanges = space.total is not None
    sweep = table["sweep"] * (space.local_size - 1) if exchanges and not (plain or one_term) else 1
    values: dict[str, Any] = {
        "kind": kind,
        "samples": max(table["samples"], chains),
        "chains": chains,
        "sweep": math.ceil(min(sweep, 1) * space.sites),
        "discard": 0,
        "warmup": numbers.WARM_UP,
        "power": 2 if plain else table["power"] or power(problem),
        "blur": 0 if plain else numbers.BLUR,
        "move": default_move(space),
        "one_term": one_term,
    }
    if kind == Tempering.kind:
        # Neighbouring replicas swap often while their powers differ by about 1/√N.
        values["replicas"] = math.ceil(2 * math.sqrt(space.sites))
    if kind == Direct.kind:
        values |= {"sweep": 1, "warmup": 0, "power": 2, "move": None, "one_term": False}
    return values
