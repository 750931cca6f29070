"""Conversion between pytrees and their stored form, a flat dict from paths to NumPy arrays."""

import hashlib
from typing import Any

import jax
import numpy as np

Arrays = dict[str, np.ndarray]


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/") or "value"


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _storable(leaf: Any) -> np.ndarray:
    """Return a leaf as a NumPy array. A random key becomes its data, and bfloat16 float32."""
    array = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
    return array.astype(np.float32) if array.dtype.kind == "V" else array  # bfloat16


def named(tree: Any) -> Arrays:
    """Return the leaves of a tree as NumPy arrays, keyed by paths such as "layer/kernel"."""
    return {_name(path): _storable(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}


def part(arrays: Arrays, name: str) -> Arrays:
    """Return the arrays whose paths start with `name` and a slash, with that prefix removed."""
    return {k.removeprefix(f"{name}/"): a for k, a in arrays.items() if k.startswith(f"{name}/")}


def mismatch(arrays: Arrays, template: Any, casting: Any = "no") -> str | None:
    """Describe the first way in which `arrays` does not fit `template`, or return None.

    Paths and shapes must be equal, and dtypes must convert under NumPy's rule `casting`.
    """
    wanted = named(template)
    for name in sorted(arrays.keys() | wanted.keys()):
        old, new = arrays.get(name), wanted.get(name)
        if old is None or new is None:
            return f"only one of them has {name}"
        if old.shape != new.shape or not np.can_cast(old.dtype, new.dtype, casting):
            return (
                f"{name} was {old.dtype}{list(old.shape)} and is now {new.dtype}{list(new.shape)}"
            )
    return None


def restore(arrays: Arrays, template: Any) -> Any:
    """Return a copy of `template` with the values of `arrays`, cast to the template's dtypes.

    A leaf whose path is not in `arrays` keeps its value.
    """

    def restored(path: tuple, leaf: Any) -> Any:
        if (array := arrays.get(_name(path))) is None:
            return leaf
        if _is_key(leaf):
            return jax.random.wrap_key_data(
                jax.numpy.asarray(array), impl=jax.random.key_impl(leaf)
            )
        if array.shape != np.shape(leaf):
            raise ValueError(f"{_name(path)} has the shape {array.shape}, not {np.shape(leaf)}.")
        return array.astype(np.asarray(leaf).dtype)

    return jax.tree.map_with_path(restored, template)


def digest(tree: Any) -> str:
    """Return a short hash of the bytes of a tree's leaves."""
    hasher = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        hasher.update(np.ascontiguousarray(leaf).tobytes())
    return "x" + hasher.hexdigest()[:15]
