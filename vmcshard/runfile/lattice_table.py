"""The keys of the [lattice] table, and the checks on the geometry that they describe."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, StrictBool, StrictStr, model_validator

from vmcshard.quantities import Count, Index, one_of
from vmcshard.runfile.tables import Listed, Real, Table, Whole

MOST_SITES = 20_000
# Each built-in lattice's number of dimensions, and its number of sites in a unit cell.
_KINDS = {
    "chain": (1, 1),
    "square": (2, 1),
    "cubic": (3, 1),
    "triangular": (2, 1),
    "honeycomb": (2, 2),
    "kagome": (2, 3),
    "shastry-sutherland": (2, 4),
    "pyrochlore": (3, 4),
}
Points = Annotated[list[Annotated[list[Real], Listed]], Field(min_length=1, max_length=1024)]


class Bond(Table):
    """A bond of a custom unit cell, from its first site to its second in the cell at `offset`."""

    sites: Annotated[list[Index], Field(min_length=2, max_length=2)]
    offset: Annotated[list[Whole], Listed] | None = None
    name: StrictStr = "unnamed"


class Lattice(Table):
    """The [lattice] table, which describes a built-in lattice, a custom cell or a bond file."""

    kind: Annotated[str, one_of(*_KINDS, "custom", "edges")]
    extent: Annotated[list[Count], Listed] | None = None
    supercell: list[Annotated[list[Whole], Listed]] | None = None
    periodic: Annotated[list[StrictBool], Listed] | None = None
    doubled: Annotated[str, one_of("once", "twice")] | None = None
    twist: Annotated[list[Real], Listed] | None = None
    file: StrictStr | None = None
    vectors: Points | None = None
    basis: Points | None = None
    bonds: Annotated[list[Bond], Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Check that the keys fit the kind, and give `periodic` and `twist` a value a direction."""
        reason = f'kind = "{self.kind}"'
        if self.kind != "custom":
            self._refuse(reason, "vectors", "basis", "bonds")
        if self.kind == "edges":
            self._refuse(reason, "extent", "supercell", "periodic", "doubled", "twist")
            if self.file is None:
                raise ValueError('kind = "edges" needs file, the path of the list of bonds.')
            return self
        self._refuse(reason, "file")
        directions, basis = _KINDS.get(self.kind) or self._own_cell()
        if self.periodic is None or len(self.periodic) == 1:
            self.periodic = (self.periodic or [True]) * directions
        cells = self._straight(directions) if self.supercell is None else self._tilted(directions)
        if len(self.periodic) != directions:
            raise ValueError(
                f"periodic must be one flag, or one for each of {directions} directions."
            )
        if self.twist is not None:
            self.twist = self._angles(self.twist, self.periodic)
        if cells * basis > MOST_SITES:
            raise ValueError(
                f"{cells * basis:,} sites exceed the limit of {MOST_SITES:,}. Use fewer cells."
            )
        return self

    @staticmethod
    def _angles(twist: list[float], periodic: list[bool]) -> list[float]:
        """Return the twist of each direction. A file may leave out those of the open ones."""
        if len(twist) == sum(periodic):
            given = iter(twist)
            return [next(given) if flag else 0.0 for flag in periodic]
        if len(twist) != len(periodic) or np.compress(np.invert(periodic), twist).any():
            raise ValueError(
                f"twist must hold an angle, in units of π, for each of the {sum(periodic)} "
                f"periodic directions, not {twist}. An open direction has none."
            )
        return twist

    def _straight(self, directions: int) -> int:
        """Check `extent`, and return the number of unit cells."""
        if self.extent is None or len(self.extent) != directions:
            raise ValueError(
                f"a {self.kind} lattice needs extent, with the unit cells in each of its "
                f"{directions} directions, such as {[4] * directions}."
            )
        return math.prod(self.extent)

    def _tilted(self, directions: int) -> int:
        """Check `supercell`, and return the number of unit cells in it."""
        assert self.supercell is not None and self.periodic is not None
        self._refuse("supercell", "extent")
        if self.periodic.count(False) > (directions > 1):
            raise ValueError(
                "a supercell is periodic, or has one open direction as a cylinder. Change "
                "periodic, or use extent."
            )
        if list(map(len, self.supercell)) != [directions] * directions:
            raise ValueError(f"supercell must be {directions} rows of {directions} whole numbers.")
        if not (cells := round(abs(np.linalg.det(self.supercell)))):
            raise ValueError(
                f"the supercell {self.supercell} is singular: its vectors are not independent, so "
                "it holds no cell. Correct one of them."
            )
        return cells

    def _own_cell(self) -> tuple[int, int]:
        """Check a custom unit cell, and return its numbers of dimensions and of sites.

        A cell without `basis` is given one site, at the origin.
        """
        size = len(self.vectors or ())
        if not self.vectors or size > 3 or any(len(row) != size for row in self.vectors):
            raise ValueError(
                'kind = "custom" needs vectors: one to three of them, each with as many numbers, '
                "such as [[1, 0], [0, 1]]."
            )
        volume, lengths = np.linalg.det(self.vectors), np.linalg.norm(self.vectors, axis=1)
        if not abs(volume) > 1e-3 * lengths.prod():
            raise ValueError(f"the vectors {self.vectors} are not independent. Correct one.")
        self.basis = self.basis or [[0.0] * size]
        if any(len(row) != size for row in self.basis):
            raise ValueError(f"each position in basis must have {size} numbers, as vectors do.")
        places = self.basis @ np.linalg.inv(self.vectors)
        if np.abs(places).max() > 10:
            raise ValueError("basis has a site over ten cells away. It is in the axes of vectors.")
        apart = places[:, None] - places
        if len(same := np.argwhere(np.triu(np.abs(apart - np.round(apart)).max(axis=2) < 5e-3, 1))):
            i, j = same[0]
            raise ValueError(
                f"basis[{i}] and basis[{j}] are the same site, up to a lattice vector. Remove one."
            )
        self._check_bonds(size, len(self.basis))
        return size, len(self.basis)

    def _check_bonds(self, size: int, basis: int) -> None:
        """Check the bonds of a custom cell, and set their missing offsets to zero.

        The cell has `size` dimensions and `basis` sites.
        """
        seen: dict[tuple, int] = {}
        for number, bond in enumerate(self.bonds or ()):
            (i, j), name = bond.sites, f"bonds[{number}]"
            offset = bond.offset = [0] * size if bond.offset is None else bond.offset
            if max(i, j) >= basis:
                raise ValueError(
                    f"{name} has the site {max(i, j)}, but the cell has the sites 0 to "
                    f"{basis - 1}. Reach another cell with offset."
                )
            if len(offset) != size:
                raise ValueError(f"{name}.offset must have {size} numbers, one for each vector.")
            if i == j and not any(offset):
                raise ValueError(f"{name} joins site {i} to itself. Give it an offset.")
            if bond.name.lower() in ("sites", "bonds", "pairs", "") or bond.name.isdecimal():
                raise ValueError(
                    f"{name} cannot be named {bond.name!r}, which means something else in a term. "
                    "Choose another name."
                )
            key = max((i, j, *offset), (j, i, *(-n for n in offset)))
            if (first := seen.setdefault(key, number)) != number:
                raise ValueError(
                    f"bonds[{first}] and {name} are the same bond, which would count twice. Remove "
                    "one; a bond joins its sites both ways."
                )
