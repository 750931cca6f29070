"""The conversion of NetKet operators to the canonical form of `algebra.Operator`."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import netket as nk
import numpy as np
import scipy.sparse

from vmcshard.errors import InputError
from vmcshard.operators.algebra import Operator, String, expand, spin_product
from vmcshard.operators.space import Space

Pairs = Iterator[tuple[String, complex]]
_ops = nk.operator


class Unsupported(InputError):
    """The error for a kind of operator that cannot be converted to term tables."""


def space_of(operator: nk.operator.AbstractOperator) -> Space:
    """Return the space that a NetKet operator acts on, and refuse any other object."""
    if not isinstance(operator, _ops.AbstractOperator):
        raise _unsupported(operator)
    return Space.of(operator.hilbert)


def convert(operator: nk.operator.AbstractOperator) -> Operator:
    """Return the canonical form of a NetKet spin operator."""
    local_size = space_of(operator).local_size
    return Operator.collect(local_size, _pairs(operator, local_size))


def _unsupported(operator: nk.operator.AbstractOperator) -> InputError:
    return Unsupported(
        f"{type(operator).__name__} cannot be converted to term tables. Write it as a NetKet "
        "LocalOperator, PauliStrings, Ising or Heisenberg, or as a sum or product of these."
    )


def _pairs(operator: nk.operator.AbstractOperator, local_size: int) -> Pairs:
    """Yield the (string, coefficient) pairs whose sum is the operator. Strings may repeat."""
    if isinstance(operator, _ops.LocalOperatorJax | _ops.LocalOperatorNumba):
        yield from _local(operator, local_size)
    elif isinstance(operator, _ops.PauliStringsJax | _ops.PauliStringsNumba):
        for string, weight in zip(operator.operators, np.asarray(operator.weights), strict=True):
            letters = {i: letter for i, letter in enumerate(string) if letter != "I"}
            yield from spin_product(2, letters, complex(weight))
    elif isinstance(operator, _ops.IsingJax | _ops.IsingNumba):
        yield from _ising(operator, local_size)
    elif isinstance(operator, _ops.SumOperator):
        for part, weight in zip(operator.operators, np.asarray(operator.coefficients), strict=True):
            yield from ((s, complex(weight) * c) for s, c in _pairs(part, local_size))
    elif isinstance(operator, _ops.ProductOperator):
        product = functools.reduce(Operator.__matmul__, map(convert, operator.operators))
        yield from (product * complex(operator.coefficient)).terms.items()
    elif isinstance(operator, _ops.Transpose):
        yield from convert(operator.parent).transpose().terms.items()
    elif isinstance(operator, _ops.Adjoint):
        yield from convert(operator.parent).adjoint().terms.items()
    elif isinstance(operator, _ops.Squared):
        parent = convert(operator.parent)
        yield from (parent.adjoint() @ parent).terms.items()
    else:
        raise _unsupported(operator)


def _local(operator: nk.operator.LocalOperator, local_size: int) -> Pairs:
    """Yield the (string, coefficient) pairs of a NetKet `LocalOperator`."""
    yield (), complex(operator.constant)
    expansions: dict[tuple, list] = {}  # a lattice repeats the same few matrices
    for sites, given in zip(operator.acting_on, operator.operators, strict=True):
        sparse = scipy.sparse.issparse(given)
        matrix: Any = given.tocoo() if sparse else np.asarray(given)
        parts: tuple = (matrix.data, matrix.row, matrix.col) if sparse else (matrix,)
        if not np.isfinite(parts[0]).all():
            raise InputError(f"The term on sites {list(map(int, sites))} is NaN or infinite.")
        key = (len(sites), parts[0].dtype, *(part.tobytes() for part in parts))
        if key not in expansions:
            expansions[key] = expand(local_size, len(sites), matrix)
        for codes, weight in expansions[key]:
            pairs = zip(map(int, sites), codes, strict=True)
            yield tuple(sorted(itertools.compress(pairs, codes))), weight


def _ising(operator: nk.operator.Ising, local_size: int) -> Pairs:
    """Yield the (string, coefficient) pairs of NetKet's Ising model, −h Σ σˣ + J Σ σᶻσᶻ."""
    # NetKet's to_local_operator() takes time quadratic in the number of sites.
    if local_size != 2:
        raise InputError(
            "nk.operator.Ising is for spin 1/2. Build it from nk.operator.spin.sigmax and sigmaz."
        )
    field, coupling = (complex(np.asarray(x)) for x in (operator.h, operator.J))
    for site in range(operator.hilbert.size):
        yield from spin_product(2, {site: "X"}, -field)
    for i, j in np.asarray(operator.edges).tolist():
        yield from spin_product(2, {} if i == j else {i: "Z", j: "Z"}, coupling)
