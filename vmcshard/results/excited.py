"""Implements `orthogonal_to`: prepares a run's lower states, and measures the overlaps."""

import dataclasses
from collections.abc import Sequence

import jax

from vmcshard.engine import positions
from vmcshard.errors import InputError
from vmcshard.estimators.jackknife import Average
from vmcshard.parallel.mesh import to_host
from vmcshard.planning.lower_state import LowerState
from vmcshard.planning.problem import Problem
from vmcshard.results import amplitudes, diagnostics
from vmcshard.results.final_state import FinalState
from vmcshard.results.result import Result, final_state_of
from vmcshard.storage.observed import OVERLAP

_ORTHOGONAL = 0.01
"""The fidelity below which two states count as orthogonal."""


def _other(final: FinalState, problem: Problem, number: int) -> LowerState:
    """Return a finished run as the lower state of `problem` with the index `number`."""
    amplitudes.require_same_spins(final.problem.space, problem.space, "orthogonal_to")
    simulation, state = final.simulation, final.state
    standing = positions.collect(simulation.layout, state.spins, state.memory)
    same = not final.problem.hamiltonian.differences(problem.hamiltonian)
    return LowerState(
        str(final.directory.path) if final.directory else f"orthogonal_to[{number}]",
        final.identity.state,
        float(final.energy.mean.real) if same else None,
        simulation.ansatz,
        jax.tree.map(to_host, state.parameters),
        final.problem.sign,
        simulation.programs.on_host[0],
        simulation.plan.last.sampling,
        {name: rows for name, rows in standing.items() if not name.startswith("lower ")},
        final,
    )


def orthogonal_to(problem: Problem, results: Sequence[Result] | Result | None) -> Problem:
    """Return the problem with these results as the states that ψ is to be orthogonal to."""
    listed = [results] if isinstance(results, Result) else [] if results is None else results
    if not isinstance(listed, list | tuple) or not all(isinstance(r, Result) for r in listed):
        raise InputError(
            f"orthogonal_to must be a list of results, not {results!r}. vmcshard.load makes one "
            "of a run directory."
        )
    others = tuple(_other(final_state_of(result), problem, n) for n, result in enumerate(listed))
    if others and others[0].sign.axis and problem.may_leave_z:
        problem = problem.with_sign(others[0].sign)
    if any(other.sign.axis != problem.sign.axis for other in others):
        raise InputError(
            "orthogonal_to needs states whose spins are quantised along this run's axis. Give all "
            'of them the same sign, such as "none".'
        )
    return dataclasses.replace(problem, lower_states=others) if others else problem


def measure(final: FinalState) -> list[str]:
    """Add the overlaps with the lower states, and the gap, to the state's observables.

    Return the warnings that they give rise to.
    """
    energy, warnings, others = final.energy, [], final.problem.lower_states
    for number, other in enumerate(others):
        found = final.fidelity(other.final, energy.samples)
        final.observables[f"{OVERLAP}{number}"] = found
        if not found.mean.real < _ORTHOGONAL + found.error:
            warnings.append(
                f"The state is not orthogonal to {other.name}: their fidelity is {found.mean:.3f} "
                f"± {found.error:.3f}, so its energy may lie below the excited state's. Try more "
                "steps, a larger model with a phase, or naming the sector."
            )
    if lower := [other.final.energy for other in others if other.energy is not None]:
        lowest = min(lower, key=lambda estimate: estimate.mean.real)
        error = (energy.error**2 + lowest.error**2) ** 0.5
        gap = Average((energy.mean - lowest.mean).real, error, energy.samples)
        final.observables.setdefault("gap", gap)
        if uneven := diagnostics.uneven_gap(gap, energy, lowest, final.problem):
            warnings.append(uneven)
        if gap.mean < -4 * error - 1e-6 * final.problem.energy_scale:
            warnings.append(
                f"This state lies {-gap.mean:.3g} below those that it is orthogonal to, so none of "
                "them is the ground state. Repeat them with other seeds or another sector."
            )
    return warnings
