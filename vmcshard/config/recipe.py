"""A recipe: the model, symmetry, stages, sampler and optimiser of a run, any of them left open.

What the user gives, what an earlier run has stored, what trials have found and what is chosen are
all recipes. `Recipe.over` is the one rule by which they are merged.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from vmcshard.config.compute import Compute
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.sampler import SAMPLERS
from vmcshard.config.settings import Settings, checks_of, given
from vmcshard.config.stage import OptimizerTable, SamplerTable, Stage, stage_list
from vmcshard.config.types import Model, Symmetry
from vmcshard.errors import InputError
from vmcshard.quantities import Rule, by, choice

CUSTOM = "custom"
"""The word that a record has in place of a user's code, which is never stored."""
STARTS = ("random", "mean_field", "centred", "phases")
_IS_COMPUTE = Rule("vmcshard.Compute(...)", type="is-instance", cls=Compute)


class Projection(NamedTuple):
    """A `symmetry` setting, with what is already known of the projector that it leads to."""

    asked: Symmetry
    projector: Any = None
    """The `Projector`, so that no search is repeated. None if it must still be found."""
    real: bool = False
    """Whether it must take the real part of ψ, since the weights are those of a real part."""


def as_asked(symmetry: Symmetry | Projection | None) -> Any:
    """Return the plain `symmetry` setting, unwrapping it if it is a `Projection`."""
    return symmetry.asked if isinstance(symmetry, Projection) else symmetry


def describe_symmetry(symmetry: Symmetry | None) -> Any:
    """Return the setting as JSON, by which a resumed run tells whether it has changed."""
    return json.loads(json.dumps(symmetry, default=lambda _: CUSTOM, skipkeys=True))


def _first(upper: Any, lower: Any) -> Any:
    return lower if upper is None else upper


def _symmetry_over(upper: Any, lower: Any) -> Any:
    """Return the upper setting, but the lower one if that is the same and knows its projector."""
    if not isinstance(lower, Projection) or (isinstance(upper, Projection) and upper.projector):
        return _first(upper, lower)
    asked = describe_symmetry(as_asked(upper))
    is_same = asked == describe_symmetry(lower.asked) and CUSTOM not in str(asked)
    return lower if upper is None or is_same or as_asked(upper) is lower.asked else upper


def _table_over(upper: Any, lower: Any, kinds: Mapping[str, type]) -> Any:
    """Merge two tables of a sampler's or an optimiser's settings, of which the upper one wins.

    An upper table without a `kind` only changes the lower one. One of another kind replaces it,
    except for `chains`. Either may also be None or an optax transformation.
    """
    if not isinstance(upper, Mapping) or lower is None:
        return _first(upper, lower)
    if not isinstance(lower, Mapping):
        if upper and "kind" not in upper:
            raise InputError(
                "A stage cannot change the settings of an optax transformation. Give the stage an "
                "optimizer of its own."
            )
        return upper or lower
    if "kind" not in upper:
        return {**lower, **upper}
    is_alike = lower.get("kind", upper["kind"]) == upper["kind"]
    # The chains of a stored run go on under any sampler.
    kept = checks_of(kinds[upper["kind"]]).keys() if is_alike else {"chains"}
    return {key: value for key, value in lower.items() if key in kept} | dict(upper)


def changes(table: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a stage's table that it must name to differ from the run's."""
    if table.get("kind") != run.get("kind"):
        return dict(table)
    return {key: value for key, value in table.items() if run.get(key) != value}


def stage_over(upper: Stage, lower: "Stage | Recipe") -> Stage:
    """Return the upper stage, with the lower settings wherever it leaves its own open."""
    return dataclasses.replace(
        upper,
        symmetry=_symmetry_over(upper.symmetry, lower.symmetry),
        sampler=_table_over(upper.sampler, lower.sampler, SAMPLERS),
        optimizer=_table_over(upper.optimizer, lower.optimizer, OPTIMIZERS),
    )


def _start(name: str, value: object) -> object:
    return choice(name, value, STARTS) if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    """How a wave function is made and optimised. None leaves a choice open."""

    model: Model | None = None
    variables: Mapping[str, Any] | None = None
    """The Flax variables that come with the model, from a bound module or a NetKet state."""
    fixed: dict[str, Any] | None = None
    """The model's variables outside `params`, as named arrays."""
    start: Annotated[Any, by(_start)] = None
    """How the first weights are made: one of `STARTS`, or the model whose trials give them."""
    sign: tuple[Any, str | None] | None = None
    """The `SignRule`, and why the model keeps its own signs if it does."""
    symmetry: Any = None
    """A `symmetry` setting or a `Projection`."""
    sampler: SamplerTable = None
    optimizer: OptimizerTable = None
    stages: Annotated[Sequence[Stage], by(stage_list)] | None = None
    """The run's stages. Their own settings override `symmetry`, `sampler` and `optimizer`."""
    compute: Annotated[Compute, _IS_COMPUTE] = field(default_factory=Compute)

    def stage(self, index: int, count: int) -> Stage:
        """Return this recipe's settings for that stage of a run with `count` stages.

        The last stage is always this recipe's last, however many come before it.
        """
        stages = self.stages or (Stage(),)
        index = -1 if index == count - 1 else index
        return stage_over(stages[index] if index < len(stages) - 1 else Stage(), self)

    @property
    def last(self) -> Stage:
        """The settings of the last stage, whose wave function the result has."""
        return self.stage(0, 1)

    def over(self, lower: "Recipe") -> "Recipe":
        """Return this recipe, with the lower one's choices wherever it leaves its own open.

        The result has this recipe's stages if there are any, and else the lower one's. Each takes
        what is still open from this recipe, and then from the lower one's stage in that position.
        """
        stages = None
        if own := self.stages or lower.stages:
            stages = tuple(
                stage_over(stage_over(stage, self), lower.stage(index, len(own)))
                for index, stage in enumerate(own)
            )
        run = stage_over(stage_over(Stage(), self), lower)
        names = "model", "variables", "fixed", "start", "sign"
        return Recipe(
            **{name: _first(getattr(self, name), getattr(lower, name)) for name in names},
            symmetry=run.symmetry,
            sampler=run.sampler,
            optimizer=run.optimizer,
            stages=stages,
            compute=Compute(**given(lower.compute) | given(self.compute)),
        )


OPEN = Recipe()
"""The recipe that leaves every choice open."""
