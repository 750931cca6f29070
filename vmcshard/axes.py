"""Array types for signatures, annotated with the names of their axes.

Within one signature, axes of the same name have the same length. The tests check this.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from jaxtyping import Shaped

if TYPE_CHECKING:
    from jax import Array
else:
    Array = Any  # NumPy's arrays pass too

Levels: TypeAlias = Shaped[Array, "n sites"]
"""A batch of configurations, with each spin given as the number of its level, counted from 0."""
Images: TypeAlias = Shaped[Array, "n terms sites"]
"""The image of each configuration under each term of a symmetry projection."""
PerSample: TypeAlias = Shaped[Array, "n"]
ChainSpins: TypeAlias = Shaped[Array, "chains samples sites"]
"""The samples of each Markov chain, as spin values rather than levels."""
PerChainSample: TypeAlias = Shaped[Array, "chains samples"]
ParameterVector: TypeAlias = Shaped[Array, "size"]
ByParts: TypeAlias = Shaped[Array, "n parts"]
"""One number per sample, in parts. A complex number is two real parts, unless ψ is holomorphic."""
JacobianRows: TypeAlias = Shaped[Array, "n parts size"]
RowVector: TypeAlias = Shaped[Array, "rows"]
"""A vector with one entry per row of the Jacobian: each part of each of this device's samples."""
