"""Any ansatz evaluated in single precision, whatever dtypes its code names."""

import dataclasses
import warnings
from typing import Any

import jax
import jax.numpy as jnp

from vmcshard.models.ansatz import Ansatz, Parameters
from vmcshard.models.coordinates import Coordinates


def single(dtype: Any) -> Any:
    return jnp.complex64 if jnp.issubdtype(dtype, jnp.complexfloating) else jnp.float32


def narrowed(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.astype(single(array.dtype)), tree)


def narrowed_coordinates(coordinates: Coordinates) -> Coordinates:
    leaves = (jax.ShapeDtypeStruct(leaf.shape, single(leaf.dtype)) for leaf in coordinates.leaves)
    return dataclasses.replace(coordinates, leaves=tuple(leaves))


class SinglePrecision(Ansatz):
    """The model is traced with 64-bit types switched off."""

    def __init__(self, inner: Ansatz) -> None:
        self.inner = inner
        self.space = inner.space

    def log_psi(self, parameters: Parameters, levels: jax.Array) -> jax.Array:
        parameters = narrowed(parameters)
        with jax.enable_x64(False), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            return self.inner.log_psi(parameters, levels)
