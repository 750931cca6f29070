"""A test of whether a move reaches the whole Hilbert space, as far as its proposals can tell."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph

from vmcshard.errors import InputError
from vmcshard.operators import exact
from vmcshard.operators.space import MOST_LISTED, Space
from vmcshard.parallel import mesh
from vmcshard.sampling.moves import Move, changed

# Spaces with up to so many configurations are searched whole.
_MOST_STATES = 4096
_DRAWS = 2**15


def _targets(move: Move, starts: np.ndarray, rounds: int) -> np.ndarray:
    """Return where random proposals lead from each start, shape (rounds, starts, sites)."""

    def targets(move: Move, levels: jax.Array, bits: jax.Array) -> jax.Array:
        def one(bits: jax.Array) -> jax.Array:
            proposal = move.propose(move.start(levels), levels, bits)
            possible = jnp.broadcast_to(proposal.hastings, bits.shape) > 0
            return jnp.where(possible[:, None], changed(levels, proposal), levels)

        return jax.lax.map(one, bits)

    bits = np.random.default_rng(0).integers(2**32, size=(rounds, len(starts)), dtype=np.uint32)
    try:
        with mesh.on_this_process():
            return np.asarray(jax.jit(targets)(move, starts, bits))
    except Exception as error:
        raise InputError(
            "move must be a JAX function of a key and one chain's spins, which returns the new "
            f"spins and log q(σ'→σ)/q(σ→σ'). It fails with {type(error).__name__}: "
            f"{str(error)[:300]}"
        ) from error


def _unconnected(move: Move, space: Space, states: np.ndarray) -> str | None:
    """Return a complaint if the proposals do not link all `states` to each other, else None."""
    ends = _targets(move, states, max(24 * space.sites, _DRAWS // len(states)))
    known = exact.keys(states, space.local_size)
    columns = np.searchsorted(known, exact.keys(ends.reshape(-1, space.sites), space.local_size))
    rows = np.resize(np.arange(len(states)), len(columns))
    links = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(states),) * 2)
    parts = scipy.sparse.csgraph.connected_components(links, connection="strong")[0]
    return f"it leaves the {len(states):,} configurations in {parts:,} parts" if parts > 1 else None


def _conserving(move: Move, space: Space) -> str | None:
    """Return a complaint if the proposals never change something that varies in the space.

    The total Sz, its parity and single spins are tested. The result is None if all is well.
    """
    starts = space.probes(256)
    ends = _targets(move, starts, max(_DRAWS // len(starts), min(space.sites // 8, 256)))
    quantities = {
        "the total Sz": lambda levels: levels.sum(axis=-1, keepdims=True),
        "the parity of the total Sz": lambda levels: levels.sum(axis=-1, keepdims=True) % 2,
        "the spin on site {}": lambda levels: levels[..., :2048],
    }
    for name, quantity in quantities.items():
        before = quantity(starts)
        stuck = (before != before[0]).any(axis=0) & (quantity(ends) == before).all(axis=(0, 1))
        if stuck.any():
            return f"it never changes {name.format(stuck.argmax())}"
    return None


def require(move: Move, space: Space) -> None:
    """Refuse a move that is found not to reach the whole space.

    A small space is searched whole, and in a large one the move is tested for conserved quantities.
    """
    listable = space.dimension <= (MOST_LISTED if space.constraint else _MOST_STATES)
    states = space.all_levels() if listable else None
    if states is not None and len(states) <= _MOST_STATES:
        why = _unconnected(move, space, states)
    else:
        why = _conserving(move, space)
    if why:
        raise InputError(
            f"The move cannot reach the whole space: {why}. Its samples would be biased. Pass a "
            "move that can, as Metropolis(move=function), or fix what it conserves."
        )
