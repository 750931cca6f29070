"""The choice of a move from the Hamiltonian and its sector, so that it always suits both."""

import itertools
from collections.abc import Callable

import igraph
import numpy as np

from vmcshard.config import registry
from vmcshard.errors import InputError
from vmcshard.operators.algebra import LONGEST_FLIP, Operator, String, spin_product
from vmcshard.operators.space import Space
from vmcshard.sampling import reach
from vmcshard.sampling.moves import Constrained, Exchange, Flip, Ladder, Move, OwnMove


def move_for(asked: str | Callable | None, hamiltonian: Operator, space: Space) -> Move:
    """Return the move that is asked for by name or as a function, or else the default one.

    A user's function, and any move under a constraint, is tested for reaching the whole space.
    """
    move: Move
    if callable(asked):
        move = OwnMove(asked, space)
    else:
        move = registry.load(registry.MOVES[asked or default_move(space)])(hamiltonian, space)
    if space.constraint:
        move = Constrained(move, space)
    if callable(asked) or space.constraint:
        reach.require(move, space)
    return move


def flip(hamiltonian: Operator, space: Space) -> Move:
    """Return the move for a free total Sz: single flips, mixed with the Hamiltonian's changes."""
    if space.total is not None:
        raise InputError(
            f'move = "flip" leaves the sector total_sz = {space.total_sz:g}. '
            'Use move = "exchange", or leave move out.'
        )
    changes: list[String] = [
        ((i, shift),) for i in range(space.sites) for shift in range(1, space.local_size)
    ]
    longer = {change for change in hamiltonian.by_change if 1 < len(change) <= LONGEST_FLIP}
    longer |= {tuple((i, space.local_size - shift) for i, shift in change) for change in longer}
    # However many terms there are, single flips keep a fair share: only they reach all states.
    changes = changes * max(len(longer) // len(changes), 1) + sorted(longer)
    width = max(map(len, changes))
    table = np.array([change + ((space.sites, 0),) * (width - len(change)) for change in changes])
    return Flip(table[..., 0].astype(np.int32), table[..., 1].astype(np.int8), space.local_size)


def exchange(hamiltonian: Operator, space: Space) -> Move:
    """Return the move for a fixed total Sz, which passes one quantum of spin along a bond."""
    if space.total is None:
        raise InputError(
            'move = "exchange" keeps the total Sz, so it cannot reach all states of a space '
            'without total_sz. Use move = "flip", or leave move out.'
        )
    bonds = _connected_bonds(hamiltonian, space.sites)
    if space.local_size == 2:
        return Exchange.on(bonds, space.sites)
    return Ladder(np.concatenate([bonds, bonds[:, ::-1]]), space.local_size)


def _parts(hamiltonian: Operator, sites: int) -> tuple[set[tuple[int, int]], list[int]]:
    """Return the bonds of the two-site changes, and the connected component of each site."""
    bonds = {(c[0][0], c[1][0]) for c in hamiltonian.by_change if len(c) == 2}
    return bonds, igraph.Graph(sites, sorted(bonds)).connected_components().membership


def moves_connect_all(hamiltonian: Operator, sites: int) -> bool:
    """Return whether the Hamiltonian's two-site changes link every site to every other."""
    return not any(_parts(hamiltonian, sites)[1])


def _connected_bonds(hamiltonian: Operator, sites: int) -> np.ndarray:
    """Return the bonds of the Hamiltonian's two-site changes, shape (bonds, 2).

    If these leave the sites in several components, bonds between consecutive sites join them.
    """
    if sites < 2:
        raise InputError("A single site with a fixed total_sz has one state. Remove total_sz.")
    bonds, part = _parts(hamiltonian, sites)
    bonds |= {(i, j) for i, j in itertools.pairwise(range(sites)) if part[i] != part[j]}
    return np.array(sorted(bonds), np.int32)


def other_changes(hamiltonian: Operator, space: Space) -> Operator:
    """Return a Hermitian operator with the move's shortest changes that the Hamiltonian lacks.

    These are σˣ on each site, or at a fixed total Sz σˣσˣ on each bond of the exchange move. The
    blur moves samples by these changes, as well as by the Hamiltonian's own.
    """
    own = {tuple(site for site, _ in change) for change in hamiltonian.by_change}
    places: list[tuple[int, ...]] = [(site,) for site in range(space.sites)]
    if space.total is not None:
        places = list(map(tuple, _connected_bonds(hamiltonian, space.sites).tolist()))
    lacking = (dict.fromkeys(sites, "X") for sites in places if sites not in own)
    products = (spin_product(space.local_size, letters) for letters in lacking)
    return Operator.collect(space.local_size, itertools.chain.from_iterable(products))


def default_move(space: Space) -> str:
    return "flip" if space.total is None else "exchange"
