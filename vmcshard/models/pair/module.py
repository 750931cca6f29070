"""The pair product, a resonating valence bond state written as one determinant."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models.built_in import DType, named
from vmcshard.models.pair import mean_field
from vmcshard.models.pair.determinant import log_det
from vmcshard.models.pair.paired import Cell, Flags, Paired
from vmcshard.models.pair.sharing import Period, Shared
from vmcshard.operators import classical
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Flag, NonNegative
from vmcshard.symmetry import elements
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays

MOST_SITES = 2048


@named("pair")
class PairProduct(Paired):
    """A pair-product wave function, for spins 1/2 at a fixed total Sz.

        ψ = (−1)^ΣU det f[U, D] · exp(½ σ v σ) Π_j cosh (σW)_j

    U and D list the sites of the up and the down spins. If the up spins are more, f has a further
    column for each of those that are left over; if they are fewer, the two change roles.

    Tahara and Imada, arXiv:0805.4457; Nomura et al., arXiv:1709.06475.

    Args:
        cell: all weights repeat after so many unit cells, in each direction.
        antiperiodic: whether f changes its sign round the lattice, in each direction.
        singlet: makes f symmetric, so that the determinant has no total spin. By default it is,
            where the Hamiltonian and the sector allow that.
        alpha: the number of hidden units for each site. With 0, the product of cosh is left out.
        dtype: the type of the weights.
        graph: the lattice. `VMC` fills it in.
        magnetisation: the sum of the spins' values ±1. `VMC` fills it in.
        bulk: whether f and v also repeat along open directions, as if there were no edges.
    """

    cell: Cell | None = None
    antiperiodic: Flags | None = None
    singlet: Flag | None = None
    alpha: NonNegative = 0
    dtype: DType = "complex128"
    graph: Graph = None
    magnetisation: int = 0
    bulk: Flag = False

    noun = "pair product"

    @nn.nowrap
    def adapted(
        self, space: Space, graph: Graph, hamiltonian: Operator, projector: Projector | None
    ) -> Self:
        if why := why_unsuited(space):
            raise InputError(f"A pair product {why}.")
        assert space.total is not None
        total = space.first * space.sites + space.spacing * space.total
        model = self.on_lattice(space, graph, hamiltonian).clone(magnetisation=total)
        if self.singlet and total:
            raise InputError("singlet = true needs total_sz = 0. Leave singlet out.")
        if self.singlet is not None:
            return model
        singlet = model.clone(singlet=True)
        suits = elements.is_symmetry(elements.spin_flip(space.sites), hamiltonian, space)
        if suits and projector:
            suits = len(projector.reduced(*singlet.invariance(space))) > 0
        return model.clone(singlet=suits)

    @nn.nowrap
    def pattern(self, period: Period) -> Shared:
        pairs, sites = period.pairs(int(bool(self.singlet)), signed=True), period.moves.shape[1]
        if (sites + self.magnetisation) % 2:
            raise InputError(f"{sites} spins 1/2 cannot add up to {self.magnetisation}.")
        unpaired = 1 + pairs.size + np.arange(sites * abs(self.magnetisation), dtype=np.int32)
        return Shared(np.hstack([pairs.names, unpaired.reshape(sites, -1)]))

    @nn.nowrap
    def sizes_of_pairs(self, between_sites: np.ndarray) -> np.ndarray:
        return np.pad(between_sites, ((0, 0), (0, abs(self.magnetisation))), constant_values=0.5)

    @nn.nowrap
    def log_fermions(self, f: jax.Array, spins: jax.Array) -> jax.Array:
        ups, downs = lists(spins == (-1 if self.magnetisation < 0 else 1), f.shape[1])
        log = log_det(f[ups[..., :, None], downs[..., None, :]])
        return log + 1j * np.pi * (ups.sum(axis=-1) % 2).astype(np.int8)

    @nn.nowrap
    def invariance(self, space: Space, generators: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the symmetries that hold for any weights, and the sign that each gives ψ.

        They are the translations by whole cells, and for a singlet the spin flip. With unpaired
        spins no translation holds, since their orbitals do not repeat with the cell.
        """
        period = Period.none(space.sites) if self.magnetisation else self.period(space.sites)
        flips = (False, True)[: 1 + bool(self.singlet)]
        signs = [period.characters() * (-1) ** (flip * space.sites // 2) for flip in flips]
        return np.vstack([elements.of(period.moves, flip) for flip in flips]), np.hstack(signs)

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        """Return random starts and, for complex weights, as many from the mean field."""
        sites, dtype = space.sites, own["pairs"].dtype
        shared, size = self.shared(sites).pairs, self.sizes(sites).pairs

        def drawn(f: np.ndarray | float, scatter: float) -> Arrays:
            """Return `own` with the pair amplitudes f plus `scatter` times random ones."""
            entries = rng.normal(size=(*size.shape, 2)) @ [1, 1j] * size / np.sqrt(2)
            entries[:, :sites] = f + scatter * entries[:, :sites]
            pairs = shared.parameters(entries)
            return own | {"pairs": (pairs if dtype.kind == "c" else pairs.real).astype(dtype)}

        found = {"random": [drawn(0, 1) for _ in range(count)]}
        if dtype.kind == "c":
            couplings = np.maximum(classical.couplings(hamiltonian, sites).toarray().real, 0)
            symmetric = self.period(sites).pairs(symmetry=1, signed=True)
            states = mean_field.states(couplings, symmetric, count, rng)
            found["mean-field"] = [drawn(f, 0.05) for f in states]
        return found

    @nn.nowrap
    def without_a_cell(self) -> list[Self]:
        return [self, self.clone(singlet=False), self.clone(singlet=False, alpha=1)]

    @nn.nowrap
    def is_wider_than(self, other: Any) -> bool:
        return bool(other.singlet and self.singlet is False) or super().is_wider_than(other)

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        return super().transfer_weights(other.clone(magnetisation=self.magnetisation), weights, own)


def why_unsuited(space: Space) -> str | None:
    """Return why a pair product cannot serve this Hilbert space, or None if it can.

    The reason completes a sentence that begins "A pair product".
    """
    if space.local_size != 2:
        return f'needs spins 1/2, not spin {space.spin:g}. Use another kind, such as "rbm"'
    if space.total is None:
        return "needs a fixed total Sz. Set total_sz if the Hamiltonian keeps it, or use an RBM"
    if not 2 <= space.sites <= MOST_SITES:
        return f"needs from 2 to {MOST_SITES} sites, not {space.sites}. Use another kind"
    return None


def lists(is_up: jax.Array, side: int) -> tuple[jax.Array, jax.Array]:
    """Return the lists U and D of the up and the down sites, each in rising order.

    `side` is the number of columns of f. Its unpaired columns come at the end of D.
    """
    padding = [(0, 0)] * (is_up.ndim - 1) + [(0, side - is_up.shape[-1])]
    order = jnp.argsort(~jnp.pad(is_up, padding), axis=-1, stable=True).astype(np.int32)
    return order[..., : side // 2], order[..., side // 2 :]
