"""Array types for signatures, annotated with the names of their axes.

Within one signature, axes of the same name have the same length. The tests check this.
"""

from typing import Annotated

from jax import Array

Levels = Annotated[Array, "n sites"]
"""A batch of configurations, with each spin given as the number of its level, counted from 0."""
Images = Annotated[Array, "n terms sites"]
"""The image of each configuration under each term of a symmetry projection."""
PerSample = Annotated[Array, "n"]
ChainSpins = Annotated[Array, "chains samples sites"]
"""The samples of each Markov chain, as spin values rather than levels."""
PerChainSample = Annotated[Array, "chains samples"]
ParameterVector = Annotated[Array, "size"]
ByParts = Annotated[Array, "n parts"]
"""One number per sample, in parts. A complex number is two real parts, unless ψ is holomorphic."""
JacobianRows = Annotated[Array, "n parts size"]
RowVector = Annotated[Array, "rows"]
"""A vector with one entry per row of the Jacobian: each part of each of this device's samples."""
