"""What planning asks of a Flax module. Any other module has the answers of `BuiltIn` itself."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import flax.linen as nn
import numpy as np

from vmcshard.config import settings
from vmcshard.config.types import Graph, Model
from vmcshard.models.layers import parse_dtype
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.symmetry import elements
from vmcshard.symmetry.cells import Cells
from vmcshard.symmetry.projector import Projector
from vmcshard.trees import Arrays


def dtype_setting(default: str | None) -> Any:
    """None stands for a phase only where the Hamiltonian needs one."""

    def check(name: str, value: object) -> object:
        parse_dtype(value)
        return value

    return settings.setting(check, default)


class Training(NamedTuple):
    """How a kind of model trains best. None leaves a value to the general rules."""

    rate: float = 1
    """Times the learning rate that the Hamiltonian's size gives."""
    norm_limit: float | None = None
    whitened: bool = False
    """Whether the optimiser is `Whitened`, and not `SPRING`."""
    decay: float = 0
    """The weight decay times the rate."""
    samples: int = 512
    chains: int = 256
    sweep: float | None = None
    """Proposals a site."""
    power: float | None = None
    first_stage: float | None = None
    """The share of a run before the point group joins. None: unprojected, unless that is asked."""


class BuiltIn(nn.Module):
    """Its fields that are declared by `setting` are its keys in [model], and are stored."""

    has_signs: ClassVar[bool] = False
    """Whether ψ changes sign by itself, even with real weights, and so needs no sign rule."""

    scale_free: ClassVar[tuple[str, ...]] = ()
    """Parameters whose common factor is only a factor of ψ. Weight decay leaves them alone."""

    training: ClassVar[Training] = Training()

    def __post_init__(self) -> None:
        settings.check(self)
        super().__post_init__()

    @nn.nowrap
    def adapted(
        self, space: Space, graph: Graph, hamiltonian: Operator, projector: Projector | None
    ) -> Self:
        """With the fields that it leaves open filled in. It refuses a problem it cannot serve."""
        return self

    @nn.nowrap
    def at_mean_field(
        self, own: Arrays, hamiltonian: Operator, space: Space, rng: np.random.Generator
    ) -> Arrays | None:
        """Return its weights `own`, moved to the best product state if the model can hold that."""
        return None

    @nn.nowrap
    def starts(
        self, own: Arrays, hamiltonian: Operator, space: Space, count: int, rng: np.random.Generator
    ) -> dict[str, list[Arrays]]:
        """Weights that are worth a trial, by how they were made. `own` are the model's."""
        return {"random": [own]}

    @nn.nowrap
    def richer(self) -> list[Self]:
        """Models that can take over its weights and that a longer run can afford, by size."""
        return []

    @nn.nowrap
    def cost(self, terms: int) -> float:
        """Of a sample, in terms of the model that this one is `richer` than."""
        return terms

    @nn.nowrap
    def cells(self) -> Cells | None:
        """The lattice under whose translations ψ is invariant for any weights."""
        return None

    @nn.nowrap
    def is_flip_even(self, space: Space) -> bool:
        """Whether ψ(−σ) = ψ(σ) for any weights."""
        return False

    @nn.nowrap
    def with_odd_part(self) -> Self:
        """For a model that `is_flip_even`: one that is not, and can take over its weights."""
        return self

    @nn.nowrap
    def completed(self, weights: Arrays, template: Arrays) -> Arrays:
        """This model's weights as those of `with_odd_part`, whose own are like `template`."""
        return weights

    @nn.nowrap
    def taken_over(self, other: Self, weights: Arrays, own: Arrays) -> Arrays:
        """The weights of a model on a smaller lattice, as far as they can be this one's.

        Args:
            other: its `graph` is the `Cells` of that lattice, or this model's own.
            own: this model's starting weights.
        """
        return weights

    @nn.nowrap
    def copies(self) -> int:
        """How many units share each weight. The metric grows with them."""
        return 1

    @nn.nowrap
    def invariance(self, space: Space, generators: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The symmetries that hold for any weights, and the sign that each gives ψ.

        On a large lattice they are a large table.
        """
        moves, even = np.arange(space.sites)[None], self.is_flip_even(space)
        if cells := self.cells():
            moves = cells.steps if generators else cells.translations
        flipped = elements.spin_flip(space.sites) if generators else elements.of(moves, True)
        found = np.vstack([elements.of(moves), *[flipped] * even])
        return found, np.ones(len(found), int)


class OnLattice(BuiltIn):
    """It has the fields `graph`, `dtype` and `invariant`, which planning fills in if open."""

    @nn.nowrap
    def needs_graph(self) -> bool:
        return True

    @nn.nowrap
    def cells(self: Any) -> Cells | None:
        return None if self.invariant is False else Cells.of(self.graph)


MODELS: dict[str, type[BuiltIn]] = {}
Kind = TypeVar("Kind", bound=type[BuiltIn])


def named(kind: str) -> Callable[[Kind], Kind]:
    """Makes a class the model of that `kind`."""

    def register(model: Kind) -> Kind:
        MODELS[kind] = model
        return model

    return register


def kind_of(model: Model | None) -> str | None:
    """By the exact type, since a subclass may compute something else."""
    return next((kind for kind, known in MODELS.items() if type(model) is known), None)


def traits(model: Model | None) -> BuiltIn:
    return model if isinstance(model, BuiltIn) and kind_of(model) else BuiltIn(parent=None)
