"""Bond files: rows of ``i, j`` or ``i, j, coupling``, however they were saved."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from vmcshard.errors import InputError
from vmcshard.runfile.schema import MOST_SITES
from vmcshard.runfile.text import read_text

Bond = tuple[int, int, float]
MOST_BONDS = 500_000

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ed][+-]?\d+)?", re.IGNORECASE | re.ASCII)
_CELL = re.compile(r'"[^"]*"|[^,\s"]+|,')
_TWO_SITES = re.compile(rf"""["']?{_NUMBER.pattern}["'\s,;]+{_NUMBER.pattern}\b""", _NUMBER.flags)
_COUPLING_NAMES = ("coupling", "weight", "strength", "value", "jij", "j_ij")


def _cells(line: str) -> list[str]:
    """Where semicolons, tabs, spaces or quotes set a cell apart, its comma is a decimal comma."""
    if ";" in line:
        cells = line.split(";")
    elif len(words := line.split()) > 1 and "," not in "".join(words[:2]) and words[1:2] != [","]:
        cells = line.strip().split("\t") if "\t\t" in line.strip() and " " not in line else words
    else:
        cells = [""]
        for token in _CELL.findall(line):
            if token == ",":
                cells.append("")
            elif cells[-1]:
                cells.append(token)
            else:
                cells[-1] = token
    cells = [cell.strip().strip("\"'").strip().replace("−", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _number(cell: str) -> float | None:
    cell = cell.replace(",", ".")
    return float(cell.lower().replace("d", "e")) if _NUMBER.fullmatch(cell) else None


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    for number, line in enumerate(text.replace("\xa0", " ").split("\n"), 1):
        if cells := _cells(re.split(r"#|//|^\s*[%!]|\x1a", line[:1000], maxsplit=1)[0]):
            yield number, line.strip()[:60], cells


def _is_heading(cells: list[str]) -> bool:
    """Words, where a row of data with one mistyped cell would still be mostly numbers."""
    numbers = [_number(cell) is not None for cell in cells if cell]
    first_two = cells[:2]
    looks_like_data = len(cells) <= 3 and all(re.match(r"[+-]?\.?\d|\w?$", c) for c in first_two)
    return not all(numbers) and not (looks_like_data and any(numbers[:2]))


def read_bonds(path: Path) -> list[Bond]:
    bonds: dict[tuple[int, int], tuple[int, Bond]] = {}
    columns = 0
    for row, text, cells in _rows(read_text(path, "bond file")):

        def refuse(problem: str, row: int = row, text: str = text) -> InputError:
            return InputError(f"{path}, row {row} ({text!r}): {problem}")

        if not bonds and _is_heading(cells) and not _TWO_SITES.match(text):
            if len(cells) == 3 and any(c.lower() in _COUPLING_NAMES for c in cells[:2]):
                raise refuse("the columns must be in the order i, j, coupling. Reorder them.")
            continue
        values = [_number(cell) for cell in cells]
        numbers = [value for value in values if value is not None and math.isfinite(value)]
        if len(numbers) != len(cells) or len(cells) not in (2, 3):
            raise refuse(
                "a row must be two sites, or two sites and a finite coupling. Start other lines "
                "with #, and use semicolons between cells that have a decimal comma."
            )
        if len(cells) != (columns := columns or len(cells)):
            raise refuse(
                f"it has {len(cells)} columns, and the rows before it {columns}. "
                "Give a coupling in every row or in none."
            )
        if any(site % 1 or not 0 <= site < MOST_SITES for site in numbers[:2]):
            raise refuse(f"sites must be whole numbers from 0 to {MOST_SITES - 1:,}.")
        i, j = int(numbers[0]), int(numbers[1])
        if i == j:
            raise refuse(f"site {i} is bonded to itself. Remove the row.")
        if earlier := bonds.get(pair := (min(i, j), max(i, j))):
            raise refuse(
                f"this bond is given twice, first in row {earlier[0]}. "
                "List each bond once, with its whole coupling."
            )
        if len(bonds) == MOST_BONDS:
            raise refuse(f"the limit is {MOST_BONDS:,} bonds.")
        bonds[pair] = row, (i, j, numbers[2] if columns == 3 else 1.0)
    if not bonds:
        raise InputError(f"{path} holds no bonds. Write one a row, as i, j or i, j, coupling.")
    lowest = min(bonds)
    if lowest[0] > 0:
        raise InputError(
            f"{path}, row {bonds[lowest][0]}: the lowest site is {lowest[0]}, so the sites seem "
            f"numbered from {lowest[0]}. Number them from 0."
        )
    return [bond for _, bond in bonds.values()]
