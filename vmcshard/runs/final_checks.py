"""Decides which of the `diagnostics` apply to a finished run, and collects their warnings."""

import numpy as np

from vmcshard.config.run import Measuring
from vmcshard.parallel import exchange
from vmcshard.planning import spectrum
from vmcshard.results import diagnostics, hidden_peak
from vmcshard.results.final_state import FinalState
from vmcshard.runs.loop import Loop
from vmcshard.symmetry.cells import Cells


def exact_energy(final: FinalState) -> float | None:
    """Return the energy of the state that was sought, if Lanczos can tell it."""
    problem, symmetry = final.problem, final.simulation.plan.last.symmetry
    if not (problem.is_small and final.steps):
        return None
    return exchange.on_first_rank(
        lambda: (exact := spectrum.sought(problem, symmetry)) and exact.energy
    )


def needs_more_steps(final: FinalState, exact: float | None) -> bool:
    """Return whether the energy is too high, and a longer run may well lower it."""
    problem, energy, energies = final.problem, final.energy, final.history.column("energy")
    if exact is not None:
        return energy.mean.real > exact and not diagnostics.is_right(energy, exact, problem)
    if diagnostics.falling(energies, problem.energy_scale):
        return True
    is_poor = bool(diagnostics.poor_state(energy, problem))
    return is_poor and diagnostics.has_gained(energies, problem.energy_scale)


def _has_compared_fluxes(final: FinalState) -> bool:
    """Return whether mean fields have gone through the fluxes that the ground state may have.

    Those of a Pfaffian do so where two-site terms repeat with the lattice, unless the user has
    named its cell and so its boundary conditions.
    """
    problem, cells = final.problem, Cells.of(final.problem.graph)
    settings = final.as_stored().settings
    if getattr(final.simulation.plan.config.model, "cell", None):
        return False
    trials = settings.get("contest", {}).get("trials", ())
    starts = [(trial["model"]["kind"], trial["start"]) for trial in trials if trial["won"]]
    is_exchange = all(len(string) < 3 for string in problem.hamiltonian.terms)
    return (
        starts == [("pfaffian", "mean-field")]
        and is_exchange
        and bool(cells and problem.has_translations(cells))
    )


def _convergence(final: FinalState, loop: Loop, exact: float | None) -> list[str | None]:
    """Return warnings that the optimisation has not reached the state that it sought.

    A check that finds nothing leaves None in the list.
    """
    problem, energy = final.problem, final.energy
    # On its way to an excited state, the energy may well have been lower.
    recent = loop.recent.since(loop.step // 2) if problem.lower_states else loop.recent
    found = [
        diagnostics.unstable(energy, recent, problem.energy_scale)
        or diagnostics.falling(recent.column("energy"), problem.energy_scale),
        diagnostics.failed_solves(loop.recent, bool(loop.recovery)),
    ]
    if loop.out_of_time and loop.steps_of_last_stage < diagnostics.FEW_STEPS:
        found.append(
            f"max_time ran out at step {loop.step}, too early for the energy to have settled. "
            "It includes compiling. Rerun with a longer max_time."
        )
    elif exact is None:
        found.append(diagnostics.poor_state(energy, problem))
    if exact is not None:
        found.append(diagnostics.differs_from_exact(energy, exact, problem))
    elif not (problem.is_stoquastic or _has_compared_fluxes(final)):
        found.append(diagnostics.unknown_conserved_products(problem))
    return found


def _mixed_sectors(final: FinalState) -> str | None:
    """Return a warning if the samples mix several values of a conserved total Sz."""
    if not final.problem.has_free_total_sz:
        return None
    measurement, space = final.measurement, final.problem.space
    levels, logs = measurement.weighted(next(measurement.wide.draws(None)))
    total_sz = space.sites * space.spin - levels.sum(axis=-1)
    return diagnostics.mixed_sectors(total_sz, np.exp(logs - logs.max()))


def traps(final: FinalState, exact: float | None) -> list[str]:
    """Return any signs that the chains have missed part of the space. All ranks must call this."""
    simulation, energy, problem = final.simulation, final.energy, final.problem
    accepted = simulation.layout.collect(final.measurement.wide.first.stats.accepted)
    found = []
    # The exact energy says more than any sign of convergence does.
    is_right = exact is not None and diagnostics.is_right(energy, exact, problem)
    if not (is_right and diagnostics.is_eigenstate(energy, problem)):
        found.append(diagnostics.unmixed(energy, accepted, simulation.plan.last.sampling.proposals))
    found.append(None if problem.is_small else hidden_peak.warning(final.measurement))
    if final.steps and "phases" not in final.as_stored().settings and len(problem.competing_phases):
        found.append(
            "Several phases compete in this Hamiltonian's mean field, and the run may have stayed "
            "in a higher one. Compare a new run with the default model and optimiser, which tries "
            "them all."
        )
    return list(filter(None, found))


def of(final: FinalState, loop: Loop, measuring: Measuring, exact: float | None) -> list[str]:
    """Return the other reasons to doubt a finished run. All ranks must call this."""
    simulation, energy, problem = loop.simulation, final.energy, final.problem
    found: list[str | None] = []
    if simulation.plan.has_separate_stages and not loop.steps_of_last_stage:
        found.append(
            "The run ended before its last stage, whose wave function the result has. Raise steps "
            "or max_time, or shorten the earlier stages."
        )
    is_right = exact is not None and diagnostics.is_right(energy, exact, problem)
    found += [] if is_right else _convergence(final, loop, exact)
    found.append(_mixed_sectors(final))
    if measuring.error and not energy.error <= measuring.error:
        found.append(
            f"The error bar is {energy.error:.2g}, not the {measuring.error:g} asked for, because "
            "the samples of [measure] ran out, or that is below rounding. Raise one of the two."
        )
    if loop.diverged_copies:
        found.append(
            "The devices' copies of the parameters differed, which points to faulty hardware. "
            "See `vmcshard shards`, and repeat the run on other nodes."
        )
    return list(filter(None, found))
