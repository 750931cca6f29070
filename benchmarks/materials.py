"""Prints the exact energies of the 24-site files in examples/accuracy/materials.

It builds the honeycomb cluster and its terms by itself. references.csv holds the results.
"""

import argparse
import itertools
import tomllib
from collections.abc import Iterator
from pathlib import Path

import lanczos

_OFFSETS = {"X": (0, 0), "Y": (-1, 0), "Z": (0, -1)}
_THIRD = (1, -1), (-1, 1), (-1, -1)


def _cell(m: int, n: int) -> int:
    """Return the number of a cell on the torus with the periods (2, 2) and (6, 0)."""
    return n % 2 * 6 + (m - n + n % 2) % 6


def terms(couplings: dict[str, float], unit: float) -> Iterator[lanczos.Term]:
    j, k, g, j3, h = (couplings.get(name, 0) for name in ("j", "k", "g", "j3", "h"))
    for m, n, a in itertools.product(range(6), range(2), "XYZ"):
        first, (b, c) = 2 * _cell(m, n), "XYZ".replace(a, "")
        second = 2 * _cell(m + _OFFSETS[a][0], n + _OFFSETS[a][1]) + 1
        for letters, weight in {a + a: k + j, b + b: j, c + c: j, b + c: g, c + b: g}.items():
            yield dict(zip((first, second), letters, strict=True)), unit**2 * weight
        for dm, dn in _THIRD:
            yield {first: a, 2 * _cell(m + dm, n + dn) + 1: a}, unit**2 * j3
        yield from (({site: a}, -unit * h / 3**0.5) for site in (first, first + 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    for file in parser.parse_args().files:
        table = tomllib.loads(file.read_text())["hamiltonian"]
        listed = terms(table["couplings"], 0.5 if table.get("units") == "spin" else 1)
        energy = lanczos.ground_energy((term for term in listed if term[1]), 24)
        print(f"{file.stem} {energy:.6f}", flush=True)


if __name__ == "__main__":
    main()
