"""Where the Binder cumulants of two sizes cross. Usage: python crossing.py runs/ising"""

import csv
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np


def crossings(scan: str) -> Iterator[tuple[float, float, float, float]]:
    """For each size and the next: their sites, the field, and its error."""
    with Path(scan, "summary.csv").open() as file:
        keys = "sites", "hamiltonian.h", "binder", "binder_error"
        table = np.array([[row[key] for key in keys] for row in csv.DictReader(file)], float)
    curves = [table[table[:, 0] == sites].T for sites in np.unique(table[:, 0])]
    for small, large in itertools.pairwise(curves):
        fields, difference = small[1], large[2] - small[2]
        errors = np.hypot(small[3], large[3])
        (changes,) = np.nonzero(np.diff(np.sign(difference)))
        for k in changes:
            step, (before, after) = fields[k + 1] - fields[k], difference[k : k + 2]
            error = (
                step * np.hypot(after * errors[k], before * errors[k + 1]) / (before - after) ** 2
            )
            yield small[0, 0], large[0, 0], fields[k] + step * before / (before - after), error


if __name__ == "__main__":
    for small, large, field, error in crossings(sys.argv[1]):
        print(f"{small:g} and {large:g} sites cross at h = {field:.3f} ± {error:.3f}")
