"""The tables and keys of a run file. Checking them needs no JAX, so mistakes show at once."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, StrictStr, WrapValidator, create_model, model_validator

from vmcshard.config import run, stage
from vmcshard.config.compute import Compute
from vmcshard.config.config import Config, Seed
from vmcshard.config.optimizer import OPTIMIZERS
from vmcshard.config.registry import SIGN_RULES
from vmcshard.config.sampler import SAMPLERS
from vmcshard.config.settings import checks_of
from vmcshard.quantities import Duration, Index, one_of
from vmcshard.runfile.lattice_table import Lattice
from vmcshard.runfile.tables import HalfInteger, Listed, Real, Table
from vmcshard.runfile.term_table import NAME, Term, parsed

Terms = Annotated[list[Term], Field(min_length=1)]


def _as_written(value: object, check: Callable[[Any], Any]) -> object:
    """Check a setting, and return a number in its standard form.

    Text and tables stay as they were written, since they must be stored in settings.json.
    """
    return checked if isinstance(checked := check(value), int | float) else value


def _table_of(*kinds: type, **others: Any) -> Any:
    """Create a table class with an optional key for each setting that these classes declare.

    `others` holds the types of further keys, or of keys that a file writes in another way.
    """
    types = {
        key: Annotated[annotation, WrapValidator(_as_written)]
        for kind in kinds
        for key, annotation in checks_of(kind).items()
    }
    keys: dict[str, Any] = {key: (kind, None) for key, kind in (types | others).items()}
    return create_model(kinds[0].__name__, __base__=Table, **keys)


class Hamiltonian(Table):
    """The [hamiltonian] table, which gives a built-in `kind`, a list of `terms`, or a `factory`."""

    kind: Annotated[str, one_of("ising", "heisenberg", "terms")] | None = None
    factory: StrictStr | None = None
    j: Annotated[list[Real], Listed, Field(min_length=1, max_length=20)] | None = None
    h: Real | None = None
    delta: Real | None = None
    terms: Terms | None = None
    couplings: dict[str, Real] | None = None
    constraint: StrictStr | None = None
    spin: Annotated[HalfInteger, Field(gt=0, lt=32)] | None = None
    total_sz: HalfInteger | None = None
    units: Annotated[str, one_of("pauli", "spin")] = "pauli"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Refuse keys that are missing or do not go together, and invalid names of couplings."""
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
    """The [model] table.

    It accepts further keys, which are the settings of the model's `kind`. Only the model's own
    module knows them, so they are checked when the model is built.
    """

    model_config = ConfigDict(extra="allow")

    kind: StrictStr | None = None
    factory: StrictStr | None = None
    sign: Annotated[str, one_of(*SIGN_RULES)] = "auto"
    symmetry: Any = None
    start: StrictStr | dict[str, Any] | None = None
    """How the first weights are made: a word, or the table of a model whose trials give them."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Refuse a `kind` or its settings beside a `factory`."""
        if self.factory is not None:
            self._refuse("factory", *self.given("factory", "sign", "symmetry"))
        return self


class Observable(Table):
    """One entry of `measure.observables`: a built-in name, or a name with terms or a factory."""

    name: StrictStr
    terms: Terms | None = None
    factory: StrictStr | None = None
    sites: Annotated[list[Index], Listed] | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: Any) -> Any:
        """Accept a bare name as short for a table that has only that name."""
        return value if isinstance(value, dict) else {"name": value}

    @model_validator(mode="after")
    def _complete(self) -> Self:
        """Refuse keys that do not go together, and check a built-in observable's name and sites."""
        if self.terms is not None:
            self._refuse("terms", "factory", "sites")
        elif self.factory is not None:
            self._refuse("factory", "sites")
        else:
            self.name = run.observable_name(self.name)
            run.region({"name": self.name, "sites": self.sites})
        return self


Sampler: Any = _table_of(*SAMPLERS.values(), kind=StrictStr | None)
Optimizer: Any = _table_of(*OPTIMIZERS.values(), kind=StrictStr | None)
Stage: Any = _table_of(
    stage.Stage, symmetry=Any, sampler=Sampler | None, optimizer=Optimizer | None
)
Measure: Any = _table_of(run.Measuring, observables=Annotated[list[Observable], Listed] | None)
_Checkpoint: Any = _table_of(run.Checkpointing)
_Compute: Any = _table_of(Compute)


class RunFile(Table):
    """The validated contents of a run file, or of one point of a scan."""

    seed: Seed = Config.seed
    steps: Index | None = None
    max_time: Duration | None = None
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
        """All the user's functions that the file names, each as `file.py:function`."""
        measuring = [table.factory for table in self.measure.observables or () if table.factory]
        return self.state_factories + measuring

    @property
    def state_factories(self) -> list[str]:
        """The factories that loading the run calls: for the Hamiltonian, constraint and model."""
        names = self.hamiltonian.factory, self.hamiltonian.constraint, self.model.factory
        return list(filter(None, names))

    def _terms(self) -> Iterator[tuple[str, Term]]:
        """Yield each term of the Hamiltonian and the observables, after its key for messages."""
        lists = {"hamiltonian": self.hamiltonian.terms}
        lists |= {table.name: table.terms for table in self.measure.observables or ()}
        for name, terms in lists.items():
            yield from ((f"{name}.terms[{n}]", term) for n, term in enumerate(terms or ()))

    @property
    def unused_couplings(self) -> list[str]:
        """The names of the couplings that appear in no term's weight and in no factory's file.

        The list is empty if a factory's file has `**kwargs`, which could use any coupling.
        """
        couplings, code = self.hamiltonian.couplings or {}, b""
        for factory in self.factories if couplings else ():
            with contextlib.suppress(OSError):  # a missing file is reported when it is called
                code += Path(factory.rpartition(":")[0]).read_bytes()
        if re.search(rb"[(,]\s*\*\*\w+", code):
            return []
        texts = [text for _, term in self._terms() for text in term.texts]
        used = {parsed(text, couplings)[1] for text in texts}
        used.update(re.findall(NAME, code.decode(errors="replace")))
        return [name for name in couplings if name not in used]

    @model_validator(mode="after")
    def _read_weights(self) -> Self:
        """Check the weights given as text, and convert plain numbers to [real, imaginary]."""
        for key, term in self._terms():
            for text in term.texts:
                where = "weight" if text == term.weight else "matrix"
                try:
                    factor, name = parsed(text, self.hamiltonian.couplings or {})
                except ValueError as error:
                    raise ValueError(f"{key}.{where} {error}") from None
                if where == "weight" and not name:
                    term.weight = [factor.real, factor.imag]
        return self
