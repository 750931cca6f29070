"""Configurations with domains of aligned spins, which an antiferromagnet's chains never see."""

import netket as nk
import numpy as np
import scipy.sparse

from vmcshard.operators.space import Space

_WIDTHS = 6


def random_domains(
    space: Space, graph: nk.graph.AbstractGraph, count: int, seed: int
) -> np.ndarray:
    """Return configurations with random domains of several widths, as levels (n, sites).

    Each of `count` random fields is smoothed along the bonds in six rounds. After each round it
    gives one configuration, with the spins up where the field is low. The two fully aligned
    configurations come first. Any configuration outside the space is left out.
    """
    ends = np.array(graph.edges(), np.int64).reshape(-1, 2).T
    bonds = scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (space.sites,) * 2)
    bonds, fields = bonds + bonds.T, np.random.default_rng(seed).normal(size=(space.sites, count))
    degrees = np.maximum(bonds.sum(axis=1), 1)[:, None]
    quanta = space.sites * (space.local_size - 1) // 2 if space.total is None else space.total
    filled = np.clip(quanta - (space.local_size - 1) * np.arange(space.sites), 0, 2 * space.spin)
    found: list[np.ndarray] = [np.outer([0, 2 * space.spin], np.ones(space.sites))]
    for width in range(_WIDTHS):
        for _ in range(min(space.sites >> (_WIDTHS - 1 - width), 500)):
            fields = (fields + bonds @ fields / degrees) / 2
            fields -= fields.mean(axis=0)
            fields /= np.abs(fields).max(axis=0) + 1e-300
        found.append(filled[np.argsort(np.argsort(-fields.T))])
    levels = np.vstack(found).astype(np.int8)
    return levels[space.contains(levels)]
