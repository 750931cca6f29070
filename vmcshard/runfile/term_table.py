"""The keys of a term in a run file, and the parsing of weights that name a coupling."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StrictStr, model_validator

from vmcshard.errors import InputError
from vmcshard.quantities import Index, Rule, as_list, as_number, by, checked, whole
from vmcshard.runfile.tables import Listed, Real, Table, Whole

NAME = r"[^\W\d]\w*"
"""The regular expression for the name of a coupling."""
LOOPS = "triangles", "plaquettes"
Place = int | str | tuple[tuple[int, tuple[int, ...]], ...]
"""A term's `on`: a neighbour shell, a name, or the site and offset of each member of a cluster."""
_Shell = Annotated[int, whole(1, 20)]
_SIZES = {"DOT": 2, "BIQUADRATIC": 2, "CHIRALITY": 3, "RING": None}
"""The operators that have a name, and their numbers of sites. A ring may have any."""


def _weight(name: str, value: Any) -> list[float] | str:
    """Return a numerical weight as [real, imaginary], and a weight given as text unchanged.

    Text is parsed later, because its meaning depends on the names of the couplings.
    """
    if isinstance(value, str):
        return value
    pair = value if isinstance(value, list) and len(value) == 2 else [value, 0]
    return [checked(name, Real, part) for part in pair]


Weight = Annotated[list[float] | str, by(_weight)]


def _matrix(name: str, value: Any) -> list[list[list[float] | str]]:
    """Return an exchange matrix, with each entry as `_weight` does."""
    rows = value if isinstance(value, list) else []
    if [isinstance(row, list) and len(row) for row in rows] != [3, 3, 3]:
        raise InputError(
            f"{name} must be three rows of three weights, for x, y and z, such as "
            '[[1, 0, 0], [0, 1, "g"], [0, "g", 1]].'
        )
    return [[_weight(f"{name} has an entry that", entry) for entry in row] for row in rows]


def _member(name: str, value: Any) -> dict[str, Any]:
    """Check one site of a cluster. Its site is 0 by default, and so is its offset."""
    if not (isinstance(value, dict) and value.keys() <= {"site", "offset"}):
        raise InputError(
            f"{name} must list tables such as {{site = 0, offset = [1, 0]}}, not {value!r}. For a "
            "term on certain sites, use sites."
        )
    offset = [checked(f"{name}.offset", Whole, n) for n in as_list(value.get("offset", []))]
    return {"site": checked(f"{name}.site", Index, value.get("site", 0)), "offset": offset}


def _place(name: str, value: Any) -> int | str | list[dict[str, Any]]:
    """Return a term's `on` as a cluster, as the number of a neighbour shell, or else as a name."""
    if isinstance(value, list) and value:
        return [_member(name, item) for item in value]
    if isinstance(value, str) and not (value.isdecimal() and len(value) < 9):
        return value
    return checked(name, _Shell, int(value) if isinstance(value, str) else value)


def _number(text: str) -> complex | None:
    """Parse a complex number, with i or j as the imaginary unit. Return None if it is invalid."""
    try:
        value = complex(text.replace("i", "j"))
    except ValueError:
        return None
    return value if abs(value.real) < 1e100 and abs(value.imag) < 1e100 else None


def parsed(text: str, couplings: Mapping[str, float]) -> tuple[complex, str | None]:
    """Split a weight such as "-0.5*h" into its factor and the name of its coupling.

    The name is None if the text is a plain number. Any other text raises a ValueError.
    """
    plain = "".join(text.split()).replace("−", "-")
    match = re.fullmatch(rf"(?:([+-]?)|(.+)\*)({NAME})", plain)
    factor = match and _number(match[2] or f"{match[1]}1")
    if match and match[3] in couplings and factor is not None:
        return factor, match[3]
    for name in couplings:
        if re.fullmatch(rf"[-+\d.eE]*[\d.]{re.escape(name)}", plain):
            raise ValueError(
                f"{text!r} is ambiguous, since {name} is a coupling. Write "
                f'"{plain.removesuffix(name)}*{name}", or [0, 2] for an imaginary 2.'
            )
    if (value := _number(plain)) is not None:
        return value, None
    known = f"The couplings are {', '.join(couplings)}." if couplings else "None is declared."
    raise ValueError(
        f'must be a number, such as 0.3 or "0.3j", or one of hamiltonian.couplings, as in "h" or '
        f'"-0.5*h"; not {text!r}. {known}'
    )


def value_of(weight: list[float] | str, couplings: Mapping[str, float]) -> complex:
    """Return a weight as a number, for these values of the couplings."""
    if isinstance(weight, list):
        return complex(*weight)
    factor, name = parsed(weight, couplings)
    return factor * couplings[name] if name else factor


class Term(Table):
    """One entry of `terms`: an operator with a weight, on explicit `sites` or repeated by `on`."""

    op: StrictStr | None = None
    matrix: Annotated[list[list[Any]], by(_matrix)] | None = None
    sites: Annotated[list[Index], Listed] | None = None
    on: Annotated[int | str | list[dict[str, Any]], by(_place)] | None = None
    decay: Annotated[float, Rule("a number from 0 to 100", as_number, ge=0, le=100)] | None = None
    weight: Weight = Field([1.0, 0.0])

    @property
    def place(self) -> Place | None:
        """The value of `on`, in a form that can be a key."""
        if isinstance(self.on, list):
            return tuple((member["site"], tuple(member["offset"])) for member in self.on)
        return self.on

    @property
    def size(self) -> int | None:
        """The number of sites that the operator acts on, or None if it can act on any."""
        return 2 if self.op is None else _SIZES.get(self.op, len(self.op))

    @property
    def label(self) -> str:
        """The operator as a message names it."""
        if self.op is None:
            return "matrix"
        return f'op = "{self.op.lower() if self.op in _SIZES else self.op}"'

    @property
    def texts(self) -> list[str]:
        """The weight and the entries of the matrix, as far as they are given as text."""
        entries = (entry for row in self.matrix or () for entry in row)
        return [weight for weight in (self.weight, *entries) if isinstance(weight, str)]

    def misfit(self, size: int) -> str | None:
        """Return why the operator cannot act on so many sites, or None if it can."""
        if self.size is None:
            return None if size > 1 else f"{self.label} needs two sites or more."
        if self.size == size:
            return None
        if self.op is None or self.op in _SIZES:
            return f"{self.label} acts on {self.size} sites, not on {size}. Change sites or on."
        return (
            f"op must hold one of I, X, Y, Z, N, + and - for each of the {size} sites, not "
            f"{self.op!r}."
        )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Put `op` in upper case, and check that it fits the term's `sites` or `on`."""
        if self.op is not None:
            self._refuse("op", "matrix")
            self.op = self.op.upper()
            if not (self.op in _SIZES or (self.op and set(self.op) <= set("IXYZN+-"))):
                raise ValueError(
                    "op must hold one of I, X, Y, Z, N, + and - for each site, or be "
                    f'"dot", "chirality", "ring" or "biquadratic"; not {self.op!r}.'
                )
        elif self.matrix is None:
            raise ValueError('a term needs op, such as "ZZ" or "dot", or a matrix.')
        if self.sites is not None:
            self._refuse("sites", "on")
        elif self.on is None:
            raise ValueError('a term needs sites, such as [0, 1], or on, such as "sites" or 1.')
        if self.on != "pairs" and self.decay is not None:
            raise ValueError('decay goes only with on = "pairs". Remove it.')
        members = self.on if isinstance(self.on, list) else self.sites
        # Only the lattice can tell the size of a loop.
        is_known = self.on not in ("sites", *LOOPS)
        if is_known and (why := self.misfit(2 if members is None else len(members))):
            raise ValueError(why)
        repeats = self.on == "sites" or len(set(self.sites or ())) < len(self.sites or ())
        if repeats and self.op in ("BIQUADRATIC", "CHIRALITY", "RING"):
            raise ValueError(f"{self.label} needs sites that differ. Change sites or on.")
        return self
