"""Checks and measures each kind of observable that a user may ask for."""

import functools
from typing import Any

import netket as nk

from vmcshard.config.run import GFMC, WITH_CORRELATIONS, Measuring, Region
from vmcshard.estimators.observables import estimator_for
from vmcshard.estimators.statistics import Estimate, Support
from vmcshard.operators.algebra import Operator
from vmcshard.operators.convert import Unsupported
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.results import amplitudes, walking
from vmcshard.results.chains import Source
from vmcshard.results.measurement import Measurement, context_for


def prepared(problem: Problem, given: Any) -> Any:
    """Check a user's observable, and convert it to an `Operator` where that is possible.

    A region, a function of the spins, and a NetKet operator that cannot be converted but lists its
    matrix elements are returned as they are.
    """
    if isinstance(given, Region):
        return given
    if callable(given) and not isinstance(given, nk.operator.AbstractOperator):
        problem.require_z("A function of the spins")
        amplitudes.function_values(given, problem.space.to_values(problem.space.probes(3)))
        return given
    try:
        return problem.observable(given)
    except Unsupported:
        if not hasattr(given, "get_conn_padded"):
            raise
        problem.require_z("An operator that is no sum of products of spin matrices")
        return given


def needs_z(problem: Problem, asked: Measuring) -> bool:
    """Return whether these measurements read configurations as spins along z."""
    own = (prepared(problem, given) for given in asked.observables.values() if given is not None)
    return asked.store_samples or not all(isinstance(each, Operator | Region) for each in own)


def check(plan: Plan, asked: Measuring) -> None:
    """Refuse now any observable that could not be measured at the end of the run."""
    problem = plan.problem
    context = functools.cache(lambda: context_for(plan, problem.tables(problem.hamiltonian), 1))
    if callable(plan.last.sampler.move):
        problem.require_z("A move of your own")
    if asked.store_samples:
        problem.require_z("store_samples")
    for name, given in asked.observables.items():
        if name == GFMC:
            walking.check(plan)
        elif given is None:
            estimator_for(name, context())
        elif isinstance(prepared(problem, given), Region):
            amplitudes.check_region(given, problem.space, plan.last.chains)


def estimate(
    state: Measurement,
    name: str,
    observable: Any,
    source: Source,
    samples: int | None,
    error: float | None = None,
) -> tuple[Estimate, Support]:
    """Estimate an observable that `prepared` has returned.

    Sampling ends after `samples`, or once the error bar is down to `error`. A region's entropy
    needs `samples`, and ignores `error`.
    """
    if isinstance(observable, Operator):
        return state.expect(observable, source, samples, error)
    if isinstance(observable, Region):
        assert samples
        return amplitudes.renyi2(state, observable, source, samples)
    return amplitudes.expect(state, name, observable, source, samples, error)


def of_samples(asked: Measuring) -> dict[str, Any]:
    """Return the observables that need a pass over samples of ψ.

    That leaves out the walkers, and those that another one gives as a by-product.
    """
    nested = [name for name in WITH_CORRELATIONS if asked.observables.get(name, True) is None]
    without = {GFMC, *nested[:-1]}
    return {name: given for name, given in asked.observables.items() if name not in without}
