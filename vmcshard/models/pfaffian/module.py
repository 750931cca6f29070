"""The Pfaffian as a Flax module."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models.built_in import DType, named
from vmcshard.models.pair.paired import Cell, Flags, Paired
from vmcshard.models.pair.sharing import Period, Shared
from vmcshard.models.pfaffian import starts
from vmcshard.models.pfaffian.skew import log_pfaffian
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Flag, NonNegative
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays

MOST_SITES = 1024


@named("pfaffian")
class Pfaffian(Paired):
    """A Pfaffian wave function, for any Hamiltonian of spins 1/2.

        ψ = Pf F[o, o] · exp(½ σ v σ) Π_j cosh (σW)_j

    Site i has the orbitals 2i for spin up and 2i + 1 for spin down, and o lists the occupied ones.
    F is antisymmetric. An odd number of sites adds a last orbital, which is always occupied.

    Kurita et al., arXiv:1411.5198.

    Args:
        cell: all weights repeat after so many unit cells, in each direction.
        antiperiodic: whether F changes its sign round the lattice, in each direction.
        alpha: the number of hidden units for each site. With 0, the product of cosh is left out.
        dtype: the type of the weights.
        graph: the lattice. `VMC` fills it in.
        bulk: whether F and v also repeat along open directions, as if there were no edges.
    """

    cell: Cell | None = None
    antiperiodic: Flags | None = None
    alpha: NonNegative = 0
    dtype: DType = "complex128"
    graph: Graph = None
    bulk: Flag = False

    noun = "Pfaffian"
    term_cost = 6

    @nn.nowrap
    def adapted(
        self, space: Space, graph: Graph, hamiltonian: Operator, projector: Projector | None
    ) -> Self:
        if why := why_unsuited(space):
            raise InputError(f"A Pfaffian {why}.")
        return self.on_lattice(space, graph, hamiltonian)

    @nn.nowrap
    def pattern(self, period: Period) -> Shared:
        pairs = period.pairs(symmetry=-1, signed=True, orbitals=2)
        if period.moves.shape[1] % 2 == 0:
            return pairs
        last = 1 + pairs.size + np.arange(len(pairs.names), dtype=np.int32)
        return Shared(starts.bordered(pairs.names, last))

    @nn.nowrap
    def sizes_of_pairs(self, between_sites: np.ndarray) -> np.ndarray:
        sizes = np.kron(between_sites, np.ones((2, 2)))
        return np.pad(sizes, (0, len(between_sites) % 2), constant_values=0.5)

    @nn.nowrap
    def log_fermions(self, f: jax.Array, spins: jax.Array) -> jax.Array:
        orbitals = occupied(spins)
        return log_pfaffian(f[orbitals[..., :, None], orbitals[..., None, :]])

    @nn.nowrap
    def invariance(self, space: Space, generators: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the translations by whole cells, and the sign that each gives ψ.

        With an odd number of sites none holds, since the last orbital does not repeat.
        """
        period = Period.none(space.sites) if space.sites % 2 else self.period(space.sites)
        return elements.of(period.moves), period.characters()

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        return starts.for_trials(self, own, hamiltonian, space, rng)


def why_unsuited(space: Space) -> str | None:
    """Return why a Pfaffian cannot serve this Hilbert space, or None if it can.

    The reason completes a sentence that begins "A Pfaffian".
    """
    if space.local_size != 2:
        return f'needs spins 1/2, not spin {space.spin:g}. Use another kind, such as "rbm"'
    if not 2 <= space.sites <= MOST_SITES:
        return f"needs from 2 to {MOST_SITES} sites, not {space.sites}. Use another kind"
    return None


def occupied(spins: jax.Array) -> jax.Array:
    """Return the list o of each configuration (..., sites), whose length is even."""
    is_down = jnp.pad(spins != 1, [(0, 0)] * (spins.ndim - 1) + [(0, spins.shape[-1] % 2)])
    return is_down + 2 * np.arange(is_down.shape[-1], dtype=np.int32)
