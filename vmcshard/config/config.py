"""What the user asked of a run, from a script or a run file."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from vmcshard.config.optimizer import OPTIMIZERS, SR
from vmcshard.config.recipe import Recipe
from vmcshard.config.sampler import Metropolis
from vmcshard.config.stage import Stage
from vmcshard.quantities import whole

Seed = Annotated[int, whole(0, 2**32 - 1)]


def _unsteered(table: Any, run: Any) -> Any:
    """Return an optimiser's table with steering off, if it has a rate and `steered` is not set.

    Steering would rescale the rate that the user chose. If `table` is a stage's, `run` is the
    run's table, which may supply the kind and `steered`.
    """
    if not (isinstance(table, Mapping) and "learning_rate" in table):
        return table
    both = {**(run if isinstance(run, Mapping) else {}), **table}
    is_steerable = issubclass(OPTIMIZERS[both.get("kind", SR.kind)], SR)
    return {"steered": both.get("steered", False), **table} if is_steerable else table


def _without_plain_kind(stage: Stage) -> Stage:
    """Return the stage without the kind "metropolis" in its sampler's table.

    A stage's `Metropolis(...)` then only changes settings of the run's sampler, whatever its kind.
    """
    table = stage.sampler or {}
    if table.get("kind") != Metropolis.kind:
        return stage
    return dataclasses.replace(stage, sampler={k: v for k, v in table.items() if k != "kind"})


@dataclass(frozen=True, kw_only=True)
class Config(Recipe):
    """The user's part of the recipe, with the seed and what a run file adds."""

    seed: Seed = 0
    source: Mapping[str, Any] | None = None
    """The run file's content, if there is one."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """A digest of each file that the run file names, and of those that its factories read."""
    notes: tuple[str, ...] = ()
    """Remarks on how the run file was read."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that the run file means what the user does."""

    @functools.cached_property
    def recipe(self) -> Recipe:
        """The user's settings as a plain `Recipe`, with what they imply written out.

        A rate or a shift without a kind means NetKet's step, which is `sr`. A given rate turns
        steering off.
        """
        run = self.optimizer
        if isinstance(run, Mapping) and run.keys() & {"learning_rate", "diag_shift"}:
            run = {"kind": SR.kind, **run}
        stages = self.stages and tuple(
            dataclasses.replace(_without_plain_kind(s), optimizer=_unsteered(s.optimizer, run))
            for s in self.stages
        )
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(Recipe)}
        return dataclasses.replace(Recipe(**values), optimizer=_unsteered(run, None), stages=stages)

    @property
    def units(self) -> str:
        """The run file's units for spin operators, "pauli" or "spin". A script has "pauli"."""
        return self.source["hamiltonian"]["units"] if self.source else "pauli"
