"""The base class of the pair product and the Pfaffian: cell, Jastrow factor and hidden units."""

import functools
import math
from typing import Annotated, Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.config.types import Graph
from vmcshard.errors import InputError
from vmcshard.geometry import distances
from vmcshard.models.built_in import BuiltIn
from vmcshard.models.layers import log_cosh, parse_dtype, real_dot
from vmcshard.models.pair import growing
from vmcshard.models.pair.sharing import Matrices, Period, Shared, for_each_direction
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Count, Flag, Rule, as_list
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.trees import Arrays

Cell = Annotated[tuple[Count, ...], Rule("a whole number above 0, or a list of them", as_list)]
Flags = Annotated[tuple[Flag, ...], Rule("true or false, or a list of these", as_list)]


class Paired(BuiltIn):
    """A projected state of paired fermions, times exp(½ σ v σ) Π_j cosh (σW)_j.

    Its subclasses have the fields `cell`, `antiperiodic`, `bulk`, `alpha`, `dtype` and `graph`.
    """

    noun: ClassVar[str]
    """The name of the model in messages."""
    term_cost: ClassVar[float] = 1
    """The time of one term's local energy, over that of a pair product."""

    has_signs = True
    scale_free = ("pairs",)
    proposal_cost = 3  # it works on a whole inverse, which the ratios of a local energy share

    @nn.nowrap
    def pattern(self, period: Period) -> Shared:
        """Return the parameter that each entry of f is."""
        raise NotImplementedError

    @nn.nowrap
    def sizes_of_pairs(self, between_sites: np.ndarray) -> np.ndarray:
        """Return the size of each entry of a random f, given that for each pair of sites."""
        raise NotImplementedError

    @nn.nowrap
    def log_fermions(self, f: jax.Array, spins: jax.Array) -> jax.Array:
        """Return the logarithm of the determinant or the Pfaffian."""
        raise NotImplementedError

    @nn.nowrap
    def without_a_cell(self) -> list[Self]:
        """Return the `larger_models` of a model whose cell cannot grow. The first is this model."""
        return [self, self.clone(alpha=1)]

    @nn.nowrap
    def on_lattice(self: Any, space: Space, graph: Graph, hamiltonian: Operator) -> Any:
        """Return the model with a graph, and refuse a cell that does not suit the Hamiltonian."""
        model = self.clone(graph=graph if self.graph is None else self.graph)
        if model.graph.n_nodes != space.sites:
            raise InputError("The model's graph has another number of sites than the Hamiltonian.")
        moves = elements.of(model.period(space.sites).moves)
        if not elements.are_symmetries(moves, hamiltonian, space):
            raise InputError(
                f"A {self.noun} with a cell needs a Hamiltonian and a sign rule that repeat with "
                "that cell, and these do not. Take a larger cell, or leave it out."
            )
        return model

    @nn.nowrap
    def period(self: Any, sites: int) -> Period:
        """Return the translations after which the weights repeat. A cell must suit the lattice."""
        if self.cell is None:
            if needing := "antiperiodic" if any(self.antiperiodic or ()) else "bulk" * self.bulk:
                raise InputError(f"{needing} needs a cell. Set cell, or leave {needing} out.")
            return Period.none(sites)
        if (cells := Cells.of(self.graph)) is None:
            raise InputError(
                f"A {self.noun}'s cell needs a lattice, not a list of bonds. Pass a NetKet "
                "lattice as graph=, or leave cell out."
            )
        cell, antiperiodic = (
            for_each_direction(name, given, cells)
            for name, given in (("cell", self.cell), ("antiperiodic", self.antiperiodic))
        )
        if any((np.array(cells.extent) % cell)[list(cells.periodic)]):
            raise InputError(f"cell = {list(cell)} must divide the extent {list(cells.extent)}.")
        if not (any(cells.periodic) or self.bulk):
            raise InputError(
                "An open lattice does not repeat. Make it periodic, set bulk, or leave cell out."
            )
        return Period.of(cells, cell, antiperiodic, self.bulk)

    @nn.nowrap
    def shared(self, sites: int) -> Matrices:
        """Return a `Shared` for each of f, v and W, which says what parameter each entry is."""
        return _shared(self.clone(), sites)

    @nn.nowrap
    def matrices(self, parameters: Any, sites: int) -> Matrices:
        """Return the full matrices f, v and W that the parameters stand for."""
        dtype = parameters["pairs"].dtype
        return Matrices._make(
            shared.matrix(parameters[name]) if shared.size else jnp.zeros(shared.names.shape, dtype)
            for name, shared in self.shared(sites)._asdict().items()
        )

    @nn.nowrap
    def sizes(self: Any, sites: int) -> Matrices:
        """Return the typical size of each entry of f, v and W in a random start.

        The entries of f and v fall with distance, since bonds are short in a state of low energy.
        """
        steps = np.ones((sites, sites)) if self.graph is None else _distances(self.graph)
        pairs = self.sizes_of_pairs(np.where(steps < 1.01, 1, 0.3 / steps**2))
        units = self.shared(sites).kernel.names.shape[1]
        return Matrices(pairs, 0.01 / steps**2, np.full((sites, units), 0.2 / math.sqrt(sites)))

    @nn.nowrap
    def larger_models(self) -> list[Self]:
        return growing.larger_models(self)

    @nn.nowrap
    def count_parameters(self: Any) -> int:
        return sum(shared.size for shared in self.shared(self.graph.n_nodes))

    @nn.nowrap
    def cost(self: Any, terms: int) -> float:
        """Return the cost of a sample, in units of one term of a pair product without hidden units.

        The first summand is the work on the terms, and the second the optimiser's. The last factor
        allows for the further steps that many parameters need.
        """
        sites, parameters = self.graph.n_nodes, self.count_parameters()
        step = terms * (self.term_cost + 0.15 * self.alpha)
        step += 25 * parameters / (sites**2 + sites**3 / 60)
        return step * float(np.clip(parameters / 800, 1, 2.8)) ** 0.5

    @nn.nowrap
    def is_wider_than(self: Any, other: Any) -> bool:
        has_other_cell = set(self.cell or ()) != set(other.cell or ()) or other.bulk > self.bulk
        return self.alpha > other.alpha or has_other_cell

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        return growing.transfer_weights(self, other, weights, own) or weights

    @nn.compact
    def __call__(self: Any, spins: jax.Array) -> jax.Array:
        sites, dtype, parameters = spins.shape[-1], parse_dtype(self.dtype), {}
        for name, shared in self.shared(sites)._asdict().items():

            def start(key: jax.Array, name: str = name, shared: Shared = shared) -> jax.Array:
                sizes = shared.parameters(getattr(self.sizes(sites), name))
                return (sizes * jax.random.normal(key, sizes.shape, dtype)).astype(dtype)

            if shared.size:
                parameters[name] = self.param(name, start)
        f, v, w = self.matrices(parameters, sites)
        factor = (real_dot(spins, v) * spins).sum(-1) / 2 + log_cosh(real_dot(spins, w)).sum(-1)
        return self.log_fermions(f, spins) + factor


def _distances(graph: Any) -> np.ndarray:
    """Return the distances between sites in units of the shortest, with 1 on the diagonal."""
    if Cells.of(graph) is None:
        steps = np.asarray(graph.distances(), float)
        return np.where(steps < 0, len(steps), np.maximum(steps, 1))
    lengths = distances.between_sites(graph)
    return np.maximum(lengths / lengths[lengths > 1e-9].min(), 1)


@functools.lru_cache(8)
def _shared(model: Any, sites: int) -> Matrices:
    period = model.period(sites)
    filters = math.ceil(model.alpha * sites / len(period.moves) - 1e-9)
    jastrow = period.pairs(symmetry=1, signed=False)
    return Matrices(model.pattern(period), jastrow, period.filters(filters))
