"""Reads bond files, whose rows hold two sites and perhaps a coupling, in any common layout."""

import math
from pathlib import Path
from typing import NamedTuple

from vmcshard.errors import InputError
from vmcshard.runfile.bond_columns import Columns, columns_of, named_sites
from vmcshard.runfile.bond_rows import Row, looks_like_bond, number, rows_of
from vmcshard.runfile.lattice_table import MOST_SITES
from vmcshard.runfile.text import read_text

Bond = tuple[int, int, float]
"""A bond's first site, its second site and its coupling."""
MOST_BONDS = 500_000
_FORM = (
    "a row must be two sites, or two sites and a finite coupling. Name any other column in a "
    "header, start other lines with #, and use semicolons between cells that have a decimal comma."
)


class BondFile(NamedTuple):
    """The bonds of a file, in the order of its rows."""

    bonds: list[Bond]
    columns: str
    """A description, for the user, of how each column was interpreted."""


def _refusal(path: Path, row: Row, problem: str) -> InputError:
    """Return an error that quotes the row and states its problem."""
    return InputError(f"{path}, row {row.number} ({row.text.strip()[:60]!r}): {problem}")


def _split(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Split the rows into those above the first bond, and the bonds without any comment lines."""
    plain, has_header = [row for row in rows if not row.is_comment], False
    for index, row in enumerate(plain):
        # pandas numbers the columns that have no names.
        numbered = len(row.cells) > 2 and row.cells == ["", *map(str, range(len(row.cells) - 1))]
        if numbered and not has_header and plain[-1].cells[0]:
            continue
        if looks_like_bond(row, plain[-1]) or (has_header and row.numeric.count(True) >= 2):
            return rows[: rows.index(row)], plain[index:]
        has_header |= len(row.cells) == len(plain[-1].cells) and bool(named_sites(row.cells[:20]))
    return rows, []


def _bond(path: Path, row: Row, columns: Columns, width: int) -> Bond:
    """Return the bond in a row, or refuse the row. The coupling is 1 if the file gives none.

    `width` is the number of cells in the first bond's row, for the error message.
    """
    cells = [row.cells[k] for k in columns.used if k < len(row.cells)]
    values = [value for value in map(number, cells) if value is not None and math.isfinite(value)]
    if len(values) < max(len(cells), 2) or len(row.cells) > max(len(columns.names), 3):
        raise _refusal(path, row, _FORM)
    if len(cells) < len(columns.used) or len(row.cells) > len(columns.names):
        raise _refusal(
            path,
            row,
            f"it has {len(row.cells)} columns, and the rows before it {width}. "
            "Give a coupling in every row or in none.",
        )
    if any(site % 1 or not 0 <= site < MOST_SITES for site in values[:2]):
        raise _refusal(path, row, f"sites must be whole numbers from 0 to {MOST_SITES - 1:,}.")
    i, j, coupling = (*values, 1.0)[:3]
    if i == j:
        raise _refusal(path, row, f"site {i:.0f} is bonded to itself. Remove the row.")
    return int(i), int(j), coupling


def _columns(path: Path, above: list[Row], rows: list[Row]) -> Columns:
    """Return the roles of the file's columns, refusing a column that is ambiguous or empty."""
    if len(rows[0].cells) < 2:
        raise _refusal(path, rows[0], _FORM)
    columns = columns_of(above, rows)
    if columns.unclear:
        name = columns.names[columns.unclear[0]]
        problem = (
            f"a bond has one coupling, and it is not clear what the column {name[:30]!r} holds. "
            "Remove it, or name it coupling or label."
        )
        raise _refusal(path, rows[0], problem if name else _FORM)
    if max(columns.used) >= max(len(row.cells) for row in rows):
        name = columns.names[max(columns.used) if columns.coupling is None else columns.coupling]
        problem = f"the column {name[:30]!r} is empty. Fill it in, or take it out of the header."
        raise _refusal(path, rows[0], problem)
    return columns


def read_bonds(path: Path) -> BondFile:
    """Read a bond file, refusing repeated bonds and sites that are not numbered from 0."""
    above, rows = _split(list(rows_of(read_text(path, "bond file"))))
    if not rows:
        raise InputError(f"{path} holds no bonds. Write one a row, as i, j or i, j, coupling.")
    if len(rows) > MOST_BONDS:
        raise _refusal(path, rows[MOST_BONDS], f"the limit is {MOST_BONDS:,} bonds.")
    columns = _columns(path, above, rows)
    bonds: dict[tuple[int, int], tuple[int, Bond]] = {}
    for row in rows:
        i, j, _ = bond = _bond(path, row, columns, len(rows[0].cells))
        if earlier := bonds.get(pair := (min(i, j), max(i, j))):
            raise _refusal(
                path,
                row,
                f"this bond is given twice, first in row {earlier[0]}. "
                "List each bond once, with its whole coupling.",
            )
        bonds[pair] = row.number, bond
    lowest = min(bonds)
    if lowest[0] > 0:
        raise InputError(
            f"{path}, row {bonds[lowest][0]}: the lowest site is {lowest[0]}, so the sites seem "
            f"numbered from {lowest[0]}. Number them from 0."
        )
    return BondFile([bond for _, bond in bonds.values()], str(columns))
