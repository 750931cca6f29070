"""Finds the symmetries of the state that a run seeks, over which its observables are averaged."""

import itertools

import numpy as np

from vmcshard.estimators.averaging import Averaging
from vmcshard.estimators.correlations import MOST_CORRELATED_SITES
from vmcshard.operators import properties, signs
from vmcshard.planning.plan import Plan
from vmcshard.planning.problem import Problem
from vmcshard.recipes.numbers import MOST_SYMMETRIC_SITES
from vmcshard.results import amplitudes
from vmcshard.results.chains import Source
from vmcshard.results.measurement import Measurement
from vmcshard.sampling.choice import moves_connect_all
from vmcshard.symmetry import elements, rotations, search, sectors
from vmcshard.symmetry.cells import Cells

UNCHANGED = ("lanczos", "total_spin")
"""The named observables that no average changes."""
_PROBES = 16
# A group is listed, and so counted, only while its order times the sites is at most this.
_MOST_ENTRIES = 2**22


def _offered(problem: Problem) -> np.ndarray:
    """Return symmetries of the Hamiltonian as written, among them generators of all the others."""
    written, space = problem.unsigned, problem.space
    if space.sites <= MOST_SYMMETRIC_SITES:
        offered = list(search.candidates(written, space, problem.graph))
    else:
        cells = Cells.of(problem.graph)
        offered = list(elements.of(cells.steps)) if cells else []
    kept = {g.tobytes(): g for g in offered if elements.is_symmetry(g, written, space)}
    return np.array([elements.of(np.arange(space.sites)), *kept.values()])


def _generators(members: np.ndarray) -> tuple[tuple[np.ndarray, ...], int | None]:
    """Return site permutations that generate the members without a spin flip, and their order.

    The order is that of the generated group, or None if it is too large to list.
    """
    sites, found = members.shape[1] - 2, list[tuple[np.ndarray, complex]]()
    group = elements.generated([], sites, 1)
    for member in members[~elements.flips(members)]:
        if member.tobytes() not in group:
            found.append((member, 1))
            group = group and elements.generated(found, sites, _MOST_ENTRIES // sites)
    return tuple(member[:-2] for member, _ in found), len(group) or None


def conserves_total_spin(problem: Problem) -> bool:
    """Return whether the Hamiltonian as written conserves the total spin.

    A uniform field changes nothing.
    """
    rest = properties.without_uniform_field(problem.hamiltonian, problem.space.sites)
    return not problem.space.constraint and properties.is_isotropic(rest)


def sublattice_signs(problem: Problem) -> np.ndarray | None:
    """Return ±1 on the sublattices of an isotropic antiferromagnet without a sign problem.

    The result is None for any other Hamiltonian, and unless the total spin of the lowest state is
    its |Sz|. By Lieb and Mattis that holds from half the difference between the sublattices on.
    """
    space = problem.space
    if space.total is None or not (problem.is_sign_free and (found := problem.isotropic_frame)):
        return None
    rule = signs.sign_rule("auto", found[1], space.sites)
    sides = 1.0 - 2 * np.isin(np.arange(space.sites), rule.sites)
    is_highest = space.spin * abs(sides.sum()) <= abs(space.total_sz or 0)
    return sides if is_highest and moves_connect_all(found[1], space.sites) else None


def _singlet(state: Measurement, source: Source, is_positive: bool) -> np.ndarray | None:
    """Return the signs for `Averaging.singlet` if the state sought is a singlet, and else None.

    `is_positive` says that a positive ground state is sought, for which a theorem may decide.
    Otherwise ⟨S²⟩ is measured.
    """
    problem, space = state.simulation.problem, state.simulation.problem.space
    is_possible = not (space.total_sz or space.spin * space.sites % 1)
    if not (is_possible and space.sites <= MOST_CORRELATED_SITES):
        return None
    if not (found := problem.isotropic_frame):
        return None
    frame = 1.0 - 2 * np.isin(np.arange(space.sites), found[0].sites)
    if is_positive and moves_connect_all(found[1], space.sites):
        # Lieb and Mattis: the total spin is half the difference between the two sublattices.
        rule = signs.sign_rule("auto", found[1], space.sites)
        return frame if 2 * len(rule.sites) == space.sites else None
    samples = state.simulation.plan.last.samples
    spin = state.named("total_spin", 0.0, source, samples, Averaging(singlet=frame))
    # Every other multiplet has S(S + 1) ≥ 2, so with ⟨S²⟩ below 1 most of ψ is a singlet.
    return frame if spin[0]["total_spin"].mean + 3 * spin[0]["total_spin"].error < 1 else None


def _of_state(state: Measurement, is_excited: bool) -> tuple[np.ndarray, bool]:
    """Return symmetries of the state that is sought, and whether it is a positive ground state."""
    simulation, problem = state.simulation, state.simulation.problem
    space, members = problem.space, _offered(problem)
    probes = space.to_levels(simulation.layout.collect(state.state.spins))[:_PROBES]
    images = elements.act(members, probes, space.local_size)
    logs = amplitudes.log_psi(state, images)
    rule = signs.sign_rule("auto", problem.unsigned, space.sites)
    with np.errstate(all="ignore"):  # ψ may be zero
        ratios = np.exp(logs - logs[:, :1])
    tolerance = 100 * state.rounding**0.5
    is_exact = (np.abs(ratios - np.exp(1j * np.angle(ratios[0]))) < tolerance).all(axis=0)
    expected = (-1.0) ** (rule.parity(images) - rule.parity(images[:, :1]))
    is_positive = (
        not (is_excited or sectors.names_sector(simulation.plan.last.symmetry))
        and problem.is_sign_free
        and bool((np.abs(ratios - expected)[:, is_exact] < 0.5).all())
    )
    kept = list(itertools.compress(members, is_exact | is_positive))
    return np.array(kept or members[:1]), is_positive


def _turned(plan: Plan, is_excited: bool) -> tuple[rotations.Turned, ...]:
    """Return the symmetries of the state that is sought that turn the spins with the lattice.

    They are those of its projection, and on a small system any that the exact ground state has.
    """
    problem, projector, found = plan.problem, plan.last.projector, []
    if projector and projector.turns is not None and not projector.learned:
        found = rotations.of_projector(projector, problem.sign.axis)
    is_ground = not (is_excited or sectors.names_sector(plan.last.symmetry))
    if is_ground and problem.is_small and not problem.sign.axis:
        found += rotations.of_ground_state(problem.rotated, problem.space)
    return rotations.generated(found)


def of(state: Measurement, source: Source, is_excited: bool) -> Averaging:
    """Return the symmetries over which observables are averaged. All ranks must call this.

    The state that is sought has every symmetry under which ψ only gains a phase. A positive ground
    state has all those of the Hamiltonian, unless ψ is held in another sector.
    """
    members, is_positive = _of_state(state, is_excited)
    singlet = _singlet(state, source, is_positive)
    return Averaging(*_generators(members), singlet, _turned(state.simulation.plan, is_excited))


def for_walkers(state: Measurement) -> tuple[list[np.ndarray], Averaging]:
    """Return generators of the symmetries of the state that walkers reach, and its `Averaging`.

    Without a sign problem that is the ground state. Fixed nodes keep only the symmetries of ψ, and
    not its total spin. All ranks must call this.
    """
    problem = state.simulation.problem
    members = _offered(problem) if problem.is_sign_free else _of_state(state, False)[0]
    moves, count = _generators(members)
    singlet = _singlet(state, state.wide.draws, True) if problem.is_sign_free else None
    flips = members[elements.flips(members)][:1]
    return [*map(elements.of, moves), *flips], Averaging(moves, count, singlet)
