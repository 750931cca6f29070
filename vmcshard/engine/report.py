"""Reports the choices of a run: for settings.json, as notes in words, and as warnings."""

import dataclasses
import math

from vmcshard import trees
from vmcshard.batching import ceil_div
from vmcshard.config.recipe import describe_symmetry
from vmcshard.config.sampler import Direct
from vmcshard.engine.simulation import Simulation
from vmcshard.kernels import library
from vmcshard.models.built_in import traits
from vmcshard.models.flax_adapter import FROZEN, is_freezing
from vmcshard.models.projected import Projected
from vmcshard.operators import axis
from vmcshard.parallel.launches import Count, count
from vmcshard.parallel.mesh import Layout
from vmcshard.planning.plan import Plan, StagePlan
from vmcshard.planning.problem import Problem
from vmcshard.planning.records import Record, describe, describe_model, in_words
from vmcshard.recipes.budget import Machine
from vmcshard.symmetry import sectors


def settings(simulation: Simulation) -> Record:
    """Return the record of the plan for settings.json, with what came of it on these devices."""
    record, found = simulation.plan.record(), simulation.resources
    fixed = trees.named(simulation.ansatz.fixed)
    record["model"]["parameters"] = simulation.coordinates.count
    record["model"]["fixed"] = trees.digest(fixed) if fixed else None
    record["optimizer"] |= {"solver": found.method.solver} if found.method else {}
    record["compute"] |= {
        **simulation.layout.record(),
        "budget": simulation.budget,
        "path": simulation.ansatz.path,
        "compiled": bool(simulation.programs.engine.kernels),
        "batches": dataclasses.asdict(found.batches),
        "store_jacobian": found.store_jacobian,
        "method": found.method and dataclasses.asdict(found.method),
    }
    return record


def launches(simulation: Simulation) -> Record:
    """Return the launches and the host's waits in one step of the last stage on a GPU.

    The solver makes one iteration. "further_iteration" holds the launches of each other one.
    """
    calls = simulation.programs.calls(simulation.outline())
    texts = {name: program.compiled(*rest).as_text() for name, (program, *rest) in calls.items()}
    counts = {name: count(text) for name, text in texts.items()}
    whole = sum(counts.values(), Count())
    return {
        "launches": whole.launches,
        "host_waits": whole.host_waits,
        "bytes_written": whole.written,
        "phases": {name: part.launches for name, part in counts.items()},
        "further_iteration": count(texts["update"], turns=2).launches - counts["update"].launches,
    }


def _projection(stage: StagePlan) -> str:
    if not (projector := stage.projector):
        return "no projection"
    return f"{projector.description}; {len(projector)} term{'s' * (len(projector) > 1)}"


def _sign_rule(problem: Problem) -> str:
    rule = problem.sign
    words = [f"(−1)^level on {len(rule.sites)} sites"] * bool(rule.sites)
    words += [f"the phases of the classical order, {rule.order}"] * bool(rule.order)
    if rule.axis:
        return f"none; the model's spins are quantised along {axis.in_words(rule.axis)}"
    if why := problem.own_signs:
        hint = 'sign = "marshall" adds the rule'
        return f"none; the model keeps its own signs, since {why} ({hint})"
    return "; ".join(words) or "none"


def _stage_notes(stages: tuple[StagePlan, ...]) -> list[str]:
    """Return a line for each stage before the last, and then a heading for the last."""
    notes = []
    for number, stage in enumerate(stages[:-1], 1):
        share = stage.asked.share
        length = f"{share:.0%} of the run" if share else f"{stage.asked.steps} steps"
        parts = _projection(stage), *map(in_words, map(describe, (stage.sampler, stage.optimizer)))
        notes.append(f"stage {number}, {length}: {'; '.join(parts)}")
    return notes + [f"stage {len(stages)}, the rest of the run:"] * bool(notes)


def kernel_notes(simulation: Simulation) -> list[str]:
    """Return a note on whether a run uses the kernels for its devices, and if not, why not."""
    engine = simulation.programs.engine
    if engine.kernel_note:
        return [f"kernels: {engine.kernel_note}"]
    if kernels := engine.kernels:
        return [f"kernels: compiled ({kernels.build}); threads a device: {kernels.threads}"]
    if not simulation.plan.compute.kernels:
        return ["kernels: the JAX path, as compute.kernels asks"]
    if simulation.layout.platform != "cpu":
        return []
    return [f"kernels: the JAX path, since {library.why_none()}"]


def _contest_notes(contest: Record | None) -> list[str]:
    """Return a line for each trial of the contest, if one was held."""
    return [
        f"trial: {in_words(trial['model'])}{', classical signs' * bool(trial['sign'])}; "
        f"{trial['start']} start; "
        + (
            f"energy {trial['energy']:.6g}"
            if math.isfinite(trial["energy"] or math.inf)
            else "failed"
        )
        + f" after {trial['steps']} steps{', the winner' * trial['won']}"
        for trial in (contest["trials"] if contest else ())
    ]


def _sz_notes(search: Record | None) -> list[str]:
    """Return a note on the total Sz that trials have chosen, if there were any."""
    if not search:
        return []
    trials = (
        f"{trial['energy'] or math.inf:.6g} at {trial['total_sz']:g}" for trial in search["trials"]
    )
    return [
        f"taking the ground state's sector, total_sz = {search['total_sz']:g}, found by trials "
        f"with the energies {', '.join(trials)}"
    ]


def _phase_notes(search: Record | None) -> list[str]:
    """Return a line for each trial of a phase, if there were any."""
    return [
        f"trial: from {trial['start']}; energy {trial['energy'] or math.inf:.6g} after "
        f"{trial['steps']} steps{', the winner' * trial['won']}"
        for trial in (search["trials"] if search else ())
    ]


def machine_notes(machine: Record | None) -> list[str]:
    """Return a note on the speed by which a timed run's recipe was chosen, if it was."""
    if not machine:
        return []
    source = "measured" if machine["is_measured"] else "assumed"
    return [
        f"machine: the recipe suits a speed of {2 * machine['speed']:g} standard cores "
        f"({source}), and {machine['chains']:,} chains or more"
    ]


def recipe_notes(plan: Plan) -> list[str]:
    """Return the sizes of a plan that has not been built, in words."""
    last = plan.last
    return [
        f"model: {in_words(describe_model(plan.model))}",
        f"symmetry: {_projection(last)}",
        f"sampler: {in_words(describe(last.sampler))}",
        f"optimizer: {in_words(describe(last.optimizer))}",
    ]


def rival_sectors(search: Record) -> list[str]:
    """Return a warning if the trials could not tell the lowest total Sz from others."""
    rivals = " and ".join(f"{value:g}" for value in search["rivals"])
    return [
        f"The trials chose total_sz = {search['total_sz']:g}, but found {rivals} too close in "
        "energy to tell, so the magnetisation may be that of another sector. Scan "
        "hamiltonian.total_sz over these."
    ] * bool(rivals)


def rival_phases(search: Record) -> list[str]:
    """Return a warning if the trials could not tell the lowest phase from another."""
    return [
        "The trials found two phases too close in energy to tell, as at a first-order transition, "
        "so the observables may be those of the wrong one. Approach this point from both sides, "
        "with warm_start in a scan, and compare the refined energies."
    ] * bool(search["rivals"])


def notes(simulation: Simulation, searches: Record) -> list[str]:
    """Return the run's choices in words, as the lines that are shown when it starts.

    `searches` is the content of settings.json, which holds what any trials have found.
    """
    plan, problem, coordinates = simulation.plan, simulation.problem, simulation.coordinates
    space, last, method = problem.space, plan.last, simulation.resources.method
    sector = "" if space.total is None else f", total_sz = {space.total_sz:g}"
    sector += ", with a constraint" * bool(space.constraint)
    optimizer = describe(last.optimizer) | ({"solver": method.solver} if method else {})
    notes = [
        *plan.config.notes,
        *_sz_notes(searches.get("sz_search")),
        f"problem: {space.sites} sites of spin {space.spin:g}{sector}, "
        f"{len(problem.hamiltonian.terms):,} terms",
        *(f"orthogonal to {other.name}" for other in problem.lower_states),
        *machine_notes(searches.get("machine")),
        *_contest_notes(searches.get("contest")),
        *_phase_notes(searches.get("phases")),
        f"sign rule: {_sign_rule(problem)}",
        *plan.notes,
        f"model: {in_words(describe_model(plan.model))}; {coordinates.count:,} parameters, "
        f"{coordinates.kind}; {simulation.ansatz.path}"
        + ("; mixed precision" if plan.compute.precision == "mixed" else ""),
        *kernel_notes(simulation),
        *_stage_notes(plan.stages),
        f"symmetry: {_projection(last)}",
        f"sampler: {in_words(describe(last.sampler))}",
        f"optimizer: {in_words(optimizer)}",
    ]
    if problem.has_free_total_sz and not isinstance(last.sampler, Direct):
        notes.append(
            "the Hamiltonian conserves total Sz; if you know the ground state's, fix total_sz, "
            "which converges much faster"
        )
    if (asked := last.asked.sampler["samples"]) != last.samples and plan.config.sampler:
        notes.append(
            f"samples rounded up from {asked} to {last.samples}, a multiple of the "
            f"{last.chains} chains"
        )
    return notes


def idle_devices(layout: Layout, samples: int) -> list[str]:
    """Return a warning if a device has no chain, or a GPU too few to be worth its collectives."""
    devices, on_cpu = layout.devices, layout.platform == "cpu"
    chains = (Machine.of_cores(devices, devices) if on_cpu else Machine.of_gpus(devices)).chains
    advice = f"Raise chains to {chains:,} and samples to at least {max(chains, samples):,}, or use"
    if (idle := devices - ceil_div(layout.chains, layout.per_device)) and layout.chains < chains:
        return [f"No chain is left for {idle} of the {devices} devices. {advice} fewer devices."]
    if on_cpu or devices == 1 or layout.chains >= chains:
        return []
    return [
        f"Each of the {devices} GPUs has only {layout.per_device} chains, and will be mostly "
        f"idle. {advice} fewer GPUs."
    ]


def _carries_signs(simulation: Simulation) -> bool:
    """Return whether the model or its projection can give ψ signs or phases of its own."""
    ansatz, projector = simulation.ansatz, simulation.plan.last.projector
    if traits(simulation.plan.model).has_signs and simulation.problem.rotated.is_real:
        return True
    if isinstance(ansatz, Projected) and projector and projector.real:
        if ansatz.inner.coordinates(ansatz.own(simulation.parameters)).has_phase:
            return True
        projector = dataclasses.replace(projector, real=False)
    elif simulation.coordinates.has_phase:
        return True
    return bool(projector and not projector.is_positive and simulation.problem.rotated.is_real)


def warnings(simulation: Simulation) -> list[str]:
    """Return warnings about choices that may keep the run from the state that it seeks."""
    problem, found = simulation.problem, list(simulation.plan.config.warnings)
    if not (problem.is_stoquastic or _carries_signs(simulation)):
        advice = 'or set sign = "marshall"' if problem.own_signs else 'and sign = "auto"'
        found.append(
            "This model is positive, so it cannot reach the ground state: with this sign rule the "
            "Hamiltonian still has positive or complex off-diagonal elements. Use a model with a "
            f'phase, such as dtype = "complex128", {advice}.'
        )
    elif problem.lower_states and not _carries_signs(simulation):
        found.append(
            "This model is positive, so it cannot be orthogonal to a positive ground state. Use "
            'one with a phase, such as dtype = "complex128".'
        )
    found += [
        f"{other.name} is a state of another Hamiltonian, so being orthogonal to it makes no "
        "eigenstate of this one."
        for other in problem.lower_states
        if other.energy is None
    ]
    plan = simulation.plan
    if sectors.names_sector(plan.last.symmetry) and plan.origins["model.symmetry"] != "given":
        found.append(
            f"The run keeps the sector {describe_symmetry(plan.last.symmetry)} of the run "
            "that it starts from, which need not hold the ground state. Name it as symmetry if it "
            'is meant, and else set symmetry = "auto" in a new directory.'
        )
    if is_freezing(simulation.plan.model) and FROZEN not in simulation.ansatz.fixed:
        found.append(
            "All parameters are trained: the model of a frozen NetKet state does not say which are "
            "frozen. Pass the state as init_from, or use state.model.bind(state.variables)."
        )
    if traits(simulation.plan.model).is_flip_even(problem.space) and problem.breaks_spin_flip:
        found.append(
            "An RBM without biases is even under a flip of all spins and this Hamiltonian is not, "
            "so the model cannot reach the ground state. Set bias to true."
        )
    return found
