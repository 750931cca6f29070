"""The base class of the built-in models, and their registry.

The methods of `BuiltIn` are the questions that planning asks about a model. A module that is not
built in gets the default answers of `BuiltIn` itself, through `traits`.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self, TypeVar

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from vmcshard.config import settings
from vmcshard.config.types import Graph, Model
from vmcshard.models.layers import DTYPES, parse_dtype
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.quantities import Rule
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays


def _dtype(value: object) -> object:
    parse_dtype(value)
    return value


DType = Annotated[DTypeLike | None, Rule(f"one of {', '.join(DTYPES)}", _dtype, type="any")]
"""The type of a model's `dtype`. None makes it complex only where the Hamiltonian needs a phase."""


class BuiltIn(nn.Module):
    """The base class of the built-in models.

    The fields whose annotations have a `Rule` are a model's keys in a run file's [model] table, and
    are stored with the run. A field is open if it is None, and planning then chooses its value.
    """

    has_signs: ClassVar[bool] = False
    """Whether ψ changes sign by itself, even with real weights, and so needs no sign rule."""

    scale_free: ClassVar[tuple[str, ...]] = ()
    """The parameters whose overall scale only rescales ψ. Weight decay leaves them alone."""

    proposal_cost: ClassVar[float] = 1
    """The operations of a chain's proposal, over those of one ratio in a local energy."""

    def __post_init__(self) -> None:
        settings.check(self)
        super().__post_init__()

    @nn.nowrap
    def adapted(
        self, space: Space, graph: Graph, hamiltonian: Operator, projector: Projector | None
    ) -> Self:
        """Return the model with its open fields filled in, and refuse a problem it cannot serve."""
        return self

    @nn.nowrap
    def at_mean_field(
        self, own: Arrays, hamiltonian: Operator, space: Space, rng: np.random.Generator
    ) -> Arrays | None:
        """Return the weights `own`, moved to the best product state.

        The result is None if the model cannot represent that state.
        """
        return None

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        """Return the starting weights that are worth a trial, grouped by how they were made.

        `own` are the model's initial weights, and `count` is the number of starts in one group
        that will get a trial. If a group has more, `contest.trials.screened` keeps the best.
        """
        return {"random": [own]}

    @nn.nowrap
    def larger_models(self) -> list[Self]:
        """Return the models that a longer run may use instead of this one, smallest first.

        Each of them can take over this model's weights. The list may begin with this model itself,
        and is empty for a kind of model that never grows.
        """
        return []

    @nn.nowrap
    def cost(self, terms: int) -> float:
        """Return the cost of a sample under a projection with so many terms.

        The unit is one term of the model that listed this one in `larger_models`.
        """
        return terms

    @nn.nowrap
    def cells(self) -> Cells | None:
        """Return the lattice whose translations leave ψ invariant for any weights, or None."""
        return None

    @nn.nowrap
    def is_flip_even(self, space: Space) -> bool:
        """Return whether ψ(−σ) = ψ(σ) for any weights."""
        return False

    @nn.nowrap
    def without_flip_symmetry(self) -> Self:
        """Return a variant that need not be even under a spin flip, and can take these weights."""
        return self

    @nn.nowrap
    def completed(self, weights: Arrays, template: Arrays) -> Arrays:
        """Return this model's weights, extended to those of the model `without_flip_symmetry`.

        `template` holds weights of that model, which give the names and shapes.
        """
        return weights

    @nn.nowrap
    def transfer_weights(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """Return the weights of a smaller model, converted to this one's as far as possible.

        Args:
            other: the smaller model. Its `graph` is the `Cells` of a smaller lattice, or this
                model's own graph.
            weights: the weights of `other`.
            own: this model's starting weights.
        """
        return weights

    @nn.nowrap
    def is_wider_than(self, other: Self) -> bool:
        """Return whether this model has more weights than `other`, and may be able to hold its ψ.

        `other` is of the same kind, and on the same lattice. `transfer_weights` then converts its
        weights where that is possible.
        """
        return False

    @nn.nowrap
    def copies(self) -> int:
        """Return how many hidden units share each weight. The S matrix grows with that number."""
        return 1

    @nn.nowrap
    def invariance(self, space: Space, generators: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the symmetries that hold for any weights, and the sign that each gives ψ.

        The symmetries are rows in the form of `symmetry.elements`. On a large lattice they are a
        large table, so `generators` asks only for elements that generate the group.
        """
        moves, even = np.arange(space.sites)[None], self.is_flip_even(space)
        if cells := self.cells():
            moves = cells.steps if generators else cells.translations
        flipped = elements.spin_flip(space.sites) if generators else elements.of(moves, True)
        found = np.vstack([elements.of(moves), *[flipped] * even])
        return found, np.ones(len(found), int)


class OnLattice(BuiltIn):
    """A built-in model with the fields `graph`, `dtype` and `invariant`.

    Planning fills in those that are left open.
    """

    @nn.nowrap
    def needs_graph(self) -> bool:
        """Return whether planning must fill in `graph` for the model to be evaluated."""
        return True

    @nn.nowrap
    def cells(self: Any) -> Cells | None:
        return None if self.invariant is False else Cells.of(self.graph)


MODELS: dict[str, type[BuiltIn]] = {}
Kind = TypeVar("Kind", bound=type[BuiltIn])


def named(kind: str) -> Callable[[Kind], Kind]:
    """Return a class decorator that registers a model under the name `kind`."""

    def register(model: Kind) -> Kind:
        MODELS[kind] = model
        return model

    return register


def kind_of(model: Model | None) -> str | None:
    """Return the name under which the model's class is registered, or None if it is not.

    Only the exact type counts, since a subclass may compute something else.
    """
    return next((kind for kind, known in MODELS.items() if type(model) is known), None)


def traits(model: Model | None) -> BuiltIn:
    """Return the model if it is built in, or else a bare `BuiltIn` with the default answers."""
    return model if isinstance(model, BuiltIn) and kind_of(model) else BuiltIn(parent=None)
