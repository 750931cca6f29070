"""The tables and keys of a run file. Checking them needs no JAX, so mistakes show at once."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    StrictStr,
    create_model,
    model_validator,
)

from vmcshard import quantities
from vmcshard.config import run, stage
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.registry import SIGN_RULES
from vmcshard.config.sampler import SAMPLERS
from vmcshard.config.settings import checks_of

MOST_SITES = 20_000
DIMENSIONS = {
    "chain": 1,
    "square": 2,
    "cubic": 3,
    "triangular": 2,
    "honeycomb": 2,
    "kagome": 2,
    "pyrochlore": 3,
}
_SITES_PER_CELL = {"honeycomb": 2, "kagome": 3, "pyrochlore": 4}
IT = "it"
"""Stands for the key in a validator's message."""


def _by(check: Callable[..., Any], *arguments: Any, **named: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: check(IT, value, *arguments, **named))


def _real(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e100:
        raise ValueError(f"{IT} must be a finite number, not {value!r}.")
    return float(value)


def _half_integer(value: Any) -> float:
    if isinstance(value, str) and value.endswith("/2") and value[:-2].lstrip("-").isdecimal():
        value = int(value[:-2][:9]) / 2
    if 2 * _real(value) % 1:
        raise ValueError(f"{IT} must be a multiple of 0.5, not {value!r}.")
    return float(value)


def _weight(value: Any) -> list[float]:
    """A number, [real, imaginary], or text such as "0.5j"; as [real, imaginary]."""
    if isinstance(value, str):
        try:
            parsed = complex(value.replace(" ", "").replace("i", "j"))
        except ValueError:
            raise ValueError(
                f'{IT} must be a number, such as 0.3 or "0.3j", not {value!r}.'
            ) from None
        value = [parsed.real, parsed.imag]
    pair = value if isinstance(value, list) and len(value) == 2 else [value, 0]
    return [_real(part) for part in pair]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _declared(kind: type, key: str) -> BeforeValidator:
    """The setting's own check. Text and tables stay as written, since settings.json holds them."""

    def validate(value: object) -> object:
        checked = checks_of(kind)[key](IT, value)
        return checked if isinstance(checked, int | float) else value

    return BeforeValidator(validate)


Count = Annotated[int, _by(quantities.count)]
Index = Annotated[int, _by(quantities.count, least=0)]
Real = Annotated[float, BeforeValidator(_real)]
HalfInteger = Annotated[float, BeforeValidator(_half_integer)]
Listed = BeforeValidator(_listed)


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def given(self, *apart_from: str) -> dict[str, Any]:
        """The keys that the file sets."""
        return {k: v for k, v in self if v is not None and k not in apart_from}

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not go with {reason}. Remove one of them.")


def _table_of(*kinds: type, without: tuple[str, ...] = ()) -> Any:
    """A table with a key for each setting that these classes declare."""
    keys: dict[str, Any] = {
        key: (Annotated[Any, _declared(kind, key)], None)
        for kind in kinds
        for key in checks_of(kind)
        if key not in without
    }
    return create_model(kinds[0].__name__, __base__=Table, **keys)


class Lattice(Table):
    kind: Annotated[str, _by(quantities.choice, [*DIMENSIONS, "edges"])]
    extent: Annotated[list[Count], Listed] | None = None
    periodic: Annotated[list[StrictBool], Listed] | None = None
    file: StrictStr | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "edges":
            self._refuse('kind = "edges"', "extent", "periodic")
            if self.file is None:
                raise ValueError('kind = "edges" needs file, the path of the list of bonds.')
            return self
        self._refuse(f'kind = "{self.kind}"', "file")
        directions = DIMENSIONS[self.kind]
        if self.extent is None or len(self.extent) != directions:
            raise ValueError(
                f"a {self.kind} lattice needs extent, with the unit cells in each of its "
                f"{directions} directions, such as {[4] * directions}."
            )
        if self.periodic is None or len(self.periodic) == 1:
            self.periodic = (self.periodic or [True]) * directions
        if len(self.periodic) != directions:
            raise ValueError(
                f"periodic must be one flag, or one for each of {directions} directions."
            )
        sites = math.prod(self.extent) * _SITES_PER_CELL.get(self.kind, 1)
        if sites > MOST_SITES:
            raise ValueError(f"{sites:,} sites exceed the limit of {MOST_SITES:,}. Lower extent.")
        return self


class Term(Table):
    op: StrictStr
    sites: Annotated[list[Index], Listed]
    weight: Annotated[list[float], BeforeValidator(_weight)] = [1.0, 0.0]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.op = self.op.upper()
        if not set(self.op) <= set("IXYZ+-") or len(self.op) != len(self.sites):
            raise ValueError(
                f"op must hold one of I, X, Y, Z, + and - for each of the {len(self.sites)} "
                f"sites, not {self.op!r}."
            )
        return self


class Hamiltonian(Table):
    kind: Annotated[str, _by(quantities.choice, ["ising", "heisenberg", "terms"])] | None = None
    factory: StrictStr | None = None
    j: Annotated[list[Real], Listed, Field(min_length=1, max_length=20)] | None = None
    h: Real | None = None
    delta: Real | None = None
    terms: Annotated[list[Term], Field(min_length=1)] | None = None
    spin: Annotated[HalfInteger, Field(gt=0, lt=32)] | None = None
    total_sz: HalfInteger | None = None
    units: Annotated[str, _by(quantities.choice, ["pauli", "spin"])] = "pauli"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.kind is None) == (self.factory is None):
            raise ValueError("give either kind (ising, heisenberg or terms) or factory.")
        own = {"ising": ("j", "h"), "heisenberg": ("j", "delta"), "terms": ("terms",), None: ()}
        foreign = [name for name in ("j", "h", "delta", "terms") if name not in own[self.kind]]
        self._refuse(f'kind = "{self.kind}"' if self.kind else "factory", *foreign)
        if self.kind == "terms" and self.terms is None:
            raise ValueError('kind = "terms" needs terms, such as [{op = "ZZ", sites = [0, 1]}].')
        return self


class Model(Table):
    """Further keys are those of the `kind`, which only its module knows."""

    model_config = ConfigDict(extra="allow")

    kind: StrictStr | None = None
    factory: StrictStr | None = None
    sign: Annotated[str, _by(quantities.choice, SIGN_RULES)] = "auto"
    symmetry: Any = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.factory is not None:
            self._refuse("factory", *self.given("factory", "sign", "symmetry"))
        return self


_Sampler: Any = _table_of(*SAMPLERS.values())
_Optimizer: Any = _table_of(*OPTIMIZERS.values())
_Stage: Any = _table_of(stage.Stage, without=("sampler", "optimizer"))
_Measure: Any = _table_of(run.Measuring, without=("observables",))
_Checkpoint: Any = _table_of(run.Checkpointing)
_Compute: Any = _table_of(Compute)


class Sampler(_Sampler):
    kind: StrictStr | None = None


class Optimizer(_Optimizer):
    kind: StrictStr | None = None


class Stage(_Stage):
    sampler: Sampler | None = None
    optimizer: Optimizer | None = None


class Observable(Table):
    name: StrictStr
    terms: Annotated[list[Term], Field(min_length=1)] | None = None
    factory: StrictStr | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"name": value}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.terms is not None:
            self._refuse("terms", "factory")
        elif self.factory is None:
            self.name = run.observable_name(self.name)
        return self


class Measure(_Measure):
    observables: Annotated[list[Observable], Listed] | None = None


class RunFile(Table):
    seed: Annotated[int, _declared(Config, "seed")] = Config.seed
    steps: Annotated[int, _declared(run.Limits, "steps")] | None = None
    max_time: Annotated[float, _declared(run.Limits, "max_time")] | None = None
    init_from: StrictStr | None = None
    lattice: Lattice
    hamiltonian: Hamiltonian
    model: Model = Model()
    sampler: Sampler = Sampler()
    optimizer: Optimizer = Optimizer()
    measure: Measure = Measure()
    checkpoint: _Checkpoint = _Checkpoint()
    compute: _Compute = _Compute()
    stage: Annotated[list[Stage], Listed] | None = None

    @property
    def factories(self) -> list[str]:
        """The user's code that the file names, each as `file.py:function`."""
        tables = [self.hamiltonian, self.model, *(self.measure.observables or ())]
        return [name for table in tables if (name := getattr(table, "factory", None))]
