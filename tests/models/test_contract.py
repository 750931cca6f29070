"""What every built-in model promises."""

import itertools

import jax
import netket as nk
import numpy as np
import pytest

from vmcshard.models import CNN, RBM, Jastrow, PairProduct, Pfaffian, ViT
from vmcshard.models.built_in import MODELS
from vmcshard.models.layers import exp, tanh

CYLINDER = nk.graph.Grid([4, 3], pbc=[True, False])
CASES = {
    "rbm": (RBM(alpha=2, scale=0.3), nk.graph.Chain(6), False),
    "invariant rbm": (RBM(alpha=2, invariant=True, scale=0.3), nk.graph.Honeycomb([2, 3]), True),
    "jastrow": (Jastrow(), nk.graph.Chain(6), False),
    "cnn, kagome": (CNN(4, 1), nk.graph.Kagome([3, 2]), True),
    "cnn, cylinder": (CNN(4, 1), CYLINDER, True),
    "cnn, disorder": (CNN(4, 1, invariant=False), nk.graph.Chain(6), False),
    "cnn, bonds": (CNN(4, 1), nk.graph.Graph([(0, 1), (1, 2), (1, 3), (3, 4)]), False),
    "vit, square": (ViT(4, 1, 2), nk.graph.Square(4), True),
    "vit, chain": (ViT(4, 1, 2, patch=3), nk.graph.Chain(9), True),
    "vit, cylinder": (ViT(4, 1, 2), CYLINDER, True),
}


# A new model is tried at its defaults until it has cases of its own.
# Paired models have signs with real weights too, so they have files of their own.
TRIED = {PairProduct, Pfaffian, *(type(model) for model, _, _ in CASES.values())}
CASES |= {k: (new(), nk.graph.Square(4), None) for k, new in MODELS.items() if new not in TRIED}


def with_dtypes():
    """A model's first case has both, and the others take turns."""
    seen, dtypes = set(), itertools.cycle(["float32", "complex128"])
    for case, (model, *_) in CASES.items():
        yield from ((case, next(dtypes)) for _ in range(1 + (type(model) not in seen)))
        seen.add(type(model))


@pytest.mark.parametrize(("case", "dtype"), list(with_dtypes()))
def test_contract(case, dtype):
    model, graph, invariant = CASES[case]
    model = model.clone(dtype=dtype, **({"graph": graph} if hasattr(model, "graph") else {}))
    spins = np.random.default_rng(0).choice([-1, 1], (7, graph.n_nodes)).astype(np.int8)
    lattice = isinstance(graph, nk.graph.Lattice)
    moves = graph.translation_group().to_array() if lattice else np.arange(graph.n_nodes)[None]

    @jax.jit
    def examine(key):
        variables = model.init(key, spins)
        gradient = jax.grad(lambda v: model.apply(v, spins).real.sum())(variables)
        return model.apply(variables, spins[:, moves]), model.apply(variables, spins[3]), gradient

    moved, alone, gradient = jax.device_get(examine(jax.random.key(1)))
    assert (moved.shape, alone.shape, moved.dtype) == ((7, len(moves)), (), dtype)
    tolerance = 1e-4 if dtype == "float32" else 1e-11
    assert abs(alone - moved[3, 0]) < tolerance
    assert (np.ptp(moved[:, 0].imag) > 1e-3) == (dtype == "complex128")
    if lattice and invariant is not None:
        assert (abs(np.exp(moved - moved[:, :1]) - 1).max() < tolerance) == invariant
    assert all(np.isfinite(leaf).all() and leaf.any() for leaf in jax.tree.leaves(gradient))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 2e-5), (np.complex128, 3e-14)])
def test_the_fast_complex_functions(dtype, tolerance):
    z = (np.random.default_rng(0).normal(size=(2000, 2)) @ [3, 10j]).astype(dtype)
    np.testing.assert_allclose(jax.jit(exp)(z), np.exp(z), rtol=tolerance)
    np.testing.assert_allclose(jax.jit(tanh)(z + 400), 1, rtol=tolerance)
    np.testing.assert_allclose(jax.jit(tanh)(z), np.tanh(z), rtol=100 * tolerance)
