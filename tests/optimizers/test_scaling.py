"""The whitening of the parameters, as a CPU and as a GPU computes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vmcshard.optimizers.scaling import Whitening


@pytest.mark.parametrize("platform", ["cpu", "default"])
def test_whitening_inverts_the_metric(platform, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *a, **ways: ways[platform](*a))
    rows = np.random.default_rng(0).normal(size=(9, 7, 2)) @ [1, 1j]
    metric = rows.conj().T @ rows
    whitening = Whitening.of(jnp.asarray(metric[None]), jnp.asarray(0.1))
    w = np.asarray(whitening.of_rows(jnp.eye(7, dtype=complex)))
    np.testing.assert_allclose(w @ w.conj().T, np.linalg.inv(metric + 0.1 * np.eye(7)), atol=1e-10)
    np.testing.assert_allclose(whitening.of_vector(jnp.asarray(rows[0])), w @ rows[0], atol=1e-12)
