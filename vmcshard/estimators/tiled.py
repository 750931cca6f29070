"""Many observables at once: one small operator, repeated on many tuples of sites."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from vmcshard.estimators.local import Row
from vmcshard.operators.algebra import Operator
from vmcshard.operators.space import Space
from vmcshard.operators.tables import Bucket, Tables


def tiled(operator: Operator, places: np.ndarray, space: Space) -> Tables:
    """Return the tables of an operator that is repeated once for each row of `places`.

    `operator` acts on the sites 0, 1, ..., which stand for the sites of each row in turn.
    """
    template, padding = Tables.of(operator, space), (space.local_size - 1) * space.sites

    def tile(bucket: Bucket) -> Bucket:
        site = bucket.rows % space.sites
        rows = np.where(bucket.rows == padding, padding, bucket.rows - site + places[:, site])
        sites = places[:, bucket.sites]
        copies = jax.tree.map(lambda a: np.broadcast_to(a, (len(places), *a.shape)), bucket)
        copies = replace(copies, sites=sites.astype(np.int32), rows=rows.astype(np.int32))
        size = len(places) * len(bucket.floor)
        return jax.tree.map(lambda array: array.reshape(size, *array.shape[2:]), copies)

    diagonal, rest = (tuple(map(tile, part)) for part in (template.diagonal, template.buckets))
    return Tables(diagonal, rest, space, template.is_real)


def by_copy(row: Row, copies: int) -> jax.Array:
    """Return the local value of each copy of a `tiled` operator, shape (samples, copies)."""
    samples = len(row.log_modulus)
    sums = (part.reshape(samples, copies, -1).sum(axis=2) for part in row.terms)
    return sum(sums, jnp.zeros((samples, copies)))
