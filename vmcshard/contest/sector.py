"""Finds the ground state's sector, as that in which a trial's projection has the lowest energy.

Samples of the trial state φ, each with its images under a group, are samples of Σ_g |φ(gσ)|². They
serve every projection of φ, however small its overlap with φ, and the energies share most of their
noise.
"""

import dataclasses
import fractions
import json
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vmcshard.contest.trials import Trial
from vmcshard.parallel.exchange import from_first_rank
from vmcshard.planning import own_signs, wavefunction
from vmcshard.planning.problem import Problem
from vmcshard.recipes import numbers
from vmcshard.sampling.blur import Distribution
from vmcshard.sampling.streams import Purpose
from vmcshard.symmetry import characters, elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import STEP, Projector
from vmcshard.trees import Arrays

_SETTLING = 3
"""The number of draws that are discarded while the chains settle at |φ|²."""
_PHASES = np.exp(1j * np.pi * np.arange(16) / 16)
"""The global phases that are tried before the real part is taken."""
_CLEARLY = 3
"""The error bars by which a sector without singlets must lie below one with them, to be chosen."""


@dataclass(frozen=True)
class Images:
    """The values of φ and Hφ at the images of samples under a group.

    Elements that the model's own symmetry makes equal up to a phase form a coset, and only one of
    each is evaluated. Each sample's values may have any common scale.
    """

    group: Projector
    cosets: np.ndarray
    """The coset of each element, as an index into the last axis of `values`."""
    multiples: np.ndarray
    """The phase of φ under each element, relative to the one that is evaluated for its coset."""
    values: np.ndarray
    """The values of φ, shape (chains, samples, cosets)."""
    applied: np.ndarray
    """The values of Hφ, in the same shape."""
    seconds: float
    """The seconds that one local energy takes."""

    @classmethod
    def of(cls, trial: Trial, group: Projector, task: str) -> "Images":
        """Draw samples of the trial, and evaluate φ and Hφ at their images under `group`.

        It goes on from any progress that the trial has saved for `task`. All ranks must call
        this.
        """
        simulation, state, store = trial.simulation, trial.state_for_measuring, trial.progress
        programs, layout, problem = simulation.programs, simulation.layout, simulation.problem
        space = problem.space
        firsts, multiples = group.cosets(*wavefunction.invariance(simulation.plan.model, problem))
        distinct, cosets = np.unique(firsts, return_inverse=True)
        kept = store.recall(task) or {}
        found = {name: list(kept.get(name, ())) for name in ("logs", "energies", "times")}
        logs, energies, times = found.values()
        draws = int(np.clip(numbers.IMAGES // len(distinct), 1, numbers.MOST_DRAWS))
        # A blur too small to move a sample lets the step's own programs serve.
        plain = Distribution(blur=1e-300)
        turns = np.zeros(len(group)) if group.turns is None else STEP * group.turns
        for draw in range(-_SETTLING, draws):
            state, samples = programs.draw(state, Purpose.MEASURE, plain)
            levels = space.to_levels(layout.collect(samples.spins))
            for term in distinct[len(logs) - draw * len(distinct) :] if draw >= 0 else ():
                rows = levels.reshape(-1, space.sites)
                moved = elements.act(group.elements[term], rows, space.local_size)
                spins = layout.scatter(space.to_values(moved).reshape(levels.shape))
                phases = turns[term] * (moved - space.spin).sum(axis=1).reshape(levels.shape[:2])
                logs.append(layout.collect(programs.log_psi(state.parameters, spins)) + 1j * phases)
                drawn, started = (spins, samples.stats.stream, plain), time.perf_counter()
                local = programs.local_values(state.parameters, programs.optimising, *drawn)
                times.append((time.perf_counter() - started) / len(moved))
                energies.append(layout.collect(local.values[0]))
                store.show(f"finding the sector, image {len(logs)} of {draws * len(distinct)}")
                store.note(task, lambda: {name: np.array(rows) for name, rows in found.items()})

        def stacked(parts: list[np.ndarray]) -> np.ndarray:
            array = np.reshape(parts, (-1, len(distinct), *levels.shape[:2])).transpose(2, 0, 3, 1)
            return array.reshape(len(array), -1, len(distinct)).astype(complex)

        values = np.exp(stacked(logs) - stacked(logs).real.max(axis=2, keepdims=True))
        values /= np.linalg.norm(values, axis=2, keepdims=True)
        applied = np.nan_to_num(values * stacked(energies))
        return cls(group, cosets, multiples, values, applied, float(np.median(times)))

    def projected(self, coefficients: np.ndarray) -> np.ndarray:
        """Return ψ and Hψ, stacked, for the projection with a coefficient for each element.

        They are scaled so that the mean of |ψ|² is 1 if the images of φ are orthogonal.
        """
        sums = np.zeros(self.values.shape[2], complex)
        np.add.at(sums, self.cosets, coefficients * self.multiples)
        sums = np.where(np.abs(sums) > 1e-6, np.exp(1j * np.angle(sums)), 0)
        norms = np.sqrt(np.abs(self.values) ** 2 @ np.abs(sums)) + 1e-300
        return np.stack([self.values @ sums, self.applied @ sums]) / norms

    def bound(self, psi: np.ndarray, applied: np.ndarray) -> float:
        """Return a projection's energy, raised by twice the error of its difference from φ's.

        `psi` and `applied` are ψ and Hψ from `projected`. The bound is infinite if the norm of ψ is
        too small to tell.
        """
        if not (np.abs(psi) ** 2).mean() > numbers.LEAST_WEIGHT:
            return np.inf
        own = (self.values.conj() * self.applied).real.sum(axis=2).mean(axis=1)
        energies = _by_chain(psi, applied)
        return energies.mean() + 2 * _error(energies - own)


def _by_chain(psi: np.ndarray, applied: np.ndarray) -> np.ndarray:
    """Return a value for each chain, whose mean and error are those of the energy of ψ."""
    norms, energies = (np.abs(psi) ** 2).mean(axis=1), (psi.conj() * applied).real.mean(axis=1)
    energy = energies.sum() / norms.sum()
    return energy + (energies - energy * norms) / norms.mean()


def _error(values: np.ndarray) -> float:
    return float(np.std(values) / np.sqrt(len(values)))


def _is_real(coefficients: np.ndarray) -> bool:
    return bool(np.abs(coefficients.imag).max() < 1e-9)


def _singlet_flips(group: Projector, problem: Problem) -> np.ndarray:
    """Return the coefficient that a singlet has for the group's plain spin flip, and 0 elsewhere.

    All are 0 unless the Hamiltonian is isotropic and its space has singlets.
    """
    space, found = problem.space, np.zeros(len(group))
    is_flip = (group.elements == elements.spin_flip(space.sites)).all(axis=1)
    is_flip &= True if group.turns is None else group.turns == 0
    if is_flip.any() and space.spin * space.sites % 1 == 0 and problem.isotropic_frame:
        rotated = len(problem.isotropic_frame[0].sites)
        written = (-1) ** round(space.spin * (space.sites + 2 * rotated))
        found[is_flip] = written * own_signs.rule_on(problem, group.elements[is_flip]).real
    return found


class _Projection(NamedTuple):
    """A projection of the trial, as the samples see it."""

    bound: float
    sector: np.ndarray
    phase: complex
    """The global phase before the real part is taken."""
    values: np.ndarray
    """The values of ψ and Hψ, stacked."""


def _best(images: Images, problem: Problem, real: bool, wanted: np.ndarray) -> _Projection:
    """Return the projection of lowest bound whose coefficients nowhere oppose those `wanted`."""

    def bound(sector: np.ndarray) -> float:
        is_opposed = ((sector * wanted).real < 0).any()
        return np.inf if is_opposed else images.bound(*images.projected(sector))

    found, group = [], images.group.elements
    for sector in characters.best(group, problem.translations, bound, numbers.KEPT_SECTORS):
        both = images.projected(sector)
        # The model's phase is arbitrary, and decides which part is the real one.
        parts = (
            [(z, (z * both).real) for z in _PHASES] if real and _is_real(sector) else [(1, both)]
        )
        found += [_Projection(images.bound(*part), sector, z, part) for z, part in parts]
    return min(found, key=lambda projection: projection.bound)


def _lowest(images: Images, problem: Problem, real: bool) -> tuple[Projector, float]:
    """Return the projector onto the sector of lowest energy, and the bound on that energy.

    With `real`, the real part is taken where it can be.
    """
    real, wanted = real and problem.rotated.is_real, _singlet_flips(images.group, problem)
    best = _best(images, problem, real, np.zeros_like(wanted))
    if (best.sector @ wanted).real < 0:
        # An ordered trial has nearly the same energy with either spin flip, so noise would decide.
        # Optimisation then lowers its total spin, which only one of the two lets fall to zero.
        singlet = _best(images, problem, real, wanted)
        if (singlet.sector @ wanted).real > 0 and np.isfinite(singlet.bound):
            excess = _by_chain(*singlet.values) - _by_chain(*best.values)
            best = singlet if excess.mean() < _CLEARLY * _error(excess) else best
    sector = best.sector
    words = _in_words(images.group.elements[sector != 0], sector[sector != 0], problem)
    projector = images.group.in_sector(sector * best.phase, words)
    return projector.real_part() if real and _is_real(sector) else projector, best.bound


class Sector(NamedTuple):
    """The sector that was found for a trial."""

    projector: Projector | None
    energy: float
    """The bound on the trial's energy that chose the sector, or infinity if the trial failed."""
    seconds: float
    """The seconds that one local energy of the trial takes."""
    is_guessed: bool
    """Whether the trial chose it, since it was not known."""


def lowest_for(trial: Trial, group: Projector | None) -> Sector:
    """Return the sector of `group` in which the trial's projection has the lowest energy.

    If the group's sector is known already, only the phase of its real part is left to be found. All
    ranks must call this.
    """
    problem = trial.simulation.problem
    task = f"sector of {trial.name} at step {len(trial.energies)} in {group and group.fingerprint}"
    is_open, real = bool(group and group.learned), bool(group and group.real)
    if np.inf in trial.energies:
        return Sector(group, np.inf, np.inf, is_open)
    if not (kept := trial.progress.recall(task)):
        members = group if group and is_open else Projector.identity(problem.space.sites)
        images = Images.of(trial, members, f"images for {task}")

        def lowest() -> Arrays:
            found, energy = _lowest(images, problem, real)
            text = np.frombuffer(json.dumps(found.record()).encode(), np.uint8)
            return {"projector": text, "numbers": np.array([energy, images.seconds])}

        trial.progress.keep(task, kept := from_first_rank(lowest))
    found = Projector.from_record(json.loads(kept["projector"].tobytes()))
    if group and real and not is_open:
        group = dataclasses.replace(group, coefficients=group.coefficients * found.coefficients[0])
    energy, seconds = kept["numbers"].tolist()
    return Sector(found if is_open else group, energy, seconds, is_open)


def _in_words(members: np.ndarray, coefficients: np.ndarray, problem: Problem) -> str:
    """Describe a sector by its quantum numbers, for the Hamiltonian as written."""
    written = np.round(coefficients * own_signs.rule_on(problem, members), 9)
    known = {
        member.tobytes(): value for member, value in zip(members, written, strict=True) if value
    }
    cells, words = Cells.of(problem.graph), []
    steps = [known.get(step.tobytes(), 0) for step in elements.of(cells.steps)] if cells else []
    if cells and any(cells.periodic) and all(steps):
        turns = (
            fractions.Fraction(np.angle(step) / np.pi).limit_denominator(999) % 2 for step in steps
        )
        words.append(f"momentum ({', '.join(map(str, turns))})π")
    if flip := known.get(elements.spin_flip(problem.space.sites).tobytes()):
        words.append(f"spin flip {flip.real:+g}")
    fixing = written[(members[:, 0] == 0) & ~elements.flips(members)]
    if len(fixing) > 1:
        odd = np.count_nonzero(fixing != 1)
        words.append(f"even under {len(fixing) - odd} of the {len(fixing)} that fix site 0")
    return (
        f"the lowest sector found of {len(members)} symmetries"
        + f" ({', '.join(words)})" * bool(words)
    )
