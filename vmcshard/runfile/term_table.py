"""The keys of a term in a run file, and the parsing of weights that name a coupling."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, StrictStr, model_validator

from vmcshard.quantities import Index, Rule, as_number, by, checked, whole
from vmcshard.runfile.tables import Listed, Real, Table

NAME = r"[^\W\d]\w*"
"""The regular expression for the name of a coupling."""
_Shell = Annotated[int, whole(1, 20)]


def _weight(name: str, value: Any) -> list[float] | str:
    """Return a numerical weight as [real, imaginary], and a weight given as text unchanged.

    Text is parsed later, because its meaning depends on the names of the couplings.
    """
    if isinstance(value, str):
        return value
    pair = value if isinstance(value, list) and len(value) == 2 else [value, 0]
    return [checked(name, Real, part) for part in pair]


def _place(name: str, value: Any) -> int | str:
    """Return a term's `on` as the number of a neighbour shell if it is one, or else as a name."""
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


class Term(Table):
    """One entry of `terms`: an operator with a weight, on explicit `sites` or repeated by `on`."""

    op: StrictStr
    sites: Annotated[list[Index], Listed] | None = None
    on: Annotated[int | str, by(_place)] | None = None
    decay: Annotated[float, Rule("a number from 0 to 100", as_number, ge=0, le=100)] | None = None
    weight: Annotated[list[float] | str, by(_weight)] = Field([1.0, 0.0])

    @property
    def products(self) -> list[str]:
        """The strings of letters that `op` sums: XX, YY and ZZ for "dot", or else `op` itself."""
        return ["XX", "YY", "ZZ"] if self.op == "DOT" else [self.op]

    def value(self, couplings: Mapping[str, float]) -> complex:
        """Return the term's weight as a number, for these values of the couplings."""
        if isinstance(self.weight, list):
            return complex(*self.weight)
        factor, name = parsed(self.weight, couplings)
        return factor * couplings[name] if name else factor

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Put `op` in upper case, and check that it fits the term's `sites` or `on`."""
        self.op = self.op.upper()
        if self.sites is not None:
            self._refuse("sites", "on")
        elif self.on is None:
            raise ValueError('a term needs sites, such as [0, 1], or on, such as "sites" or 1.')
        if self.on != "pairs" and self.decay is not None:
            raise ValueError('decay goes only with on = "pairs". Remove it.')
        size = len(self.sites) if self.sites is not None else 2
        if self.on == "sites" and self.op != "DOT":
            size = len(self.op) or 1  # a product on one site
        if not set(self.products[0]) <= set("IXYZN+-") or len(self.products[0]) != size:
            raise ValueError(
                f"op must hold one of I, X, Y, Z, N, + and - for each of the {size} sites, or be "
                f'"dot" on two; not {self.op!r}.'
            )
        return self
