"""Writes a run's settings as a run file in which every choice is written out."""

from collections.abc import Iterable, Iterator
from typing import Any

import tomlkit

from vmcshard.config.recipe import CUSTOM, changes
from vmcshard.recipes import numbers
from vmcshard.runfile.schema import RunFile
from vmcshard.storage.migrations import BEGUN_IN

Record = dict[str, Any]
# The keys of a model's record in settings.json that are not settings of its kind.
_FACTS = (
    "parameters",
    "fixed",
    "own_signs",
    "start",
    "classical_order",
    "sign_sites",
    "sign_angles",
    "axis",
)


def _given(table: Record, *without: str) -> Record:
    """Return the table without the keys in `without`, and without what TOML cannot hold.

    That is any None, and any placeholder for a user's code, in nested tables too.
    """
    kept = {k: v for k, v in table.items() if v not in (None, CUSTOM) and k not in without}
    return {k: _given(v) if isinstance(v, dict) else v for k, v in kept.items()}


def _symmetry(record: Record, has_trials: bool, is_last: bool) -> Any:
    """Return the `symmetry` setting that gives this record's projector again.

    A record without a projector, and a sector that the user named for the result, stay as they
    were asked for. Any other projector is listed by its terms. `has_trials` says whether
    trials came before the run.
    """
    asked, projector = record["asked"], record["projector"]
    if not projector:
        return asked
    if asked == "none" and len(projector["terms"]) == 1:
        return "none"
    if is_last and isinstance(asked, dict) and CUSTOM not in asked.values():
        return asked
    terms = projector["terms"]
    if has_trials and projector["real"]:  # trials choose the phase of the real part anew
        values = [complex(*map(float, term.partition("|")[0].split())) for term in terms]
        ratios = (value / values[0] for value in values)
        terms = [
            f"{round(z.real, 15)} {round(z.imag, 15)}|{term.partition('|')[2]}"
            for z, term in zip(ratios, terms, strict=True)
        ]
    return {key: True for key in ("real", "learned") if projector[key]} | {"terms": terms}


def _model(settings: Record, given: Record) -> Record:
    """Return the [model] table. `given` is that table in the original run file, if there was one.

    A model from a script is printed as a placeholder factory, for the user to write.
    """
    model, start = settings["model"], settings["model"]["start"]
    own = {"factory": given.get("factory", "model.py:model")}
    if model["kind"] != CUSTOM:
        own = _given(model, *_FACTS) | {"start": start if isinstance(start, str) else _given(start)}
    sign = "classical" if model.get("classical_order") else given.get("sign", "auto")
    # An axis that came with `init_from` need not be one of this Hamiltonian.
    sign = "axial" if model.get("axis") and not settings["run"].get("init_from") else sign
    symmetry = _symmetry(settings["symmetry"], "contest" in settings, is_last=True)
    return own | {"sign": sign, "symmetry": symmetry}


def _schedules(optimizer: Record) -> Record:
    """Return the optimiser's schedules that have no `steps`, and so span the run or a stage."""
    tables = {key: value for key, value in _given(optimizer).items() if isinstance(value, dict)}
    return {key: table for key, table in tables.items() if "steps" not in table}


def _run_optimizer(settings: Record) -> Record:
    """Return the record of the optimiser that is printed as [optimizer].

    Only that table can name a schedule that spans the whole run. So it is that of a stage with such
    a schedule, if possible of a kind that no [[stage]] of the original file named.
    """
    written = (settings.get("source") or {}).get("stage", ())
    named = {table.get("optimizer", {}).get("kind", "").lower() for table in written}
    spanning = []
    for stage in reversed(settings["stages"]):
        optimizer = (settings | stage)["optimizer"]
        has_schedule = any(isinstance(value, dict) for value in optimizer.values())
        if has_schedule and not stage["asked"]["own_schedules"]:
            spanning.append(optimizer)
    return min(spanning, key=lambda found: found["kind"] in named, default=settings["optimizer"])


def _stages(settings: Record, run: Record) -> list[Record]:
    """Return the [[stage]] tables, each with only what differs from the tables in `run`.

    `run` holds the printed [sampler] and [optimizer]. The list is empty for a run of one stage.
    """
    tables = []
    for stage in settings["stages"]:
        table, record = _given(stage["asked"], "own_schedules"), settings | stage
        if "symmetry" in stage:
            table["symmetry"] = _symmetry(stage["symmetry"], "contest" in settings, is_last=False)
        own = {name: changes(_given(record[name]), run[name]) for name in run}
        # A schedule spans its stage exactly if the stage names it.
        schedules = _schedules(record["optimizer"])
        if stage["asked"]["own_schedules"]:
            own["optimizer"] |= schedules
        else:
            own["optimizer"] = _given(own["optimizer"], *schedules)
        if "learning_rate" in own["optimizer"] and "steered" in record["optimizer"]:
            own["optimizer"]["steered"] = record["optimizer"]["steered"]
        tables.append(table | {name: changed for name, changed in own.items() if changed})
    return tables


def tables_of(settings: Record) -> Record:
    """Return the content of a run file that makes the choices in these settings on any machine."""
    source = settings.get("source") or {}
    found = {key: value for key, value in source.items() if key in RunFile.model_fields and value}
    found |= {"seed": settings["seed"]}
    found |= _given({key: settings["run"][key] for key in ("steps", "max_time")})
    if source and settings["hamiltonian"]["total_sz"] is not None:
        found["hamiltonian"] = found["hamiltonian"] | {
            "total_sz": settings["hamiltonian"]["total_sz"]
        }
    if BEGUN_IN in source and "file" not in source["lattice"]:
        found["lattice"] = {"doubled": "once"} | found["lattice"]
    # A solver that the user did not give depends on the machine.
    is_given = settings["origins"].get("optimizer.solver") == "given"
    if not is_given and (settings["stages"] or "solver" not in source.get("optimizer", {})):
        settings = settings | {"optimizer": settings["optimizer"] | {"solver": None}}
    run = {"sampler": _given(settings["sampler"]), "optimizer": _given(_run_optimizer(settings))}
    if settings["stages"]:  # each names its own, since it could not undo a solver of the run's
        run["optimizer"].pop("solver", None)
    # A lone [[stage]] stays, since without it the defaults might add a stage before it.
    stages = _stages(settings, run) or [{}] * ("stage" in found)
    found |= run | {"model": _model(settings, source.get("model", {})), "stage": stages}
    found["compute"] = found.get("compute", {}) | {"precision": settings["compute"]["precision"]}
    return {key: found[key] for key in RunFile.model_fields if found.get(key) not in (None, [])}


def _omissions(settings: Record) -> Iterator[str]:
    """Yield a comment on each thing that the run did, and that its run file cannot say."""
    first, run = numbers.OPEN_ENDED[0], settings["run"]
    if run["open_ended"] and run["steps"] > first:
        yield f"The run had no limit, and doubled its steps from {first} to {run['steps']}."
        yield f"To repeat its history, run this with steps = {first}, and again with each double."
    printed = _run_optimizer(settings)
    stages: list[Record] = settings["stages"] or [{}]
    for number, stage in enumerate(stages, 1):
        record, place = settings | stage, f" of stage {number}" * bool(stage)
        optimizer = record["optimizer"]
        for key, value in (record["sampler"] | optimizer).items():
            if value == CUSTOM:
                yield f"The {key}{place} was code, which cannot be printed. The default stands in."
        if optimizer["kind"] == "optax":
            yield f"The optimizer{place} was optax code, which cannot be printed. Choose a kind."
        if stage and not stage["asked"]["own_schedules"]:
            for key in _schedules(changes(optimizer, printed)):
                yield f"The {key}{place} is left to the default, a schedule over the whole run."


def _inline(value: Any) -> Any:
    """Return a value as inline TOML. Each string or table in a longer list gets its own line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if not isinstance(value, list | tuple):
        return value
    array = tomlkit.array()
    array.extend(map(_inline, value))
    return array.multiline(len(value) > 1 and isinstance(value[0], str | dict))


def text_of(settings: Record, comments: Iterable[str] = ()) -> str:
    """Return the text of the run file for these settings, headed by the `comments`."""
    document = tomlkit.document()
    for line in (*comments, *_omissions(settings)):
        document.add(tomlkit.comment(line))

    def table(content: Record) -> Record:
        return {key: _inline(value) for key, value in content.items()}

    for key, value in tables_of(settings).items():
        if key == "stage":
            document[key] = list(map(table, value))
        else:
            document[key] = table(value) if isinstance(value, dict) else _inline(value)
    return tomlkit.dumps(document)
