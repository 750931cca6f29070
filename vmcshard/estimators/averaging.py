"""Averages of observables over the symmetries of the state that a run seeks.

Averaging lowers their noise. Where the model breaks a symmetry of the state, as an RBM does the
spin rotations of a singlet, it also removes most of their bias.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse.csgraph

Mean = Callable[[np.ndarray], np.ndarray]


def orbits_of(images: np.ndarray) -> np.ndarray:
    """Return the number of each item's orbit, under the permutations in the rows of `images`."""
    size = images.shape[1]
    ends = np.tile(np.arange(size), len(images)), images.ravel()
    links = scipy.sparse.coo_array((np.ones(images.size, bool), ends), (size, size))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def _over_orbits(images: np.ndarray) -> Mean:
    """Return a function that replaces each entry of an array by the mean over its orbit.

    Each row of `images` is a permutation of the flattened array's entries.
    """
    if not len(images):
        return np.asarray
    orbits = orbits_of(images)
    counts = np.bincount(orbits)
    return lambda array: (np.bincount(orbits, array.ravel()) / counts)[orbits].reshape(array.shape)


def _of_pairs(images: np.ndarray) -> np.ndarray:
    """Return the permutations of ordered pairs that these permutations of single items induce."""
    size = images.shape[1]
    return (images[:, :, None] * size + images[:, None]).reshape(len(images), size**2)


def orbits_of_pairs(moves: np.ndarray) -> np.ndarray:
    """Return the orbit of each entry of a flattened symmetric matrix, under these permutations."""
    size = moves.shape[1]
    swapped = np.arange(size**2).reshape(size, size).T.reshape(1, -1)
    return orbits_of(np.vstack([_of_pairs(moves), swapped]))


@dataclass(frozen=True, eq=False)
class Averaging:
    """The symmetries over which observables are averaged. By default there are none."""

    generators: tuple[np.ndarray, ...] = ()
    """Permutations of the sites, which generate the spatial symmetries."""
    count: int | None = None
    """The number of these symmetries, unless they are too many to count."""
    singlet: np.ndarray | None = None
    """A sign for each site if the state is a singlet, and otherwise None. It is −1 where the
    Hamiltonian is written with σˣ and σʸ inverted, and 1 elsewhere."""
    turned: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """The symmetries that also turn the spins, one for each rotation R: a permutation p with
    ⟨σ_p(i)⟩ = R ⟨σ_i⟩, under the sign rule."""

    def of_turned_spins(self, spins: np.ndarray) -> np.ndarray:
        """Return the mean of vectors (sites, 3) over the `turned` symmetries and the identity."""
        return np.mean([spins, *(spins[p] @ rotation for p, rotation in self.turned)], axis=0)

    def of_turned_pairs(self, parts: list[np.ndarray]) -> np.ndarray:
        """Return the mean of the xx, yy and zz correlations over the turns that permute axes."""
        own = np.array(parts)
        images = [
            np.tensordot(rotation**2, own[:, p][:, :, p], (0, 0))
            for p, rotation in self.turned
            if np.allclose(rotation, rotation.round())
        ]
        return sum(images, own) / (1 + len(images))

    def _permutations(self, sites: int) -> np.ndarray:
        return np.array(self.generators, int).reshape(-1, sites)

    def of_sites(self, sites: int) -> Mean:
        """Return the function that averages an array (sites,) over the spatial symmetries."""
        return _over_orbits(self._permutations(sites))

    def of_site_pairs(self, sites: int) -> Mean:
        """Return the function that averages an array (sites, sites) over the spatial symmetries."""
        return _over_orbits(_of_pairs(self._permutations(sites)))

    def of_bonds(self, bonds: np.ndarray) -> tuple[Mean, Mean]:
        """Return the functions that average arrays (bonds,) and (bonds, bonds).

        They use only the generators that map this set of bonds to itself.
        """
        numbers = {frozenset(bond): number for number, bond in enumerate(bonds.tolist())}
        moved = ([numbers.get(frozenset(b)) for b in g[bonds].tolist()] for g in self.generators)
        images = np.array([row for row in moved if None not in row], int).reshape(-1, len(bonds))
        return _over_orbits(images), _over_orbits(_of_pairs(images))

    def words(self, spatial: bool = True, rotations: bool = True) -> str | None:
        """Return words that say what a result is averaged over, or None if it is not averaged.

        The arguments tell which of the two kinds of average can change that result.
        """
        parts = [f"{self.count or 'all'} spatial symmetries"] * (spatial and bool(self.generators))
        parts += ["turns of the spins with the lattice"] * (rotations and bool(self.turned))
        parts += ["spin rotations"] * (rotations and self.singlet is not None)
        return " and ".join(parts) or None
