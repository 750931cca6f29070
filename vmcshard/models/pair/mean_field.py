"""Starting values of the pair amplitudes f, from the mean-field theory of fermionic spinons.

With pair fields M on the bonds, the ground state has for f the unitary factor of M, and its energy
is minus the sum of M's singular values. Left to itself, self-consistency ends in dimers. So the
fields first keep the size of their couplings, and only their fluxes relax.
"""

import numpy as np

from vmcshard.models.pair.sharing import Shared

_MOST_SITES = 256
_TRIES = 4
# A temperature, in units of the strongest field, that fills a level at zero energy by half.
_SMEARING = 0.1


def _relaxed(
    f: np.ndarray, couplings: np.ndarray, shared: Shared, freedom: float, rounds: int
) -> tuple[float, np.ndarray]:
    """Return the mean-field energy and f, after so many rounds of self-consistency from `f`.

    The fields have the size coupling · |f|^freedom, so with a `freedom` of 0 only their phases
    relax. The new f has the pattern `shared`, and its largest entry has the modulus 1.
    """
    potentials = np.zeros(len(f), complex)  # they keep one fermion on each site
    for _ in range(rounds):
        fields = couplings * f / (np.abs(f) + 1e-9) ** (1 - freedom)
        fields = fields / np.abs(fields).max() + np.diag(potentials)
        squares, vectors = np.linalg.eigh(fields.conj().T @ fields)
        f = fields @ (vectors / np.sqrt(squares + _SMEARING**2)) @ vectors.conj().T
        potentials -= np.diag(f) / 2
        f = shared.nearest(f)
    return -np.sqrt(np.abs(squares)).sum(), f / np.abs(f).max()


def states(
    couplings: np.ndarray, shared: Shared, count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return up to `count` different mean-field f, those of the lowest energy first.

    They have the symmetric pattern `shared`. There are none on a large lattice, or if the pattern
    has no entry on any bond.
    """
    if len(couplings) > _MOST_SITES or not (couplings * shared.names).any():
        return []
    starts = rng.normal(size=(_TRIES * count, shared.size, 2)) @ [1, 1j]
    found = (_relaxed(shared.matrix(start), couplings, shared, 0, 40) for start in starts)
    distinct = {round(energy / len(f), 3): f for energy, f in sorted(found, key=lambda s: -s[0])}
    lowest = [distinct[energy] for energy in sorted(distinct)[:count]]
    return [_relaxed(f, couplings, shared, 0.5, 40)[1] for f in lowest]
