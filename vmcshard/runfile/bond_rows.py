"""Splits the lines of a bond file into cells, and recognises the row where the bonds begin."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([ed][+-]?\d+)?", re.IGNORECASE | re.ASCII)
_TOKEN = re.compile(r'"[^"]*"|[^,\s"]+|,')
_TWO_SITES = re.compile(rf"""\W*{_NUMBER.pattern}["'\s,;]+{_NUMBER.pattern}\b""", _NUMBER.flags)
_COMMENT = re.compile(r"#|//|^\s*[%!]|\x1a")


class Row(NamedTuple):
    """A line of a bond file that is not empty, split into cells."""

    number: int
    """The line's number in the file, counted from 1."""
    text: str
    cells: list[str]
    is_comment: bool
    """Whether the whole line is a comment. Its cells are then those of the comment's text."""

    @property
    def numeric(self) -> list[bool]:
        """A flag for each cell that says whether it is a number."""
        return [number(cell) is not None for cell in self.cells]


def number(cell: str) -> float | None:
    """Return the cell's number, or None. Decimal commas and Fortran's D exponent are accepted."""
    cell = cell.replace(",", ".")
    return float(cell.lower().replace("d", "e")) if _NUMBER.fullmatch(cell) else None


def _between_commas(line: str) -> list[str]:
    """Split a line at its commas, and at spaces between two numbers. Words stay in one cell."""
    cells = [""]
    for token in _TOKEN.findall(line):
        if token == ",":
            cells.append("")
        elif all(number(cell.strip("\"'")) is not None for cell in (cells[-1], token)):
            cells.append(token)
        else:
            cells[-1] = f"{cells[-1]} {token}".strip()
    return cells


def _cells(line: str) -> list[str]:
    """Split a line into cells, at whichever of semicolons, tabs, spaces or commas it uses.

    Where semicolons, tabs, spaces or quotes set a cell apart, a comma in it is a decimal comma.
    """
    line = line.rstrip(", ")
    words = re.findall(r'"[^"]*"(?!\S)|\S+', line)
    if ";" in line:
        cells = line.split(";")
    elif "\t" in line.strip() and (re.search("[a-z] ", line) or not re.search(" |,\t", line)):
        cells = line.strip().split("\t")
    elif len(words) > 1 and "," not in "".join(words[:2]) and not re.search(r",\D|\D,", line):
        cells = words
    else:
        cells = _between_commas(line)
    cells = [cell.strip().strip("\"'").strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def rows_of(text: str) -> Iterator[Row]:
    """Yield the lines that are not empty as rows, without their trailing comments.

    A line that is all comment keeps its words, since it may be the header.
    """
    for count, line in enumerate(text.replace("\xa0", " ").replace("−", "-").split("\n"), 1):
        content, *comment = _COMMENT.split(line[:1000], maxsplit=1)
        if cells := _cells(content):
            yield Row(count, line, cells, False)
        elif comment and (cells := _cells(comment[0])):
            yield Row(count, line, cells, True)


def looks_like_bond(row: Row, last: Row) -> bool:
    """Return whether the row seems meant as a bond, as opposed to a title or a header.

    A title is mostly words. A bond may have a label where the file's `last` row has one. It may
    also have a mistyped site, so that the row is refused later and not skipped as a title.
    """
    cells, numeric = row.cells, row.numeric
    if all(is_number or not cell for cell, is_number in zip(cells, numeric, strict=True)):
        return True
    if _TWO_SITES.match(row.text) or (sum(numeric) >= 2 and numeric == last.numeric):
        return True
    if numeric == [False, *last.numeric] and all(last.numeric) and len(set(cells[1:3])) == 2:
        return True
    mistyped = all(re.match(r"[+-]?\.?\d|\w?$|[^ ]*\d$", cell) for cell in cells[:2])
    return len(cells) <= 3 and mistyped and any(numeric[:2])
