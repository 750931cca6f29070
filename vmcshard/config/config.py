"""What the user asked of a wave function and its optimisation, from a script or a run file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from vmcshard import quantities
from vmcshard.config import stage
from vmcshard.config.compute import Compute
from vmcshard.config.sampler import Metropolis
from vmcshard.config.settings import Settings, setting
from vmcshard.config.types import AnyOptimizer, Model, Symmetry
from vmcshard.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """None leaves a choice open."""

    model: Model | None = None
    symmetry: Symmetry | None = None
    sampler: Metropolis | None = setting(stage.sampler)
    optimizer: AnyOptimizer | None = None
    stages: Sequence[stage.Stage] | None = setting(stage.stages)
    seed: int = setting(quantities.count, 0, least=0, most=2**32 - 1)
    compute: Compute = field(default_factory=Compute)
    source: Mapping[str, Any] | None = None
    """The run file's content, if there is one."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """A digest of each file that the run file names, and of those that its factories read."""
    notes: tuple[str, ...] = ()
    """How the run file was read."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that it means what the user does."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.compute, Compute):
            raise InputError(f"compute must be vmcshard.Compute(...), not {self.compute!r}.")

    @property
    def units(self) -> str:
        return self.source["hamiltonian"]["units"] if self.source else "pauli"
