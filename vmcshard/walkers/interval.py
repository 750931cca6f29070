"""One interval of imaginary time, in which walkers hop and gather weight without communicating.

With K(σ') = H_σσ' g(σ')/g(σ) for the guide g, a walker hops to σ' at the rate −K where that is
positive, and its weight changes at the rate −E_loc. If no K is positive, the walkers' density tends
to g times the ground state. Else the positive ones stay in E_loc alone, which fixes g's nodes.

Where g is much too small, E_loc lies far below the energy E, and the weight exp((E − E_loc) t)
after a random time t has an infinite variance: rare long waits would carry much of the result. So
the total rate Γ gives way to the pace Γ + E_loc − E wherever that is slower, and the weight grows
by the ratio of the two at the hop instead. The mean is the same for any guess of E.

Trivedi and Ceperley, Phys. Rev. B 41, 4552 (1990); ten Haaf et al., Phys. Rev. B 51, 13039 (1995).
"""

import jax
import jax.numpy as jnp

from vmcshard.axes import Levels, PerSample
from vmcshard.batching import in_batches
from vmcshard.estimators.local import rows_of
from vmcshard.models.ansatz import Guiding, Walked, Walkers
from vmcshard.operators.tables import Tables

_MOST_DELAY = 64
"""The pace is at most so many times slower than the rate, even if the guess of E is far off."""


def _rates(
    guide: Guiding, tables: Tables, levels: Levels, by_moduli: bool
) -> tuple[PerSample, jax.Array, jax.Array]:
    """Return the local energies, the rates (n, changes), and the shifts (changes, sites)."""
    (row,), amplitudes = rows_of(guide, [tables], levels)
    terms = jnp.hstack(row.terms[len(row.diagonal) :])
    if by_moduli:
        is_present = jnp.hstack([connection.elements for connection in row.connections]) != 0
        # A zero of |ψ| would be a wall that the Hamiltonian does not have.
        terms = jnp.where(is_present & (terms == 0), jnp.nan, -jnp.abs(terms))
    energies = sum(part.real.sum(axis=1) for part in (*row.diagonal, terms))
    shifts = jnp.vstack([c.full_shifts(levels.shape[1]) for c in row.connections])
    return jnp.where(amplitudes.vanishes, jnp.inf, energies), jnp.maximum(-terms.real, 0), shifts


def by_hops(guide: Guiding, tables: Tables, walkers: Walkers, by_moduli: bool) -> Walked:
    """Follow the interval in JAX, with one hop of all walkers at a time.

    With `by_moduli` the guide is |ψ|, and every off-diagonal element counts as negative. That is
    exact if some sign rule makes them so. Otherwise the nodes or phases of ψ are fixed.
    """
    count, fold = len(walkers.levels), jax.vmap(jax.random.fold_in, (0, None))
    keys = fold(walkers.keys, walkers.number)

    def hop(carry: tuple) -> tuple:
        (levels, logs, hops), left, walking, number = carry
        energies, rates, shifts = _rates(guide, tables, levels, by_moduli)
        waiting, choosing = (jax.random.key_data(fold(keys, number)).T + 0.5) * 2.0**-32
        total = jnp.abs((sums := rates.cumsum(axis=1))[:, -1])
        pace = jnp.clip(total + (energies - walkers.reference), total / _MOST_DELAY, total)
        wait = -jnp.log(waiting) / pace
        logs -= jnp.where(
            walking, jnp.where(wait < left, wait, left) * (energies + (total - pace)), 0
        )
        walking &= (wait < left) & jnp.isfinite(energies)
        logs += jnp.where(walking, jnp.log(total / pace), 0)
        # A parallel sum may differ in its last digit between two changes that have no rate between.
        chosen = ((sums >= (choosing * total)[:, None]) & (rates > 0)).argmax(axis=1)
        levels = (levels + walking[:, None] * shifts[chosen]) % tables.space.local_size
        return Walked(levels, logs, hops + walking), left - wait, walking, number + 1

    start = Walked(walkers.levels, jnp.zeros(count), jnp.zeros(count, jnp.int32))
    first = start, jnp.full(count, walkers.length), jnp.ones(count, bool), jnp.uint32(0)
    return jax.lax.while_loop(lambda carry: carry[2].any(), hop, first)[0]


def walk(guide: Guiding, tables: Tables, walkers: Walkers, by_moduli: bool, batch: int) -> Walked:
    """Follow the interval in the guide's kernel, or else `by_hops` for `batch` walkers at once."""
    if not tables.space.constraint and (found := guide.walk(tables, walkers, by_moduli)):
        return found

    def some(rows: tuple) -> Walked:
        own = walkers._replace(levels=rows[0], keys=jax.random.wrap_key_data(rows[1], impl=impl))
        return by_hops(guide, tables, own, by_moduli)

    impl = jax.random.key_impl(walkers.keys)
    return in_batches(some, (walkers.levels, jax.random.key_data(walkers.keys)), batch)
