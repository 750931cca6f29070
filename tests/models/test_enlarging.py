"""Weights that pass from a small lattice to a larger one, or to a larger model."""

import jax
import netket as nk
import numpy as np
import pytest

import vmcshard
from tests import oracles
from vmcshard import trees
from vmcshard.models import CNN, RBM, PairProduct, ViT
from vmcshard.symmetry.cells import Cells


def weights_of(model, seed=0):
    spins = np.resize(np.int8([1, -1]), model.graph.n_nodes)
    return jax.jit(model.init)(jax.random.key(seed), spins)["params"]


@pytest.mark.parametrize("twists", [(False, False), (True, False), (True, True)])
def test_pairs_keep_their_displacement_and_sign(twists):
    small, large = (
        PairProduct(2, twist, True, graph=nk.graph.Chain(sites))
        for sites, twist in zip((8, 12), twists, strict=True)
    )
    old, own = (trees.named(weights_of(model)) for model in (small, large))
    new = large.transfer_weights(small.clone(graph=Cells.of(small.graph)), old, own)
    before, after = small.matrices(old, 8).pairs, large.matrices(new, 12).pairs
    for site in range(12):
        for step in range(1, 7):
            sign = (-1) ** (twists[1] * (site + step >= 12))
            expected = before[site % 2, (site % 2 + step) % 8] * {4: 0.5, 5: 0, 6: 0}.get(step, 1)
            assert sign * after[site, (site + step) % 12] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("extent", "twist", "cells"),
    [([12], True, [(4,), (6,)]), ([4, 8], (True, False), [(4, 2), (4, 4)])],
)
def test_every_richer_pair_product_holds_the_same_f(extent, twist, cells):
    graph = nk.graph.Grid(extent, pbc=True)
    first, sites = PairProduct(2, twist, True, graph=graph), graph.n_nodes
    old, models = trees.named(weights_of(first)), first.larger_models()
    assert [model.cell for model in models] == [(2,)] + cells + [None] * 3
    for model in models:
        new = model.transfer_weights(first, old, trees.named(weights_of(model)))
        np.testing.assert_array_equal(
            model.matrices(new, sites).pairs, first.matrices(old, sites).pairs
        )


@pytest.mark.parametrize("model", [CNN(4, 1, dtype=float), ViT(4, 1, 2, dtype=float)])
def test_a_network_sees_a_repeated_pattern_as_it_did(model):
    small, large = (model.clone(graph=nk.graph.Chain(n), invariant=True) for n in (6, 12))
    old, own = weights_of(small), weights_of(large)
    other = small.clone(graph=Cells.of(small.graph))
    new = trees.restore(large.transfer_weights(other, trees.named(old), trees.named(own)), own)
    spins = np.random.default_rng(0).choice(np.int8([1, -1]), (20, 6))
    before = jax.jit(small.apply)({"params": old}, spins)
    after = jax.jit(large.apply)({"params": new}, np.tile(spins, 2))
    if isinstance(model, ViT):
        np.testing.assert_allclose(after, before, atol=1e-4)
    else:  # the extensive part doubles
        assert np.corrcoef(before, after)[0, 1] > 0.9
        assert after.std() > 1.3 * before.std()


def test_a_run_on_a_small_ring_starts_one_on_a_large_ring():
    def run(sites, steps, model=None, **start):
        vmc = vmcshard.VMC(oracles.heisenberg(sites), model, graph=nk.graph.Chain(sites))
        return vmc.run(steps, measure={"samples": 2000}, **start)

    small = run(12, 80, RBM(2, invariant=True, bias=False, scale=0.1))
    assert run(20, 0, init_from=small).energy.mean == pytest.approx(-35.6175, rel=0.05)


CHAIN = nk.graph.Chain(8)
WIDER = {
    "rbm": (RBM(1, scale=0.2), RBM(2.5)),
    "invariant rbm": (RBM(1, invariant=True, scale=0.2), RBM(3, invariant=True, jastrow=True)),
    "cnn": (CNN(3, 1), CNN(5, 1)),
    "pair": (PairProduct(2, True, alpha=0.5), PairProduct(4, True, False, alpha=1)),
}


@pytest.mark.parametrize("name", WIDER)
def test_a_wider_model_starts_from_the_same_state_in_the_same_sector(name, monkeypatch, devices):
    devices(2 if name == "pair" else 1)
    monkeypatch.setattr("vmcshard.recipes.numbers.NUDGE", 0)
    ring, (narrow, wide) = oracles.heisenberg(8), WIDER[name]
    options = {"graph": CHAIN, "optimizer": vmcshard.SR(0.01, 0.01)}
    options["sampler"], measure = vmcshard.Metropolis(chains=8, samples=64), {"samples": 8}
    sector = {"momentum": [0], "spin_flip": 1}
    first = vmcshard.VMC(ring, narrow, symmetry=sector, **options).run(2, measure=measure)
    second = vmcshard.VMC(ring, wide, **options).run(0, init_from=first, measure=measure)
    sizes = [sum(a.size for a in jax.tree.leaves(r.parameters)) for r in (first, second)]
    assert sizes[1] > 1.5 * sizes[0]
    assert abs(np.vdot(oracles.state_of(first), oracles.state_of(second))) > 1 - 1e-5
