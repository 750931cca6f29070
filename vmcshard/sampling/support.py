"""Starting points for the chains of a model that is zero on most configurations."""

from collections.abc import Callable

import numpy as np

from vmcshard.batching import ceil_div
from vmcshard.errors import InputError
from vmcshard.operators.space import Space

PROBES = 8
"""The number of configurations that are evaluated at once."""
_ROUNDS = 512


def within_support(
    levels: np.ndarray, log_psi: Callable[[np.ndarray], np.ndarray], space: Space, seed: int
) -> np.ndarray:
    """Return the starts (chains, sites), with those where ψ is zero replaced by others.

    Nothing is replaced if the first `PROBES` starts all have a non-zero amplitude.
    """

    def zero(rows: np.ndarray) -> np.ndarray:
        batches = np.resize(rows, (ceil_div(len(rows), PROBES), PROBES, space.sites))
        return np.concatenate([log_psi(batch).real == -np.inf for batch in batches])[: len(rows)]

    # Chains soon walk off zeros that are rare.
    if not zero(levels[:PROBES]).any():
        return levels
    outside = zero(levels)
    found, offered = list(levels[~outside]), space.candidates(np.random.default_rng(seed))
    for _ in range(_ROUNDS):
        if len(found) >= outside.sum():
            break
        batch = np.stack([next(offered) for _ in range(PROBES)])
        found += list(batch[~zero(batch) & space.contains(batch)])
    if not found:
        raise InputError(
            f"The model's amplitude is zero on all {_ROUNDS * PROBES:,} configurations that were "
            "tried, so the chains cannot start. Let forbidden configurations have a large finite "
            "penalty in log ψ, which grows with the number of violations, in place of −∞."
        )
    levels = levels.copy()
    levels[outside] = np.resize(found, (outside.sum(), space.sites))
    return levels
