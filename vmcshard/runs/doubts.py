"""Which of the `diagnostics` apply to a finished run."""

from vmcshard.config.run import Measuring
from vmcshard.parallel import exchange
from vmcshard.planning import spectrum
from vmcshard.runs import diagnostics, peaks
from vmcshard.runs.loop import Loop
from vmcshard.runs.outcome import Outcome


def _trapped(outcome: Outcome) -> list[str]:
    """A local minimum can look like an eigenstate. Only a state with signs is prone to one."""
    problem, symmetry = outcome.problem, outcome.simulation.plan.last.symmetry
    if problem.is_positive or not problem.is_small or not outcome.steps:
        return []

    def doubt() -> str | None:
        exact = spectrum.sought(problem, symmetry)
        return exact and diagnostics.trapped(outcome.energy, exact.energy, problem)

    return [text] if (text := exchange.on_first_rank(doubt)) else []


def of(outcome: Outcome, loop: Loop, measuring: Measuring) -> list[str]:
    """All ranks must call this."""
    simulation, energy = loop.simulation, outcome.energy
    accepted = simulation.layout.collect(outcome.measurement.wide.first.stats.accepted)
    proposals = simulation.plan.last.sampling.proposals
    constant = simulation.problem.hamiltonian.constant
    found, timetable = [], loop.timetable
    in_last_stage = (loop.step - timetable.began) * timetable.is_last
    if len(simulation.plan.asked_stages) > 1 and not in_last_stage:
        found.append(
            "The run ended before its last stage, whose wave function the result has. Raise steps "
            "or max_time, or shorten the earlier stages."
        )
    if not diagnostics.is_eigenstate(energy, simulation.problem):
        # On its way to an excited state, the energy may well have been lower.
        recent = loop.recent.since(loop.step // 2) if simulation.problem.others else loop.recent
        found += diagnostics.examine(energy, recent, accepted, proposals, constant.real)
        if loop.out_of_time and in_last_stage < diagnostics.FEW_STEPS:
            found.append(
                f"max_time ran out at step {loop.step}, too early for the energy to have settled. "
                "It includes compiling. Rerun with a longer max_time."
            )
        elif poor := diagnostics.poor_state(energy, simulation.problem):
            found.append(poor)
    found = found or _trapped(outcome)
    if not simulation.problem.is_small and (peak := peaks.hidden(outcome.measurement)):
        found.append(peak)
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
    return found
