"""Operators of spins that are quantised along another axis than z."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from vmcshard.operators.algebra import ROUNDING, Operator, basis_matrix, spin_matrix

Axis = tuple[float, ...]
"""A unit vector in the user's axes. An empty one stands for z."""


def unitary(local_size: int, vector: Any) -> np.ndarray:
    """Return the matrix that turns a spin about a vector, by an angle of its length."""
    spins = np.array([spin_matrix(local_size, letter) for letter in "XYZ"]) / 2
    return scipy.linalg.expm(-1j * np.tensordot(vector, spins, 1))


@functools.cache
def _conjugation(local_size: int, axis: Axis) -> Callable:
    """Return the map M → U†MU, for the rotation U that takes z to the axis."""
    x, y, z = axis
    azimuth, polar = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)
    turn = unitary(local_size, [0, 0, azimuth]) @ unitary(local_size, [0, polar, 0])
    return lambda matrix: turn.conj().T @ matrix @ turn


def along(axis: Axis, operator: Operator) -> Operator:
    """Return the operator for spins that are quantised along the axis.

    Their y is perpendicular to both the axis and the user's z.
    """
    if not axis:
        return operator
    found = operator.map_sites(_conjugation(operator.local_size, axis))
    least = 10 * ROUNDING * found.scale
    return Operator(
        found.local_size, {s: c for s, c in found.terms.items() if abs(c) > least or not s}
    )


@functools.cache
def components(local_size: int) -> np.ndarray:
    """Return the part of σˣ, σʸ and σᶻ in each basis operator, shape (codes, 3)."""
    basis = np.array([basis_matrix(local_size, code) for code in range(local_size**2)])
    spins = np.array([spin_matrix(local_size, letter) for letter in "XYZ"])
    return np.einsum("cij,aji->ca", basis, spins) / np.trace(spins[2] @ spins[2])


def in_words(axis: Axis) -> str:
    """Return the axis in the form [1, 1, 1], with 1 as its largest entry."""
    entries = np.round(np.array(axis) / np.abs(axis).max(), 3) + 0
    return f"[{', '.join(f'{entry:g}' for entry in entries)}]"
