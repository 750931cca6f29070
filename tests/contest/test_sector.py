"""The choice of a spin flip, from samples of states that are given by all their amplitudes."""

import netket as nk
import numpy as np
import pytest

from tests import oracles
from vmcshard.contest import sector
from vmcshard.operators.convert import convert, space_of
from vmcshard.planning.problem import Problem
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector


def ring(sites, j, spin=0.5, rotated=False):
    graph = nk.graph.Chain(sites, max_neighbor_order=2)
    hilbert = nk.hilbert.Spin(spin, sites, total_sz=0)
    x, y, z = nk.operator.spin.sigmax, nk.operator.spin.sigmay, nk.operator.spin.sigmaz
    terms = (
        j[distance - 1] * (-1) ** (distance * rotated * (op != z)) * op(hilbert, i) @ op(hilbert, k)
        for i in range(sites)
        for distance in (1, 2)
        for k in [(i + distance) % sites]
        for op in (x, y, z)
    )
    return sum(terms), graph


def mixture(matrix, flipped, handicap):
    """Return equal parts of both parities, and the ground state's parity.

    The part with that parity has an energy that is higher than the other's by `handicap`.
    """
    values, vectors = np.linalg.eigh(matrix)
    parity = round(vectors[:, 0] @ vectors[flipped, 0])
    parts, rng = [], np.random.default_rng(0)
    for sign, energy in [(parity, values[0] + 4 + handicap), (-parity, values[0] + 4)]:
        start = rng.normal(size=len(values))
        weights = vectors.T @ (start + sign * start[flipped])
        cooled = [weights * np.exp(-t * (values - values[0])) for t in np.linspace(0, 2, 2000)]
        cooled /= np.linalg.norm(cooled, axis=1, keepdims=True)
        parts.append(vectors @ cooled[np.abs(cooled**2 @ values - energy).argmin()])
    return sum(parts), parity


def share_with_the_ground_states_flip(hamiltonian, graph, handicap):
    space, spins = space_of(hamiltonian), oracles.states(hamiltonian.hilbert)
    problem = Problem.checked(space, convert(hamiltonian), graph, "none")
    matrix, flipped = oracles.dense(hamiltonian).real, np.arange(len(spins))[::-1]
    assert (spins[flipped] == -spins).all()
    phi, parity = mixture(matrix, flipped, handicap)
    members = np.array([elements.of(np.arange(space.sites)), elements.spin_flip(space.sites)])
    group, found = Projector.plain(members, [1, 1], ""), []
    for seed in range(40):
        drawn = np.random.default_rng(seed).choice(len(phi), (32, 8), p=phi**2 / (phi @ phi))
        both = np.stack([drawn, flipped[drawn]], axis=2)
        norms = np.linalg.norm(phi[both], axis=2, keepdims=True)
        values, applied = phi[both] / norms + 0j, (matrix @ phi)[both] / norms + 0j
        images = sector.Images(group, np.arange(2), np.ones(2), values, applied, 0)
        coefficients = sector._lowest(images, problem, False)[0].coefficients
        found.append(len(coefficients) == 2 and coefficients[1].real * parity > 0)
    return np.mean(found)


@pytest.mark.parametrize(
    ("sites", "options"), [(8, {}), (10, {}), (10, {"rotated": True}), (5, {"spin": 1})]
)
def test_a_tie_goes_to_the_spin_flip_of_a_singlet(sites, options):
    assert share_with_the_ground_states_flip(*ring(sites, [1, 0.3], **options), 0) > 0.9


def test_a_spin_flip_that_is_clearly_lower_wins_without_singlets():
    """The ground state of this ring has a total spin of 5."""
    assert share_with_the_ground_states_flip(*ring(10, [-1, 0.1]), -3) > 0.9
