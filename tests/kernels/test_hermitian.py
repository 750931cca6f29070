from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests import oracles
from vmcshard.optimizers import scaling
from vmcshard.optimizers.hermitian import gram

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def solved(matrix, vector, shift, kernels, of_columns=False):
    @jax.jit
    def solve(matrix, vector):
        product = gram(matrix, SimpleNamespace(kernels=kernels, on_cpu=True), of_columns)
        return product.inverse(jnp.asarray(shift))(vector), product.trace()

    return solve(matrix, vector)


@settings(max_examples=8)
@given(st.integers(1, 150), st.integers(1, 600), st.sampled_from(DTYPES), st.booleans())
@example(96, 5500, np.complex64, True)
@example(530, 20, np.complex128, False)
@example(49, 130, np.float32, False)
@example(47, 129, np.float64, True)
def test_a_solve_with_a_gram_matrix_equals_numpys(every_build, size, depth, dtype, of_columns):
    rng, unit = np.random.default_rng(size), 1j if np.dtype(dtype).kind == "c" else 0
    rows = (rng.normal(size=(size, depth)) + unit * rng.normal(size=(size, depth))) / depth**0.5
    vector = rng.normal(size=size) + unit * rng.normal(size=size)
    expected = np.linalg.solve(rows @ rows.conj().T + 0.5 * np.eye(size), vector)
    matrix, tolerance = rows.conj().T if of_columns else rows, 2000 * float(np.finfo(dtype).eps)
    for kernels in [None, *every_build]:
        found, trace = solved(matrix.astype(dtype), vector.astype(dtype), 0.5, kernels, of_columns)
        assert oracles.relative(found, expected) < tolerance
        assert trace.dtype == dtype
        assert trace == pytest.approx(np.linalg.norm(rows) ** 2, rel=tolerance)


def test_a_matrix_that_is_not_positive_gives_nan(every_build):
    rows = np.random.default_rng(0).normal(size=(60, 55))
    for kernels in every_build:
        assert np.isnan(solved(rows, np.ones(60), -1e-9, kernels)[0]).all()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("rows", "size"), [(3, 5), (101, 211)])
def test_whitening_inverts_the_blocks_of_the_metric(dtype, rows, size, every_build, monkeypatch):
    monkeypatch.setattr(scaling, "_MOST_SIDE", 110)
    draw = np.random.default_rng(0).normal(size=(2, rows, size))
    a = (draw[0] + (1j * draw[1] if "complex" in dtype else 0)).astype(dtype)
    block = np.arange(size) // scaling.block_shape(size)[1]
    metric = a.conj().T @ a * (block[:, None] == block) + 30 * np.eye(size)
    w = np.linalg.inv(np.linalg.cholesky(metric)).conj().T

    def products(kernels, a):
        own = scaling.whitening(scaling.metric_blocks(a, kernels), jnp.asarray(30.0), kernels)
        return own.of_rows(a), own.of_vector(a[0]), own.of_gradient(a[0])

    for kernels in every_build:
        found = jax.jit(products, static_argnums=0)(kernels, a)
        for one, wanted in zip(found, (a @ w, w @ a[0], w.conj().T @ a[0]), strict=True):
            assert oracles.relative(one, wanted) < 2000 * np.finfo(dtype).eps
