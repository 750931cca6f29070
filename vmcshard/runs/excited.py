"""Implements `orthogonal_to`: prepares a run's lower states, and measures the overlaps."""

import dataclasses
from collections.abc import Sequence

import jax

from vmcshard.engine import positions
from vmcshard.engine.penalty import LowerState
from vmcshard.errors import InputError
from vmcshard.estimators.jackknife import Average
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.problem import Problem
from vmcshard.runs import amplitudes, diagnostics
from vmcshard.runs.outcome import Outcome
from vmcshard.runs.result import Result, outcome_of
from vmcshard.storage.observed import OVERLAP

_ORTHOGONAL = 0.01
"""The fidelity below which two states count as orthogonal."""


def _other(outcome: Outcome, problem: Problem, number: int) -> LowerState:
    """Return a finished run as the lower state of `problem` with the index `number`."""
    amplitudes.require_same_spins(outcome.problem.space, problem.space, "orthogonal_to")
    simulation, state = outcome.simulation, outcome.state
    standing = positions.collect(simulation.layout, state.spins, state.memory)
    same = not outcome.problem.hamiltonian.differences(problem.hamiltonian)
    return LowerState(
        str(outcome.directory.path) if outcome.directory else f"orthogonal_to[{number}]",
        outcome.identity.state,
        float(outcome.energy.mean.real) if same else None,
        simulation.ansatz,
        jax.tree.map(to_host, state.parameters),
        outcome.problem.sign,
        simulation.programs.on_host[0],
        simulation.plan.last.sampling,
        {name: rows for name, rows in standing.items() if not name.startswith("lower ")},
        outcome,
    )


def orthogonal_to(problem: Problem, results: Sequence[Result] | Result | None) -> Problem:
    """Return the problem with these results as the states that ψ is to be orthogonal to."""
    listed = [results] if isinstance(results, Result) else [] if results is None else results
    if not isinstance(listed, list | tuple) or not all(isinstance(r, Result) for r in listed):
        raise InputError(
            f"orthogonal_to must be a list of results, not {results!r}. vmcshard.load makes one "
            "of a run directory."
        )
    others = (_other(outcome_of(result), problem, n) for n, result in enumerate(listed))
    return dataclasses.replace(problem, others=tuple(others)) if listed else problem


def measure(outcome: Outcome) -> list[str]:
    """Add the overlaps with the lower states, and the gap, to the outcome's observables.

    Return the warnings that they give rise to.
    """
    energy, doubts, others = outcome.energy, [], outcome.problem.others
    for number, other in enumerate(others):
        found = outcome.fidelity(other.outcome, energy.samples)
        outcome.observables[f"{OVERLAP}{number}"] = found
        if not found.mean.real < _ORTHOGONAL + found.error:
            doubts.append(
                f"The state is not orthogonal to {other.name}: their fidelity is {found.mean:.3f} "
                f"± {found.error:.3f}, so its energy may lie below the excited state's. Try more "
                "steps, a larger model with a phase, or naming the sector."
            )
    if lower := [other.outcome.energy for other in others if other.energy is not None]:
        lowest = min(lower, key=lambda estimate: estimate.mean.real)
        error = (energy.error**2 + lowest.error**2) ** 0.5
        gap = Average((energy.mean - lowest.mean).real, error, energy.samples)
        outcome.observables.setdefault("gap", gap)
        if uneven := diagnostics.uneven_gap(gap, energy, lowest, outcome.problem):
            doubts.append(uneven)
        if gap.mean < -4 * error - 1e-6 * outcome.problem.energy_scale:
            doubts.append(
                f"This state lies {-gap.mean:.3g} below those that it is orthogonal to, so none of "
                "them is the ground state. Repeat them with other seeds or another sector."
            )
    return doubts
