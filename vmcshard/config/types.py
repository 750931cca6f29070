"""What users pass in from other libraries, under names that cost no import."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Union

from vmcshard.config.optimizer import Optimizer

if TYPE_CHECKING:
    import flax.linen as nn
    import netket as nk
    import optax
    from flax import nnx

Model = Union["nn.Module", "nnx.Module"]
AnyOptimizer = Union[Optimizer, "optax.GradientTransformation"]
NetKetOperator = Union["nk.operator.DiscreteOperator", "nk.operator.AbstractOperator"]
Graph = Union["nk.graph.AbstractGraph", None]
Symmetry = Union[str, Sequence[str], Mapping[str, Any], "nk.utils.group.PermutationGroup"]
"""A word, the names of groups, a sector, or a group."""
