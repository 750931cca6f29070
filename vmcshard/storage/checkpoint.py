"""Checkpoints, which hold global arrays in HDF5 with a format version, a checksum and no pickle."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import h5py
import numpy as np

from vmcshard.errors import InputError
from vmcshard.files import PARTIAL, write_whole
from vmcshard.storage.directory import RunDirectory

FORMAT = 3
# HDF5 leaves this many bytes at the start of the file to its user. They hold the checksum, so
# damage is found before the library, which can crash on a damaged file, sees any of it.
_HEADER = 512
_MAGIC = b"vmcshard sha256 "
# The groups that an earlier format may lack.
_LATER = ("memory", "stages", "best")

Arrays = dict[str, np.ndarray]


class Identity(NamedTuple):
    """The step and digest by which a stored result names the wave function that it belongs to."""

    step: int
    state: str
    """A digest of the parameters, the Hamiltonian and the seed."""

    def is_that_of(self, record: Mapping[str, Any]) -> bool:
        """Return whether a file's `record` of step and digest names this state.

        Files of format 1 have no digest, so their step alone decides. Any that could be mistaken
        for a new state's is renamed by `migrations.set_aside_later_results`.
        """
        return record["step"] == self.step and record.get("state") in (self.state, "", None)


class DamagedError(Exception):
    """A checkpoint's content does not match its checksum or its file name."""


@dataclass(frozen=True)
class Checkpoint:
    """The state from which a run can go on, as host arrays that fit any number of devices."""

    step: int
    parameters: Arrays
    fixed: Arrays | None
    """The model's variables that are not optimised.

    Format 1 lacks them. This is then None, and they are drawn again from the run's seed.
    """
    optimizer: Arrays
    spins: np.ndarray
    """The current configuration of each chain, shape (chains, sites)."""
    probes: Arrays
    """A few configurations and their log ψ, which reveal whether the model has changed."""
    facts: dict[str, Any]
    """Further values, stored as JSON.

    The keys are `seed`, `hamiltonian` (its fingerprint), `optimizer` (its kind) and `seconds`.
    There may also be `warmed`, the draws done in a warm-up that was cut short, and `boundaries`,
    the step and seconds at which each stage ended.
    """
    memory: Arrays = field(default_factory=dict)
    """The arrays that each chain carries from step to step besides its configuration."""
    stages: Arrays = field(default_factory=dict)
    """The projections and optimisers of the stages before the last."""
    best: Arrays = field(default_factory=dict)
    """The state to which a steered run would go back, in its present stage."""

    @property
    def positions(self) -> Arrays:
        """Return the chains' configurations under "spins", together with their memory."""
        return {"spins": self.spins, **self.memory}

    @property
    def identity(self) -> "Identity":
        """Return the step, and a digest of the parameters, the Hamiltonian and the seed."""
        hasher = hashlib.sha256(f"{self.facts['hamiltonian']} {self.facts['seed']}".encode())
        for name in sorted(self.parameters):
            hasher.update(name.encode() + self.parameters[name].tobytes())
        return Identity(self.step, hasher.hexdigest()[:16])

    def encode(self) -> bytes:
        """Return the bytes of the checkpoint's file."""
        attributes = {"format": FORMAT, "step": self.step, "facts": json.dumps(self.facts)}
        names = ("spins", "parameters", "fixed", "optimizer", "probes", *_LATER)
        return sealed(attributes, {name: getattr(self, name) for name in names})

    @classmethod
    def decode(cls, data: bytes) -> "Checkpoint":
        """Read a checkpoint from the bytes of its file.

        Raise DamagedError if the checksum is wrong, and InputError if the format is too new.
        """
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
    """Return the block that precedes the HDF5 data `body` and holds its checksum."""
    return (_MAGIC + hashlib.sha256(body).hexdigest().encode() + b"\n").ljust(_HEADER, b"\0")


def sealed(attributes: dict[str, Any], content: Mapping[str, Arrays | np.ndarray]) -> bytes:
    """Return the bytes of an HDF5 file that starts with its own checksum.

    Each dict in `content` becomes a group, and each array a dataset.
    """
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
    """Return whether the bytes of a file from `sealed` still match their checksum."""
    return data[:_HEADER] == _header(data[_HEADER:])


def datasets(group: h5py.Group) -> Arrays:
    """Read all datasets below an HDF5 group, and return them by their paths."""
    names: list[str] = []
    group.visit(names.append)
    return {n: np.asarray(group[n]) for n in names if isinstance(group[n], h5py.Dataset)}


def save(directory: RunDirectory, checkpoint: Checkpoint, keep: int) -> None:
    """Write a checkpoint, and delete all but the newest `keep`.

    Older checkpoints are deleted only after the new one is safe on disk.
    """
    write_whole(directory.checkpoint(checkpoint.step), checkpoint.encode())
    for step in directory.saved_steps()[keep:]:
        directory.checkpoint(step).unlink(missing_ok=True)


def newest(directory: RunDirectory, warn: Callable[[str], None]) -> bytes:
    """Return the bytes of the newest sound checkpoint, or no bytes if the run has written none.

    Damaged ones are skipped with a warning. Raise InputError if all are damaged.
    """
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
    """Rename the checkpoints after the sound one at `step` as damaged, and delete partial files."""
    for newer in directory.saved_steps():
        if newer > step:
            path = directory.checkpoint(newer)
            path.replace(path.with_suffix(".damaged"))
    for folder in (directory.path, directory.checkpoints):
        for path in folder.glob(f".*{PARTIAL}"):
            path.unlink(missing_ok=True)
