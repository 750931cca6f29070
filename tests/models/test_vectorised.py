import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import pytest

from tests.commands import with_core
from vmcshard.models import vectorised


@pytest.mark.parametrize("dtype", with_core([np.complex64, np.complex128], np.complex128))
@pytest.mark.parametrize("name", ["exp", "log", "log1p", "cosh"])
def test_each_form_equals_numpy(name, dtype):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(2, 4000)) * 10.0 ** rng.uniform(-6, 1.2, (2, 4000))
    edges = [1, -2, 1j, -1j, 3 + 3j, complex(-4, -0.0), *[1e30 - 1e29j, 1e-30j] * ("log" in name)]
    z = np.array([*(parts[0] + 1j * parts[1]), *edges], dtype)
    fast = jax.jit(lambda z: vectorised.call(getattr(jnp, name), z))
    expected, eps = getattr(np, name)(z.astype(complex)), np.finfo(dtype).eps
    assert fast(z).dtype == dtype
    if "log" in name:
        np.testing.assert_allclose(fast(z), expected, rtol=4 * eps, atol=4 * eps)
    else:
        assert (abs(fast(z) - expected) < 8 * eps * (1 + abs(z)) * (abs(expected) + 1)).all()


def test_zero_amplitudes_and_nan_pass_through():
    logs = vectorised.call(jnp.log, jnp.array([0j, np.nan, complex(1, np.nan)]))
    assert logs[0] == -np.inf
    assert np.isnan(logs[1:]).all()
    assert vectorised.call(jnp.exp, logs)[0] == 0


@pytest.mark.core
def test_calls_are_entered_and_everything_else_is_kept():
    def function(z):
        z = jax.lax.fori_loop(0, 2, lambda _, z: jnp.tanh(z), z) + jax.nn.relu(z.real)
        return jax.jit(nk.nn.activation.log_cosh)(jax.checkpoint(jnp.square)(z)).sum()

    z = jnp.array([0.3 + 1j, -2 + 0.1j])
    assert "log1p" not in str(jax.make_jaxpr(lambda z: vectorised.call(function, z))(z))
    np.testing.assert_allclose(vectorised.call(function, z), function(z), atol=1e-14)
