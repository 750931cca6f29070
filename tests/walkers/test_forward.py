"""Forward walking, on weighted Markov chains whose dominant eigenvectors are known."""

import numpy as np
import pytest

from vmcshard.estimators.diagonal import Diagonal
from vmcshard.walkers.forward import ForwardWalking

LEVELS = np.arange(6)
HEIGHT = Diagonal(lambda levels, weights: weights @ levels, 1, lambda means: {"height": means[0]})


def ladder(slope, hop):
    """Return the weight of each level, a block's moves, the growth rate and the true height."""
    weights, moves = np.exp(slope * LEVELS), hop * (np.eye(6, k=1) + np.eye(6, k=-1))
    moves += np.diag(1 - moves.sum(axis=1))
    values, vectors = np.linalg.eigh(np.sqrt(np.outer(weights, weights)) * moves)
    return weights, moves, np.log(values[-1]), vectors[:, -1] ** 2 @ LEVELS


def walk(seed, walkers, slope, hop, blocks=512, interrupted_at=None):
    """Return the mean height, its error, and whether it has a plateau."""
    rng, (weights, moves, rate, _) = np.random.default_rng(seed), ladder(slope, hop)
    levels, logs = rng.integers(6, size=walkers), np.zeros(blocks)
    forward = ForwardWalking([HEIGHT], blocks, lambda levels, _: levels, {})
    for block in range(blocks):
        if block == interrupted_at:
            kept = forward.arrays(has_ended=False)
            forward = ForwardWalking([HEIGHT], blocks, lambda levels, _: levels, kept)
        sums = weights[levels].cumsum()
        logs[block] = np.log(sums[-1] / walkers) - rate
        ancestors = np.searchsorted(sums, (np.arange(walkers) + rng.random()) / walkers * sums[-1])
        forward.add(block, levels[:, None], ancestors, logs)
        levels = (moves[levels[ancestors]].cumsum(axis=1) < rng.random((walkers, 1))).sum(axis=1)
    ((found, has_plateau),) = forward.estimates(2)
    return *found["height"], has_plateau


@pytest.mark.parametrize(("walkers", "slope", "most"), [(64, 0.1, 0.1), (4, 0.3, 0.2)])
def test_the_guide_and_the_finite_population_leave_no_bias(walkers, slope, most):
    means, errors, has_plateau = np.transpose([walk(n, walkers, slope, 0.4) for n in range(12)])
    apart = means - ladder(slope, 0.4)[3]
    assert np.mean(np.abs(apart) < 2 * errors) > 0.9
    assert abs(apart.mean()) < 0.04
    assert np.median(errors) < most
    assert has_plateau.mean() > 0.8


def test_uneven_weights_put_a_part_of_the_correction_into_the_error_bar():
    """A population of two misses the rare large weights, which its scatter cannot show."""
    means, errors, _ = np.transpose([walk(seed, 2, 0.3, 0.4) for seed in range(12)])
    assert np.median(errors) > 2 * means.std()


def test_a_walk_is_the_same_across_a_checkpoint():
    assert walk(0, 16, 0.2, 0.4, interrupted_at=301) == walk(0, 16, 0.2, 0.4)
