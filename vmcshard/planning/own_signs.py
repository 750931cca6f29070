"""Decides whether a user's model gets the automatic sign rule.

It does not if the rule would undo the model's own signs, or move it out of its symmetry sector.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from vmcshard.config.config import Config
from vmcshard.config.types import Model
from vmcshard.models.built_in import traits
from vmcshard.models.flax_adapter import FlaxAnsatz
from vmcshard.operators import signs
from vmcshard.parallel import memory
from vmcshard.parallel.compiler import RUN_ONCE
from vmcshard.planning.problem import Problem
from vmcshard.symmetry import elements, search
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays

SUPPLIED = "its weights were supplied"
_PROBES = 6
_ELEMENTS = 96


def _symmetries(problem: Problem) -> np.ndarray:
    """Return up to `_ELEMENTS` symmetries of the Hamiltonian as written, the identity first."""
    operator, space = problem.hamiltonian, problem.space
    offered = search.candidates(operator, space, problem.graph)
    generators = [(g, 1 + 0j) for g in offered if elements.is_symmetry(g, operator, space)]
    group = itertools.islice(elements.products(generators, space.sites), _ELEMENTS)
    return np.array([element for element, _ in group])


def _neighbours(problem: Problem, probes: np.ndarray, count: int) -> np.ndarray:
    """Return each probe after `count` of the Hamiltonian's changes, shape (probes, count, sites).

    Each change is made alone. Where it would leave the space, the probe stays as it is.
    """
    space, changes = problem.space, [change for change in problem.hamiltonian.by_change if change]
    moved = np.repeat(probes[:, None], count, axis=1)
    for column, index in enumerate(np.linspace(0, len(changes) - 1, count).astype(int)):
        for site, shift in changes[index]:
            moved[:, column, site] = (moved[:, column, site] + shift) % space.local_size
    return np.where(space.contains(moved)[..., None], moved, probes[:, None])


def _has_signs(problem: Problem, log_psi: Callable, probes: np.ndarray, count: int) -> bool:
    """Return whether ψ changes sign between most of the neighbours between which the rule does."""
    moved = np.hstack([probes[:, None], _neighbours(problem, probes, count - 1)])
    logs, parity = log_psi(moved), problem.sign.parity(moved)
    phases = (logs - logs[:, :1])[parity != parity[:, :1]]
    phases = phases[np.isfinite(phases)].imag
    return len(phases) > 0 and np.cos(phases).mean() < -0.5


def _characters(logs: np.ndarray) -> np.ndarray:
    """Return the model's character ψ(σ[p])/ψ(σ) for each element p, or NaN if it has none.

    `logs` holds log ψ(σ[p]), shape (probes, elements), with the identity first. The ratio is a
    character if it has modulus 1 and is the same for all probes.
    """
    logs = logs[np.isfinite(logs[:, 0])]
    if len(logs) < 2:
        return np.full(logs.shape[1], np.nan)
    ratios = np.exp(logs - logs[:, :1])
    # The tolerance shrinks for a model that hardly varies, which would otherwise seem symmetric.
    tolerance = 1e-2 * min(1, np.abs(np.exp(logs[:, 0] - logs[0, 0]) ** 2 - 1).max())
    constant = np.abs(ratios - ratios[0]).max(axis=0) < tolerance
    return np.where(constant & (np.abs(np.abs(ratios[0]) - 1) < tolerance), ratios[0], np.nan)


def _perturbed(parameters: Any) -> Any:
    """Return the parameters with a little noise added.

    The starting parameters may have more symmetry than the model, as all zeros do.
    """
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda a: (a + rng.normal(0, 0.05, a.shape)).astype(a.dtype), parameters)


def rule_on(problem: Problem, group: np.ndarray) -> np.ndarray:
    """Return the sign rule's own character for each element of the group, or 0 if it has none."""
    rule = Projector.as_written(group, np.ones(len(group)), "", problem.sign, problem.space)
    return np.where(rule.masks.any(axis=1), 0, rule.coefficients)


def sector_note(problem: Problem, group: np.ndarray, characters: Any = 1) -> list[str]:
    """Return a note that names the sector into which the sign rule moves a symmetric model.

    The model has these `characters` under `group`. The list is empty if the rule keeps its sector.
    """
    rule = rule_on(problem, group)
    if (rule == 1).all():
        return []
    values = {g.tobytes(): v for g, v in zip(group, rule * characters, strict=True) if v}
    words, cells = [], Cells.of(problem.graph)
    steps = [values.get(step.tobytes()) for step in elements.of(cells.steps)] if cells else []
    if steps and None not in steps:
        momentum = np.round(np.angle(np.array(steps)) / np.pi, 3) % 2
        words.append(f"momentum ({', '.join(f'{k:g}' for k in momentum)})π")
    if flip := values.get(elements.spin_flip(problem.space.sites).tobytes()):
        words.append(f"spin flip {np.sign(flip.real):+g}")
    sector = " and ".join(words) or (
        "characters that depend on the spins" if 0 in rule else "the opposite of some characters"
    )
    return [
        f"the sign rule moves this symmetric model into the sector with {sector}; "
        'sign = "none" leaves it in its own'
    ]


def needs_no_probing(model: Model) -> bool:
    """Return whether the model's class tells that it has no zeros, signs or sector of its own."""
    return FlaxAnsatz.fastest_for(model).needs_no_probing(model)


def with_rule_for(
    problem: Problem,
    model: Model | None,
    variables: Mapping[str, Any] | None,
    fixed: Arrays | None,
    config: Config,
) -> tuple[Problem, list[str]]:
    """Return the problem with the sign rule that the model gets, and any notes for the user.

    Under "auto", a model keeps its own signs if its weights were supplied or it has fermions.
    Another model of the user's is evaluated on a few configurations, to see whether it has the
    rule's signs already, or a sector that the rule would change.
    """
    if traits(model).has_signs and variables is None and problem.looks_rotated:
        return problem.with_sign(signs.undoing_marshall(problem.hamiltonian)), []
    if not (problem.sign_is_open and problem.sign.sites):
        return problem, []
    if variables is not None:
        return problem.without_sign(SUPPLIED), []
    if traits(model).has_signs:
        return problem.without_sign("its fermions have them"), []
    if model is None or needs_no_probing(model):
        return problem, []
    ansatz = FlaxAnsatz(model, problem.space, None, fixed)
    parameters = ansatz.init(config.seed, int(config.compute.memory or memory.node_bytes()) // 4)
    compiled = jax.jit(ansatz.log_psi, compiler_options=RUN_ONCE)

    def log_psi(levels: np.ndarray, parameters: Any = parameters) -> np.ndarray:
        values = compiled(parameters, levels.reshape(-1, problem.space.sites))
        return np.asarray(values, complex).reshape(levels.shape[:-1])

    probes, group = problem.space.probes(_PROBES), _symmetries(problem)
    with np.errstate(all="ignore"):  # ψ may be zero
        images = elements.act(group, probes, problem.space.local_size)
        characters = _characters(log_psi(images, _perturbed(parameters)))
        signed = _has_signs(problem, log_psi, probes, max(len(group), 24))
    group, characters = group[~np.isnan(characters)], characters[~np.isnan(characters)]
    if signed:
        return problem.without_sign("it has the rule's signs already"), []
    if len(group) and ((np.abs(characters - 1) > 0.02) & (rule_on(problem, group) != 1)).any():
        return problem.without_sign("the rule would move it out of its symmetry sector"), []
    return problem, sector_note(problem, group, characters) if len(group) else []
