"""The files of a run directory. Reading them needs no JAX and runs no code."""

import contextlib
import importlib.metadata
import json
import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vmcshard import version as own
from vmcshard.errors import InputError
from vmcshard.files import write_json
from vmcshard.storage import migrations

FORMAT = 3
_PACKAGES = ("vmcshard", "jax", "jaxlib", "netket", "flax", "optax", "numpy", "h5py")
# The entries of settings.json that every format has.
_TABLES = {
    "hamiltonian": {"fingerprint", "sites", "spin", "total_sz"},
    "model": {"kind"},
    "symmetry": {"asked", "fingerprint", "projector"},
    "sampler": {"samples", "chains", "move"},
    "optimizer": {"kind"},
    "compute": {"precision"},
    "run": {"steps", "max_time", "measure", "init_from"},
}


@dataclass(frozen=True)
class RunDirectory:
    """The paths within a run's output directory, and access to its settings and result."""

    path: Path

    @property
    def settings(self) -> Path:
        return self.path / "settings.json"

    @property
    def history(self) -> Path:
        return self.path / "history.jsonl"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def observables(self) -> Path:
        return self.path / "observables.h5"

    @property
    def phase(self) -> Path:
        """Return the file that says what an unfinished run is doing, or was doing last."""
        return self.path / "phase.json"

    @property
    def failure(self) -> Path:
        """Return the file that says why this point of a scan failed."""
        return self.path / "failure.txt"

    def has_begun(self) -> bool:
        """Return whether a job has been here, even if it has not yet chosen its settings."""
        return any(path.exists() for path in (self.settings, self.phase, self.lock))

    def progress_file(self, name: str) -> Path:
        """Return the file that holds the progress of the "contest" or the final "estimate"."""
        return self.checkpoints / f"{name}.h5"

    @property
    def samples(self) -> Path:
        return self.path / "samples"

    @property
    def lock(self) -> Path:
        return self.path / "lock.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:06d}.h5"

    def log(self, rank: int) -> Path:
        return self.path / "logs" / f"rank-{rank:04d}.log"

    def saved_steps(self) -> list[int]:
        """Return the steps that have a checkpoint, newest first."""
        matches = (re.fullmatch(r"step-(\d{6,})\.h5", p.name) for p in self.checkpoints.glob("*"))
        return sorted((int(match[1]) for match in matches if match), reverse=True)

    def holds_run(self) -> bool:
        """Return whether the directory has a run's settings.

        Raise InputError if it has results without settings, since a new run would overwrite them.
        """
        if self.settings.exists():
            return True
        if self.history.exists() or self.result.exists() or self.saved_steps():
            raise InputError(
                f"{self.path} holds results but no settings.json, and they would be overwritten. "
                "Restore that file, or choose another directory."
            )
        return False

    def read_settings(self) -> dict[str, Any]:
        """Return the content of settings.json, brought up to the present format.

        Raise InputError if the file is absent, damaged or too new.
        """
        if not self.settings.is_file() and self.has_begun():
            raise InputError(
                f"The run in {self.path} has not reached its first step. `vmcshard status` shows "
                "how far it is."
            )
        if not self.settings.is_file():
            raise InputError(
                f"{self.path} is not a run directory: it has no settings.json. "
                "Give the directory that a run wrote its output to."
            )
        settings = read_json(self.settings)
        version = settings.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this vmcshard reads up to {FORMAT}. "
                "Upgrade vmcshard."
            )
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            is_whole = all(keys <= settings[name].keys() for name, keys in _TABLES.items())
            if isinstance(version, int) and "seed" in settings and is_whole:
                return migrations.upgrade_settings(settings)
        raise InputError(
            f"{self.settings} was not written by vmcshard, or is damaged. "
            "Restore it, or use another directory."
        )

    def write_settings(self, settings: dict[str, Any]) -> None:
        """Write settings.json, adding the format and the versions of Python and the packages."""
        versions = {name: _version(name) for name in _PACKAGES}
        versions |= {"python": platform.python_version(), "commit": own.commit()}
        write_json(self.settings, {"format": FORMAT, **settings, "versions": versions})

    def read_result(self) -> dict[str, Any] | None:
        """Return the content of result.json, or None if there is no such file."""
        try:
            return read_json(self.result)
        except InputError:
            if self.result.exists():  # asked only now, since a resumed run may just have removed it
                raise
            return None


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or raise InputError if it cannot be read."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Restore it, or use another directory."
        ) from None
