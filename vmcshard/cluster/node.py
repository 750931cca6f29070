"""Inspection of this node's cores, GPUs and network, and the set-up of JAX's CPU devices."""

import os
import shutil
import socket
import subprocess

import psutil

from vmcshard.cluster.launchers import NodeView
from vmcshard.errors import InputError
from vmcshard.parallel import threads

_NO_GPU = ("", "-1", "NoDevFiles")


def _reachable_gpus() -> list[str]:
    """Return the UUIDs of the NVIDIA GPUs that this task is allowed to use."""
    # nvidia-smi lists what this task's cgroup allows, and ignores CUDA_VISIBLE_DEVICES.
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def _visible_gpus(reachable: list[str]) -> list[str]:
    """Return the GPUs that the environment makes visible, named from `reachable` if possible."""
    # On AMD, HIP_VISIBLE_DEVICES indexes into ROCR_VISIBLE_DEVICES, so it takes both to name a GPU.
    within = os.environ.get("ROCR_VISIBLE_DEVICES")
    visible = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
    if within is not None and not reachable:
        reachable = [name for name in within.split(",") if name not in _NO_GPU]
    if visible is None:
        return reachable
    names = [name for name in visible.split(",") if name not in _NO_GPU]
    return [reachable[int(n)] if n.isdecimal() and int(n) < len(reachable) else n for n in names]


def view() -> NodeView:
    """Return the host name, cores and GPUs that this process can see."""
    reachable = _reachable_gpus()
    return NodeView(socket.gethostname(), threads.cores(), _visible_gpus(reachable), reachable)


def interface_of(address: str) -> str | None:
    """Return the name of the network interface that has this IP address, or None."""
    interfaces = psutil.net_if_addrs().items()
    return next(
        (name for name, all_ in interfaces if any(a.address == address for a in all_)), None
    )


def use_cpu_devices(devices: int) -> None:
    """Make JAX use this many CPU devices and no GPU. Call it before the backend starts."""
    import jax

    try:
        jax.config.update("jax_num_cpu_devices", devices)
    except RuntimeError:
        raise InputError(
            "JAX has started already, so the number of devices is fixed. Call "
            "vmcshard.initialize() before `import netket`, or use `vmcshard launch`."
        ) from None
    jax.config.update("jax_platforms", "cpu")
