"""The file observables.h5, which holds the measurements of one state. Reading it needs no JAX."""

import contextlib
import dataclasses
import io
import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vmcshard.errors import InputError
from vmcshard.estimators.jackknife import Average, highest
from vmcshard.estimators.statistics import Entropy, Estimate
from vmcshard.files import write_whole
from vmcshard.storage.checkpoint import Identity

FORMAT = 3
OVERLAP = "overlap_"
"""The prefix of a fidelity's name: `overlap_0` is that with the first state of `orthogonal_to`."""
Observed = dict[str, Estimate | Average]


def update(
    path: Path, found: Observed, identity: Identity, units: str, at_home: bool = True
) -> None:
    """Write the observables `found` to the file, keeping its other ones if they are of this state.

    `at_home` has the same meaning as in `read`.
    """
    with contextlib.suppress(InputError):
        found = read(path, identity, at_home) | found
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(format=FORMAT, units=units, **identity._asdict())
        for name, value in found.items():
            group = file.create_group(name)
            for key, item in vars(value).items():
                if item is not None:
                    group[key] = item
    write_whole(path, buffer.getvalue())


def read(path: Path, identity: Identity, at_home: bool = True) -> Observed:
    """Return the observables in the file, or none if it is missing or belongs to another state.

    `at_home` says that the file is its run's own observables.h5. Only then is a file without a
    digest accepted by its step, since elsewhere it may belong to any state.
    """
    if not path.is_file():
        return {}
    try:
        with h5py.File(io.BytesIO(path.read_bytes()), "r") as file:
            if file.attrs["format"] > FORMAT:
                raise InputError(f"{path} has a newer format than this one. Upgrade vmcshard.")
            same = identity.is_that_of(file.attrs) and (at_home or file.attrs.get("state"))
            return {name: _value(file[name]) for name in file} if same else {}
    except (OSError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Remove it, and measure again.") from None


def _value(group: h5py.Group) -> Estimate | Average:
    """Read one observable from its HDF5 group, as the type that its fields indicate."""
    words = {key: group[key].asstr()[()] for key in ("averaged", "method") if key in group}
    numbers = {key: item[()] for key, item in group.items() if key not in words}
    fields = {key: item if item.shape else item.item() for key, item in numbers.items()} | words
    if "variance" in fields:
        fields = {"r_hat": None, "tau": None, **fields}
        if "sites" in fields:
            return Entropy(sites=tuple(fields.pop("sites").tolist()), **fields)
        return Estimate(**fields)
    return Average(**fields)


def summary(found: Observed) -> dict[str, Any]:
    """Return the observables as the entries of result.json.

    Matrices, and arrays over bonds or momenta, stay in the HDF5 file and give only their shape. A
    structure factor also gives its peak.
    """

    def entry(value: Estimate | Average) -> dict[str, Any]:
        if isinstance(value, Estimate):
            return dataclasses.asdict(value)
        mean, error, samples = np.asarray(value.mean), np.asarray(value.error), value.samples
        facts: dict[str, Any] = {"samples": samples}
        facts |= {"averaged": value.averaged} if value.averaged else {}
        facts |= {"method": value.method} if value.method else {}
        facts |= {} if value.momentum is None else {"momentum": value.momentum.tolist()}
        if mean.ndim < 2 and value.momenta is value.bonds is None:
            return {"mean": mean.tolist(), "error": error.tolist(), **facts}
        facts["shape"] = list(mean.shape)
        if value.momenta is not None:
            top = highest(mean, value.momenta)
            peak = {"momentum": value.momenta[top], "mean": mean[top], "error": error[top]}
            facts["peak"] = {key: item.tolist() for key, item in peak.items()}
        return facts

    return {name: entry(value) for name, value in found.items()}


def in_words(found: Observed) -> list[str]:
    """Return one line of text per observable, for the terminal."""

    def pair(entry: dict[str, Any]) -> str:
        values = zip(np.atleast_1d(entry["mean"]), np.atleast_1d(entry["error"]), strict=True)
        return ", ".join(f"{mean:.8g} ± {error:.2g}" for mean, error in values)

    def place(entry: dict[str, Any]) -> str:
        text = ", ".join(f"{round(q / math.pi, 9) + 0:.3g}" for q in entry.get("momentum", ()))
        return text and f" at q = ({text})π"

    lines = []
    for name, entry in summary(found).items():
        if np.isnan(entry.get("error", 0)).all() and np.isnan(entry["mean"]).all():
            lines.append(f"{name}  undefined")
        elif "peak" in entry:
            lines.append(f"{name}  peak {pair(entry['peak'])}{place(entry['peak'])}")
        else:
            value = pair(entry) if "mean" in entry else entry["shape"]
            lines.append(f"{name}  {value}{place(entry)}")
        lines[-1] += f"  (averaged over {entry['averaged']})" if "averaged" in entry else ""
        lines[-1] += "  (with fixed nodes, so not exact)" * ("method" in entry)
    return lines
