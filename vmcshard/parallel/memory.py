"""How much memory a device has, and how this process allocates it."""

import contextlib
import ctypes
import os
import resource
import sys
from pathlib import Path

import psutil

# What Python, JAX, NetKet and the compiler hold in a process, beside its arrays.
RUNTIME_BYTES = 700 * 2**20


def peak_resident() -> int:
    """The most that this process has held, in bytes."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _cgroup_limits() -> list[int]:
    """The limits of this process's control groups and their ancestors, in both versions."""
    limits = []
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            for folder in (group, *group.parents):
                for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(int(("/sys/fs/cgroup" / file).read_text()))
    return limits


def node_bytes() -> int:
    """What the job may use on this node. Not what is free now, so that plans repeat."""
    limits = [psutil.virtual_memory().total, *_cgroup_limits()]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) << 20)
    with contextlib.suppress(KeyError, ValueError):
        cpus = int(os.environ["SLURM_CPUS_ON_NODE"])
        limits.append(cpus * int(os.environ["SLURM_MEM_PER_CPU"]) << 20)
    return min(limit for limit in limits if limit > 0)


def keep_freed_memory() -> None:
    """Tells glibc to reuse large blocks.

    XLA allocates a program's scratch space at every call. By default glibc maps it afresh each
    time, and faulting its pages in can take longer than the step.
    """
    if sys.platform != "linux" or os.environ.get("VMCSHARD_KEEP_MEMORY") == "0":
        return
    max_fast, trim_threshold, mmap_max, arena_max = 1, -1, -4, -8
    with contextlib.suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        # Only the main arena can grow without bound; the others map their large blocks anyway.
        for option, value in ((arena_max, 1), (mmap_max, 0), (trim_threshold, 2**31 - 1)):
            mallopt(option, value)
        mallopt(max_fast, 0)  # crumbs beside a freed block would keep it from being used again


def return_stranded_memory(earlier_peak: int) -> int:
    """If the peak has risen, glibc has passed over a freed block. Returns the peak."""
    if (peak := peak_resident()) > earlier_peak + 2**25:
        return_freed_memory()
    return peak


def return_freed_memory() -> None:
    with contextlib.suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
