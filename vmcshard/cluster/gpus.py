"""Checks that a job will really run on the GPUs that it was given."""

import os
import re
from collections.abc import Sequence

import jax

from vmcshard.cluster import launchers
from vmcshard.cluster.launchers import NodeView
from vmcshard.errors import InputError

_GRANTED = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
_COUNTED = ("SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK", "SLURM_GPUS")
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_IN_A_JOB = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
_FAST_DOUBLE = re.compile(r"\b(P100|V100S?|A100|A800|A30|G?H[128]00|G?B200|MI\d+\w*)\b")
_INSTALL = (
    'Install vmcshard with its extra "cuda12" or "cuda13", check that nvidia-smi works on the '
    "node, and load no CUDA module: its LD_LIBRARY_PATH hides the libraries that JAX brings."
)


def has_slow_double(kind: str) -> bool:
    """Return whether a device of this `device_kind` is much slower in float64 than in float32.

    Only the GPUs built for scientific computing count as fast. On other GPUs, float64 is 32 or 64
    times slower. A CPU counts as slow too.
    """
    return not _FAST_DOUBLE.search(kind)


def _is_allocated(view: NodeView) -> bool:
    """Return whether a batch scheduler has given this job GPUs, judging by the environment."""
    given = os.environ
    if any(given.get(name) for name in _GRANTED):
        return True
    if any(given.get(name, "0").rpartition(":")[2] not in ("", "0") for name in _COUNTED):
        return True
    return bool(view.gpus and given.keys() & set(_IN_A_JOB) and given.keys() & set(_VISIBLE))


def examine(views: Sequence[NodeView], rank: int) -> list[str]:
    """Start JAX's backend, and return warnings about how the job uses its GPUs.

    Raise InputError if an allocation would be wasted: the backend cannot start, ranks would share a
    GPU, or JAX falls back to the CPU unasked. `views` holds every rank's view of its node.
    """
    try:
        platform = jax.default_backend()
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"JAX cannot start its devices ({error}). {_INSTALL}") from None
    view = views[rank]
    if platform != "cpu":
        if crowd := launchers.crowding(views):
            raise InputError(f"{crowd}, and each needs its own. Start no more tasks than GPUs.")
        return [
            "The ranks of a node cannot see each other's GPUs, so they communicate through the "
            "host, which is slow. Ask for --gpus-per-node, or give srun --gpu-bind=none."
        ] * launchers.are_confined(views)
    asked = (jax.config.values["jax_platforms"] or "").startswith("cpu")
    if not _is_allocated(view):
        return [f"There are GPUs, but JAX uses the CPU. {_INSTALL}"] * bool(view.gpus and not asked)
    if not asked:
        raise InputError(
            f"The job has GPUs on {view.host}, but JAX finds none and would run on the CPU. "
            f"{_INSTALL} To use the CPU on purpose, pass --devices or set JAX_PLATFORMS=cpu."
        )
    return ["The job's GPUs stay idle, since --devices or JAX_PLATFORMS asks for the CPU."]
