"""A state below the one that a run seeks."""

from dataclasses import dataclass
from typing import Any

from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.operators.signs import SignRule
from vmcshard.sampling.sampler import Sampler, Sampling
from vmcshard.trees import Arrays


@dataclass(frozen=True, eq=False)
class LowerState:
    """A finished state to which the run must stay orthogonal, with its arrays on the host."""

    name: str
    """The name by which messages refer to the state."""
    digest: str
    """The digest of its parameters, Hamiltonian and seed."""
    energy: float | None
    """The state's energy, or None if it was optimised for another Hamiltonian."""
    ansatz: Ansatz
    parameters: Parameters
    sign: SignRule
    sampler: Sampler
    sampling: Sampling
    positions: Arrays
    """The state's chains, as its own run left them."""
    final: Any
    """The `FinalState` of its run. It is untyped because its class is in a higher layer."""
