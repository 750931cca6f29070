"""Brings what earlier formats have stored up to date as it is read. No file is rewritten here.

Format 1 has no blur, no stages and no digest of a state. Up to format 2 no run is steered, and
bonds have the conventions that runfile/stored_lattice.py describes. Their pre-training is
stored as `symmetry.opening_steps` and not as a stage.
"""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]
BEGUN_IN = "format"
"""The key in a run's `source` that keeps the format in which it was begun, if that was below 3."""

# The keys that a table may lack, with the values under which such a run was made.
_ADDED: dict[str, Record] = {
    "sampler": {"kind": "metropolis", "blur": 0, "one_term": False},
    "model": {"own_signs": None, "start": "random"},
    "compute": {"compiled": False},
    "run": {"open_ended": False},
    "origins": {"model.symmetry": "given"},
}
_PRETRAINING_RATE = 0.12
"""The rate of the released pre-training, times the Hamiltonian's norm a site."""
_GROUPS = {"translation": "translations", "spin flip": "spin_flip", "flip": "spin_flip"}


def _symmetry(asked: Any) -> Any:
    """Return a `symmetry` setting without the spellings that are no longer read."""
    if isinstance(asked, list):
        return list(map(_symmetry, asked))
    if isinstance(asked, str):
        return _GROUPS.get(asked.lower(), asked)
    return "none" if asked is False else asked


def _tables(record: Record) -> None:
    """Update the sampler, optimiser and symmetry of a run or of one of its stages."""
    record["sampler"] = _ADDED["sampler"] | record["sampler"]
    if "diag_shift" in record["optimizer"]:
        record["optimizer"].setdefault("steered", False)
    record["symmetry"]["asked"] = _symmetry(record["symmetry"]["asked"]) or "none"


def _source(source: Record) -> None:
    """Replace spellings that are no longer read, in a stored run file or one of its stages."""
    if source.get("sampler", {}).get("move") == "local":
        source["sampler"]["move"] = "flip"
    if source.get("optimizer", {}).get("solver") == "auto":
        del source["optimizer"]["solver"]
    for table in (source, source.get("model", {})):
        if "symmetry" in table:
            table["symmetry"] = _symmetry(table["symmetry"])
    for stage in source.get("stage", ()):
        _source(stage)


def _length(asked: Record) -> Record:
    """Return a stage's length, and whether its schedules span it, as they do if it named one."""
    named = any(isinstance(value, dict) for value in (asked.get("optimizer") or {}).values())
    return {key: asked[key] for key in ("share", "steps")} | {
        "own_schedules": asked.get("own_schedules", named)
    }


def _pretraining(settings: Record, steps: int) -> list[Record]:
    """Return the two stages of a run that was pre-trained for so many steps.

    The first had plain SR at twice an RBM's default rate, and only the terms that permute no site.
    Unless the run itself had that default, the rate is left to `with_pretraining_rate`.
    """
    projector, optimizer = settings["symmetry"]["projector"], settings["optimizer"]
    terms = [line.split("|") for line in projector["terms"]] if projector else []
    terms = ["|".join(parts) for parts in terms if parts[1:3] == terms[0][1:3]]
    kept = {"sector": "conserved products", "learned": False, "real": False, "terms": terms}
    first = {"kind": "sr", "diag_shift": 1e-2, "norm_limit": 0.5}
    first["steered"] = optimizer.get("steered", False)
    rate, source = optimizer.get("learning_rate"), settings.get("source")
    is_default = source and "learning_rate" not in source["optimizer"] and isinstance(rate, dict)
    if is_default and settings["model"]["kind"] == "rbm":
        first["learning_rate"] = 2 * rate["start"]
    return [
        {
            "asked": {"share": None, "steps": steps, "own_schedules": False},
            "symmetry": {"asked": "none", "projector": kept if len(terms) > 1 else None},
            "sampler": settings["sampler"],
            "optimizer": first,
        },
        {"asked": {"share": None, "steps": None, "own_schedules": first["steered"]}},
    ]


def with_pretraining_rate(settings: Record, norm: float) -> Record:
    """Return upgraded settings with the pre-training's rate, if they lack it.

    It was not stored, and follows from the Hamiltonian. `norm` is the sum of the moduli of its
    coefficients, without the constant.
    """
    rate = {"learning_rate": _PRETRAINING_RATE * settings["hamiltonian"]["sites"] / (norm or 1)}
    leading = [s | {"optimizer": rate | s["optimizer"]} for s in settings["stages"][:-1]]
    return settings | {"stages": leading + settings["stages"][-1:]}


def upgrade_settings(settings: Record) -> Record:
    """Return the content of settings.json as the present format has it. `format` stays as it is.

    The tables within `settings` may be changed in place.
    """
    settings = {"stages": [], "orthogonal_to": [], "extent": None, "tilted": False} | settings
    for name, added in _ADDED.items():
        settings[name] = added | settings.get(name, {})
    for record in (settings, *settings["stages"][:-1]):
        _tables(record)
    for stage in settings["stages"]:
        stage["asked"] = _length(stage["asked"])
    if steps := settings["symmetry"].pop("opening_steps", 0):
        settings["stages"] = _pretraining(settings, steps)
    if source := settings.get("source"):
        _source(source)
        source |= {BEGUN_IN: 2} if settings["format"] < 3 else {}
    return settings


def set_aside_later_results(observables: Path, manifest: Path, step: int) -> None:
    """Rename the observables and samples of format 1 if they come from a later step than `step`.

    That format names a state only by its step, so they would pass for those of the new states.
    """
    import h5py

    for path in (observables, manifest):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            data = path.read_bytes()
            facts = (
                json.loads(data) if path is manifest else dict(h5py.File(io.BytesIO(data)).attrs)
            )
            if not facts.get("state") and facts["step"] > step:
                path.replace(path.with_name(f"{path.name}.stale"))
