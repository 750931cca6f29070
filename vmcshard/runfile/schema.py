"""The tables and keys of a run file. Checking them needs no JAX, so mistakes show at once."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictStr, create_model, model_validator

from vmcshard import quantities
from vmcshard.config import run, stage
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.registry import SIGN_RULES
from vmcshard.config.sampler import SAMPLERS
from vmcshard.config.settings import checks_of
from vmcshard.runfile.lattice_table import Lattice
from vmcshard.runfile.tables import IT, HalfInteger, Index, Listed, Real, Table, by
from vmcshard.runfile.term_table import NAME, Term, parsed

Terms = Annotated[list[Term], Field(min_length=1)]


def _declared(kind: type, key: str) -> BeforeValidator:
    """The setting's own check. Text and tables stay as written, since settings.json holds them."""

    def validate(value: object) -> object:
        checked = checks_of(kind)[key](IT, value)
        return checked if isinstance(checked, int | float) else value

    return BeforeValidator(validate)


def _table_of(*kinds: type, without: tuple[str, ...] = ()) -> Any:
    """A table with a key for each setting that these classes declare."""
    keys: dict[str, Any] = {
        key: (Annotated[Any, _declared(kind, key)], None)
        for kind in kinds
        for key in checks_of(kind)
        if key not in without
    }
    return create_model(kinds[0].__name__, __base__=Table, **keys)


class Hamiltonian(Table):
    kind: Annotated[str, by(quantities.choice, ["ising", "heisenberg", "terms"])] | None = None
    factory: StrictStr | None = None
    j: Annotated[list[Real], Listed, Field(min_length=1, max_length=20)] | None = None
    h: Real | None = None
    delta: Real | None = None
    terms: Terms | None = None
    couplings: dict[str, Real] | None = None
    constraint: StrictStr | None = None
    spin: Annotated[HalfInteger, Field(gt=0, lt=32)] | None = None
    total_sz: HalfInteger | None = None
    units: Annotated[str, by(quantities.choice, ["pauli", "spin"])] = "pauli"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.factory is not None:
            self._refuse("factory", "kind", "terms", "j", "h", "delta")
        elif self.kind is None and self.terms is None:
            raise ValueError("give kind (ising or heisenberg), terms, or factory.")
        own = {"ising": ("j", "h"), "heisenberg": ("j", "delta")}.get(str(self.kind), ())
        foreign = [name for name in ("j", "h", "delta") if name not in own]
        self._refuse(f'kind = "{self.kind}"' if self.kind else "terms and no kind", *foreign)
        for name in self.couplings or ():
            if not re.fullmatch(NAME, name) or name in ("graph", "hilbert"):
                raise ValueError(
                    f"{name!r} cannot name a coupling. Use letters, digits and _, a letter first, "
                    "and neither graph nor hilbert."
                )
        if self.kind == "terms" and self.terms is None:
            raise ValueError('kind = "terms" needs terms, such as [{op = "ZZ", sites = [0, 1]}].')
        return self


class Model(Table):
    """Further keys are those of the `kind`, which only its module knows."""

    model_config = ConfigDict(extra="allow")

    kind: StrictStr | None = None
    factory: StrictStr | None = None
    sign: Annotated[str, by(quantities.choice, SIGN_RULES)] = "auto"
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
    terms: Terms | None = None
    factory: StrictStr | None = None
    sites: Annotated[list[Index], Listed] | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"name": value}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.terms is not None:
            self._refuse("terms", "factory", "sites")
        elif self.factory is not None:
            self._refuse("factory", "sites")
        else:
            self.name = run.observable_name(self.name)
            run.region({"name": self.name, "sites": self.sites})
        return self


class Measure(_Measure):
    observables: Annotated[list[Observable], Listed] | None = None


class RunFile(Table):
    seed: Annotated[int, _declared(Config, "seed")] = Config.seed
    steps: Annotated[int, _declared(run.Limits, "steps")] | None = None
    max_time: Annotated[float, _declared(run.Limits, "max_time")] | None = None
    init_from: StrictStr | None = None
    orthogonal_to: Annotated[list[StrictStr], Listed] | None = None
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
        measuring = [table.factory for table in self.measure.observables or () if table.factory]
        return self.state_factories + measuring

    @property
    def state_factories(self) -> list[str]:
        """Those that loading the run calls."""
        names = self.hamiltonian.factory, self.hamiltonian.constraint, self.model.factory
        return list(filter(None, names))

    def _terms(self) -> Iterator[tuple[str, Term]]:
        lists = {"hamiltonian": self.hamiltonian.terms}
        lists |= {table.name: table.terms for table in self.measure.observables or ()}
        for name, terms in lists.items():
            yield from ((f"{name}.terms[{n}]", term) for n, term in enumerate(terms or ()))

    @property
    def idle_couplings(self) -> list[str]:
        """Those that no term names, and no factory's file."""
        couplings, code = self.hamiltonian.couplings or {}, b""
        for factory in self.factories if couplings else ():
            with contextlib.suppress(OSError):  # calling it will say so
                code += Path(factory.rpartition(":")[0]).read_bytes()
        if re.search(rb"[(,]\s*\*\*\w+", code):
            return []
        texts = [t.weight for _, t in self._terms() if couplings and isinstance(t.weight, str)]
        used = {parsed(text, couplings)[1] for text in texts}
        used.update(re.findall(NAME, code.decode(errors="replace")))
        return [name for name in couplings if name not in used]

    @model_validator(mode="after")
    def _read_weights(self) -> Self:
        for key, term in self._terms():
            if isinstance(term.weight, str):
                try:
                    factor, name = parsed(term.weight, self.hamiltonian.couplings or {})
                except ValueError as error:
                    raise ValueError(f"{key}.weight {error}") from None
                term.weight = term.weight if name else [factor.real, factor.imag]
        return self
