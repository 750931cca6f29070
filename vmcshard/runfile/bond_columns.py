"""Works out which columns of a bond file hold the sites and the coupling."""

import itertools
import re
from typing import NamedTuple

from vmcshard.runfile.bond_rows import Row, number

# The two sites have names that differ in one of these ways, as in "site 1" and "site 2".
_ENDS = (
    *("i j", "1 2", "0 1", "a b", "u v", "source target", "from to", "src dst"),
    *("first second", "start end", "left right", "row col", "row column"),
)
_COUPLING = re.compile(r"\b(j|ji?j|w|coupling|weight|strength|value|exchange|interaction)s?\b")
_LABEL = re.compile(
    r"\b(bond|edge|link|row|index|idx|id|no|nr|num|number|unnamed|label|name|tag|colou?r|type|kind"
    r"|class|group|shell|order|direction|axis|distance|dist|length|comments?|notes?|remarks?)\b"
)


class Columns(NamedTuple):
    """The roles of a bond file's columns, which are counted from 0."""

    names: list[str]
    """The name of each column in the header, or "" where it has none."""
    sites: tuple[int, int]
    """The columns of a bond's first site and of its second."""
    coupling: int | None
    """The column of the coupling, or None if the file has none."""
    unclear: list[int]
    """The other columns that are not known to be labels, and so might hold a coupling too."""

    @property
    def used(self) -> list[int]:
        """The columns of the first site, the second site and, if there is one, the coupling."""
        return [*self.sites, *([] if self.coupling is None else [self.coupling])]

    def __str__(self) -> str:
        words = "the first site", "the second site", "the coupling"
        roles = dict(zip(self.used, words, strict=False))
        return ", ".join(
            f"{repr(name[:30]) if name else f'column {k + 1}'} is {roles.get(k, 'left out')}"
            for k, name in enumerate(self.names)
        )


def _words(name: str) -> str:
    """Split a column's name into lower-case words and numbers, so that "Site_1" is "site 1"."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)).lower()


def named_sites(names: list[str]) -> tuple[int, int] | None:
    """Return the columns of a bond's first and second site, if the names tell them."""
    # Try the exact spelling first, so that in a header of J, i and j the capital is the coupling.
    for spelt in (names, list(map(_words, names))):
        for ends, (a, b) in itertools.product(_ENDS, itertools.permutations(range(len(names)), 2)):
            first, second = ends.split()
            stem = re.fullmatch(rf"(.* |){first}( .*|)", spelt[a])
            if not stem or spelt[b] != second.join(stem.groups()):
                continue
            rest = _words("".join(stem.groups()))
            if (rest or first.isalpha()) and not _COUPLING.search(rest):
                return a, b
    return None


def _is_known(name: str) -> bool:
    """Return whether the name is a usual one for a coupling or for a label."""
    return bool(_COUPLING.search(_words(name)) or _LABEL.search(_words(name)))


def _counts_rows(bonds: list[Row], column: int, start: int) -> bool:
    """Return whether the column just numbers the rows, counting up from `start`."""
    return all(row.cells[column : column + 1] == [str(n)] for n, row in enumerate(bonds, start))


def _names_in(line: Row, bonds: list[Row]) -> list[str] | None:
    """Return a name for each column if this line is a header, and None otherwise.

    A header names the two sites, and its names fit the cells in the rows of bonds.
    """
    names, width = line.cells, len(bonds[0].cells)
    if len(names) > 20 or not (sites := named_sites(names)):
        return None
    known = all(k in sites or _is_known(name) for k, name in enumerate(names))
    if line.is_comment:
        return names if known and len(names) >= width else None
    # R and pandas write no name above their row numbers.
    start = 0 if line.text[0].isspace() and not bonds[0].text[0].isspace() else 1
    if len(names) == width - 1 and _counts_rows(bonds, 0, start):
        cells = (row.cells[k + 1] for row in bonds for k in sites if k + 1 < len(row.cells))
        if all(cell.isdecimal() for cell in cells):
            return ["", *names]
    spare = names[width:]
    if len(names) < width or all(_LABEL.search(_words(name)) for name in spare):
        return names + [""] * (width - len(names))
    # There are more names than columns, so this is a title that mentions sites, or a header over
    # an empty column. A header has only known names, or just one name too many.
    return names if known or (len(spare) == 1 and max(sites) < width) else None


def _names(above: list[Row], bonds: list[Row]) -> list[str]:
    """Return the columns' names from the header, or empty names if the file has no header.

    The header may stand between a title and a row of units, so every line above the bonds is tried,
    the nearest first and comments last. If none names the sites, the last line that has as many
    cells as the bonds and is not a comment is taken.
    """
    width = len(bonds[0].cells)
    for line in sorted(above, key=lambda line: (line.is_comment, -line.number)):
        if names := _names_in(line, bonds):
            return names
    fitting = [line.cells for line in above if not line.is_comment and len(line.cells) == width]
    return fitting[-1] if fitting else [""] * width


def columns_of(above: list[Row], bonds: list[Row]) -> Columns:
    """Return the columns' roles, from their names where these are known and else by position."""
    names = _names(above, bonds)
    words, sites = list(map(_words, names)), named_sites(names[:20])
    free = [k for k in range(len(names)) if k not in (sites or ())]
    couplings = [k for k in free if _COUPLING.search(words[k])]

    def is_label(k: int) -> bool:
        """Return whether column k holds labels or row numbers, and so can be left out."""
        if _LABEL.search(words[k]) or (k == 0 and not names[0] and any(names)):
            return True
        if sites and k < min(sites):
            return _counts_rows(bonds, k, 0) or _counts_rows(bonds, k, 1)
        # Text after the sites may be a mistyped coupling, unless a header tells.
        cells = (cell for row in bonds for cell in row.cells[k : k + 1])
        return (k == 0 or bool(couplings)) and all(number(cell) is None for cell in cells)

    unknown = [k for k in free if k not in couplings and not is_label(k)]
    if not sites:
        if len(unknown) < 2:
            unknown, couplings = free, []
        sites, unknown = (unknown[0], unknown[1]), unknown[2:]
    if not couplings and unknown and unknown[0] > max(sites):
        couplings, unknown = unknown[:1], unknown[1:]
    return Columns(names, sites, next(iter(couplings), None), couplings[1:] + unknown)
