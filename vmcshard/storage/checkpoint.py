"""Checkpoints: global arrays in HDF5, with a format version and a checksum, and no pickle."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import h5py
import numpy as np

from vmcshard.errors import InputError
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.files import PARTIAL, write_whole

FORMAT = 3
# HDF5 leaves this many bytes at the start of the file to its user. They hold the checksum, so
# damage is found before the library, which can crash on a damaged file, sees any of it.
_HEADER = 512
_MAGIC = b"vmcshard sha256 "
# The groups that an earlier format may lack.
_LATER = ("memory", "stages", "best")

Arrays = dict[str, np.ndarray]


class Identity(NamedTuple):
    """Which state a stored result is about."""

    step: int
    state: str
    """A digest of the parameters, the Hamiltonian and the seed."""

    def is_that_of(self, record: Mapping[str, Any]) -> bool:
        """Files of format 1 have only a step. `Journal` sets aside any that this would mislead."""
        return record["step"] == self.step and record.get("state") in (self.state, "", None)


class DamagedError(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    step: int
    parameters: Arrays
    fixed: Arrays | None
    """The model's other variables. Format 1 lacks them, and they are drawn from its seed."""
    optimizer: Arrays
    spins: np.ndarray
    probes: Arrays
    """A few configurations and their log ψ, by which another model is recognised."""
    facts: dict[str, Any]
    """seed, hamiltonian (its fingerprint), optimizer (its kind), seconds; and warmed, the draws of
    a warm-up that was cut short; boundaries, the step and seconds at which each stage ended."""
    memory: Arrays = field(default_factory=dict)
    """The sampler's, of each chain."""
    stages: Arrays = field(default_factory=dict)
    """The projections and optimisers of the stages before the last."""
    best: Arrays = field(default_factory=dict)
    """The state to which a steered run would go back, in its present stage."""

    @property
    def positions(self) -> Arrays:
        return {"spins": self.spins, **self.memory}

    @property
    def identity(self) -> "Identity":
        hasher = hashlib.sha256(f"{self.facts['hamiltonian']} {self.facts['seed']}".encode())
        for name in sorted(self.parameters):
            hasher.update(name.encode() + self.parameters[name].tobytes())
        return Identity(self.step, hasher.hexdigest()[:16])

    def encode(self) -> bytes:
        attributes = {"format": FORMAT, "step": self.step, "facts": json.dumps(self.facts)}
        names = ("spins", "parameters", "fixed", "optimizer", "probes", *_LATER)
        return sealed(attributes, {name: getattr(self, name) for name in names})

    @classmethod
    def decode(cls, data: bytes) -> "Checkpoint":
        if not is_sound(data):
            raise DamagedError("its checksum does not match")
        with h5py.File(io.BytesIO(data), "r") as file:
            if file.attrs["format"] > FORMAT:
                raise InputError(
                    f"The checkpoint has format {file.attrs['format']}, and this vmcshard reads "
                    f"up to {FORMAT}. Upgrade vmcshard."
                )
            return cls(
                step=int(file.attrs["step"]),
                parameters=datasets(file["parameters"]),
                fixed=datasets(file["fixed"]) if "fixed" in file else None,
                optimizer=datasets(file["optimizer"]),
                spins=file["spins"][()],
                probes=datasets(file["probes"]),
                facts=json.loads(file.attrs["facts"]),
                **{name: datasets(file[name]) for name in _LATER if name in file},
            )


def _header(body: bytes) -> bytes:
    return (_MAGIC + hashlib.sha256(body).hexdigest().encode() + b"\n").ljust(_HEADER, b"\0")


def sealed(attributes: dict[str, Any], content: Mapping[str, Arrays | np.ndarray]) -> bytes:
    """An HDF5 file that starts with its own checksum."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_HEADER) as file:
        file.attrs.update(attributes)
        for name, item in content.items():
            if isinstance(item, dict):
                file.create_group(name).update(item)
            else:
                file[name] = item
    body = buffer.getvalue()[_HEADER:]
    return _header(body) + body


def is_sound(data: bytes) -> bool:
    return data[:_HEADER] == _header(data[_HEADER:])


def datasets(group: h5py.Group) -> Arrays:
    names: list[str] = []
    group.visit(names.append)
    return {n: np.asarray(group[n]) for n in names if isinstance(group[n], h5py.Dataset)}


def save(directory: RunDirectory, checkpoint: Checkpoint, keep: int) -> None:
    """Older checkpoints go only after the new one is safe on disk."""
    write_whole(directory.checkpoint(checkpoint.step), checkpoint.encode())
    for step in directory.saved_steps()[keep:]:
        directory.checkpoint(step).unlink(missing_ok=True)


def newest(directory: RunDirectory, warn: Callable[[str], None]) -> bytes:
    """The bytes of the newest sound checkpoint; empty if the run has not written one."""
    steps = directory.saved_steps()
    for step in steps:
        path = directory.checkpoint(step)
        try:
            data = path.read_bytes()
            if Checkpoint.decode(data).step != step:
                raise DamagedError("it holds another step")
        except (OSError, DamagedError) as error:
            warn(f"checkpoint {path.name} is damaged ({error}); falling back to the one before")
        else:
            return data
    if steps:
        raise InputError(
            f"Every checkpoint in {directory.checkpoints} is damaged. Restore one from a backup, "
            "or remove that folder to start the run again from step 0."
        )
    return b""


def tidy(directory: RunDirectory, step: int) -> None:
    """Sets aside what is newer than the sound checkpoint at `step`, and removes torn writes."""
    for newer in directory.saved_steps():
        if newer > step:
            path = directory.checkpoint(newer)
            path.replace(path.with_suffix(".damaged"))
    for folder in (directory.path, directory.checkpoints):
        for path in folder.glob(f".*{PARTIAL}"):
            path.unlink(missing_ok=True)
