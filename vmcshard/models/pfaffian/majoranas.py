"""States of free Majorana fermions, and the pair amplitudes F that they have.

A site has the Majoranas c, bˣ, bʸ and bᶻ, with f↑ = (bᶻ + i c)/2 and f↓ = (bˣ + i bʸ)/2. A state is
given by Γ = ⟨i γ γ'⟩, and a Hamiltonian (i/4) γ K γ by its fields K. Both are real and
antisymmetric.
"""

import numpy as np
import scipy.linalg

from vmcshard.models.pair.sharing import Period


def _bilinears(pairs: list[tuple[int, int]]) -> np.ndarray:
    found = np.zeros((3, 4, 4))
    found[(range(3), *np.transpose(pairs))] = 1
    return found - found.mT


WITH_C, WITHOUT_C = _bilinears([(1, 0), (2, 0), (3, 0)]), _bilinears([(3, 2), (1, 3), (2, 1)])
"""The fields of i bˣc and of i bᶻbʸ, and likewise for y and z. Each is σˣ where a site has one
fermion."""
SPINS, CHARGES = WITH_C + WITHOUT_C, WITH_C - WITHOUT_C
"""Twice the fields of σ = f† σ f, and of the three charges that vanish for one fermion a site."""
_ASCENTS = 8


def on_sites(vectors: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Return the matrix whose block on site i is Σ_a vectors[i, a] fields[a]."""
    sites = np.arange(len(vectors))
    found = np.zeros((len(sites), 4, len(sites), 4))
    found[sites, :, sites] = np.tensordot(vectors, fields, 1)
    return found.reshape(4 * len(sites), -1)


def means(state: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Return the mean of `SPINS` or `CHARGES` on each site, shape (sites, 3)."""
    return np.einsum("imin,amn->ia", state.reshape(len(state) // 4, 4, -1, 4), fields) / 4


def ground_state(fields: np.ndarray, period: Period, smearing: float) -> np.ndarray:
    """Return Γ for fields that repeat with the period. Levels within `smearing` of 0 are mixed."""
    moves, waves = period.moves, period.waves()
    home = np.flatnonzero(moves.min(axis=0) == moves[0])
    images = (4 * moves[..., None] + np.arange(4)).reshape(len(moves), -1)
    cells = images.reshape(len(moves), -1, 4)[:, home].reshape(len(moves), -1)
    blocks = np.tensordot(waves, fields[cells[0][:, None], cells[:, None]], 1)
    squares, vectors = np.linalg.eigh(blocks.conj().mT @ blocks)
    blocks = -blocks @ (vectors / np.sqrt(abs(squares) + smearing**2)[:, None]) @ vectors.conj().mT
    rows, state = np.zeros((cells.shape[1], len(fields))), np.zeros(fields.shape)
    rows[:, cells] = np.tensordot(waves.conj().T / len(waves), blocks, 1).real.swapaxes(0, 1)
    state[cells[..., None], images[:, None]] = rows * np.repeat(period.signs, 4, axis=1)[:, None]
    return state


def _overlap(state: np.ndarray, axes: np.ndarray) -> float:
    """Return the logarithm of the overlap with the state whose charges lie against these axes."""
    return np.linalg.slogdet(state - on_sites(axes, CHARGES))[1]


def _nearest_vacuum(state: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Turn the axes so that their `_overlap` grows."""
    for _ in range(_ASCENTS):
        slopes = means(np.linalg.inv(state - on_sites(axes, CHARGES)), CHARGES)
        slopes -= axes * (slopes * axes).sum(axis=1, keepdims=True)
        axes = axes + slopes / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1)
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes


def _of_fermions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write each row's sum of Majoranas as A f + B f†, and return A and B."""
    c, x, y, z = np.moveaxis(rows.reshape(len(rows), -1, 4), 2, 0)
    lowering, raising = (np.stack([z + k * c, x + k * y], -1) for k in (-1j, 1j))
    return lowering.reshape(len(rows), -1), raising.reshape(len(rows), -1)


def even(fields: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest state with an even number of fermions, and the lowest excitation.

    That is the ground state of these fields, or the one just above it. An odd one has no overlap
    with any vacuum. An even one has some with a vacuum that shares no symmetry with it.
    """
    axes = np.random.default_rng(0).normal(size=(len(state) // 4, 3))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    lowest = scipy.linalg.eigh(fields.T @ fields, subset_by_index=(0, 0))[1][:, 0]
    partner = state @ lowest
    excited = state - 2 * (np.outer(partner, lowest) - np.outer(lowest, partner))
    return max(state, excited, key=lambda one: _overlap(one, axes)), lowest


def pair_amplitudes(
    state: np.ndarray, lowest: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return F for the results of `even`, and the orbital of the excitation.

    The projection does not change if the charges of each site are turned. So they are turned until
    exp(½ f†Ff†) has a large part in the vacuum, which keeps F small and short-ranged. That begins
    from `axes`.
    """
    vacuum = on_sites(np.tile([0, 0, 1], (len(axes), 1)), CHARGES)
    turn = np.eye(len(state)) - vacuum @ on_sites(_nearest_vacuum(state, axes), CHARGES)
    turn /= np.linalg.norm(turn, axis=1, keepdims=True)
    # These rows annihilate the state.
    a, b = _of_fermions(np.eye(len(state)) - 1j * turn @ state @ turn.T)
    f = -np.linalg.solve(a.conj().T @ a + 1e-9 * np.eye(a.shape[1]), a.conj().T @ b)
    a, b = _of_fermions((turn @ lowest)[None])
    return (f - f.T) / 2, (a @ f + b)[0]
