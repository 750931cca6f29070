"""The pair product, a resonating valence bond state written as one determinant."""

import functools
import math
from typing import Annotated, Any, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.models.built_in import BuiltIn, DType, named
from vmcshard.models.layers import log_cosh, parse_dtype, real_dot
from vmcshard.models.pair import growing, starts
from vmcshard.models.pair.determinant import log_det
from vmcshard.models.pair.sharing import Matrices, Period, Shared, for_each_direction
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Count, Flag, NonNegative, Rule, as_list
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays

MOST_SITES = 2048
_Cell = Annotated[tuple[Count, ...], Rule("a whole number above 0, or a list of them", as_list)]
_Flags = Annotated[tuple[Flag, ...], Rule("true or false, or a list of these", as_list)]


@named("pair")
class PairProduct(BuiltIn):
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
    """

    cell: _Cell | None = None
    antiperiodic: _Flags | None = None
    singlet: Flag | None = None
    alpha: NonNegative = 0
    dtype: DType = "complex128"
    graph: Graph = None
    magnetisation: int = 0

    has_signs = True
    scale_free = ("pairs",)
    proposal_cost = 3  # it works on a whole inverse, which the ratios of a local energy share

    @nn.nowrap
    def adapted(
        self, space: Space, graph: Graph, hamiltonian: Operator, projector: Projector | None
    ) -> Self:
        if why := why_unsuited(space):
            raise InputError(f"A pair product {why}.")
        assert space.total is not None
        total = space.first * space.sites + space.spacing * space.total
        model: Any = self.clone(
            graph=graph if self.graph is None else self.graph, magnetisation=total
        )
        if model.graph.n_nodes != space.sites:
            raise InputError("The model's graph has another number of sites than the Hamiltonian.")
        moves = elements.of(model.period(space.sites).moves)
        if not elements.are_symmetries(moves, hamiltonian, space):
            raise InputError(
                "A pair product with a cell needs a Hamiltonian and a sign rule that repeat with "
                "that cell, and these do not. Take a larger cell, or leave it out."
            )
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
    def period(self, sites: int) -> Period:
        """Return the translations after which the weights repeat. A cell must suit the lattice."""
        if self.cell is None:
            if any(self.antiperiodic or ()):
                raise InputError("antiperiodic needs a cell. Set cell, or leave antiperiodic out.")
            return Period.none(sites)
        if (cells := Cells.of(self.graph)) is None:
            raise InputError(
                "A pair product's cell needs a lattice, not a list of bonds. Pass a NetKet "
                "lattice as graph=, or leave cell out."
            )
        cell, antiperiodic = (
            for_each_direction(name, given, cells)
            for name, given in (("cell", self.cell), ("antiperiodic", self.antiperiodic))
        )
        if any(n % side for n, side in zip(cells.extent, cell, strict=True)):
            raise InputError(f"cell = {list(cell)} must divide the extent {list(cells.extent)}.")
        if not any(cells.periodic):
            raise InputError(
                "An open lattice does not repeat. Make it periodic, or leave cell out."
            )
        return Period.of(cells, tuple(np.where(cells.periodic, cell, cells.extent)), antiperiodic)

    @nn.nowrap
    def shared(self, sites: int) -> Matrices:
        """Return a `Shared` for each of f, v and W, which says what parameter each entry is."""
        return _shared(self.clone(), sites)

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
    def matrices(self, parameters: Any, sites: int) -> Matrices:
        """Return the full matrices f, v and W that the parameters stand for."""
        dtype = parameters["pairs"].dtype
        return Matrices._make(
            shared.matrix(parameters[name]) if shared.size else jnp.zeros(shared.names.shape, dtype)
            for name, shared in self.shared(sites)._asdict().items()
        )

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        return starts.for_trials(self, own, hamiltonian, count, rng)

    @nn.nowrap
    def larger_models(self) -> list[Self]:
        return growing.larger_models(self)

    @nn.nowrap
    def cost(self, terms: int) -> float:
        """Return the cost of a sample, in units of one term without hidden units.

        The first summand is the work on the terms, and the second the optimiser's. The last factor
        allows for the further steps that many parameters need.
        """
        sites = cast(Any, self.graph).n_nodes
        parameters = sum(shared.size for shared in self.shared(sites))
        step = terms * (1 + 0.15 * self.alpha) + 25 * parameters / (sites**2 + sites**3 / 60)
        return step * float(np.clip(parameters / 800, 1, 2.8)) ** 0.5

    @nn.nowrap
    def is_wider_than(self, other: Self) -> bool:
        is_freed = other.singlet and self.singlet is False
        return bool(
            self.alpha > other.alpha or is_freed or set(self.cell or ()) != set(other.cell or ())
        )

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        return growing.transfer_weights(self, other, weights, own) or weights

    @nn.compact
    def __call__(self, spins: jax.Array) -> jax.Array:
        sites, dtype, parameters = spins.shape[-1], parse_dtype(self.dtype), {}
        if (sites + self.magnetisation) % 2:
            raise InputError(f"{sites} spins 1/2 cannot add up to {self.magnetisation}.")
        for name, shared in self.shared(sites)._asdict().items():

            def start(key: jax.Array, name: str = name, shared: Shared = shared) -> jax.Array:
                sizes = shared.parameters(getattr(starts.sizes(self, sites), name))
                return (sizes * jax.random.normal(key, sizes.shape, dtype)).astype(dtype)

            if shared.size:
                parameters[name] = self.param(name, start)
        f, v, w = self.matrices(parameters, sites)
        ups, downs = lists(spins == (-1 if self.magnetisation < 0 else 1), f.shape[1])
        log = log_det(f[ups[..., :, None], downs[..., None, :]])
        factor = (real_dot(spins, v) * spins).sum(-1) / 2 + log_cosh(real_dot(spins, w)).sum(-1)
        return log + 1j * np.pi * (ups.sum(axis=-1) % 2).astype(np.int8) + factor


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


@functools.lru_cache(8)
def _shared(model: PairProduct, sites: int) -> Matrices:
    period = model.period(sites)
    pairs = period.pairs(bool(model.singlet), signed=True)
    unpaired = 1 + pairs.size + np.arange(sites * abs(model.magnetisation), dtype=np.int32)
    filters = math.ceil(model.alpha * sites / len(period.moves) - 1e-9)
    return Matrices(
        Shared(np.hstack([pairs.names, unpaired.reshape(sites, -1)])),
        period.pairs(symmetric=True, signed=False),
        period.filters(filters),
    )
