"""Small models of each kind that users bring."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import netket as nk
from flax import nnx


class Net(nn.Module):
    kind: str = "real"
    width: int = 4

    @nn.compact
    def __call__(self, spins):
        dtype = {"real": float, "real to complex": float, "single": jnp.float32}.get(
            self.kind, complex
        )
        init = nn.initializers.normal(0.3)
        x = nn.Dense(self.width, param_dtype=dtype, kernel_init=init, bias_init=init)(spins)
        if self.kind == "real to complex":
            x = x + 1j * nn.Dense(self.width, param_dtype=dtype, kernel_init=init)(spins)
        if self.kind == "non-holomorphic":
            x = x + 0.3 * jnp.conj(x) ** 2
        if self.kind == "mixed":
            x = x * self.param("gain", nn.initializers.ones, (self.width,), float)
        if self.kind == "clipped":
            x = jnp.clip(x.real, -6, 6) + 1j * x.imag
        return jnp.sum(jnp.log(1 + 0.5 * x + 0.25 * x**2), axis=-1)


class Modern(nnx.Module):
    def __init__(self, sites, seed=0):
        self.layer = nnx.Linear(sites, 2 * sites, param_dtype=float, rngs=nnx.Rngs(seed))
        self.gain = nnx.Variable(jnp.asarray(0.5))

    def __call__(self, spins):
        return jnp.sum(jnp.log(jnp.cosh(self.gain[...] * self.layer(spins))), axis=-1)


class Sketch(nn.Module):
    """Random features, which are variables but no parameters."""

    @nn.compact
    def __call__(self, spins):
        shape = spins.shape[-1], 8
        draw = lambda: 0.4 * jax.random.normal(self.make_rng("params"), shape)  # noqa: E731
        features = spins @ self.variable("constants", "mixing", draw).value
        return jnp.log(jnp.cosh(nn.Dense(4, param_dtype=float)(features))).sum(axis=-1)


def autoregressive(graph):
    return nk.models.ARNNDense(nk.hilbert.Spin(0.5, graph.n_nodes), layers=1, features=2)
