"""Detection of the launcher that started this process, and each rank's share of its node."""

import contextlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import psutil

from vmcshard.errors import InputError

_SHELL = re.compile(r"(.*/|-)?(ba|z|t?c|k|da|fi)?sh")


@dataclass(frozen=True)
class Launch:
    """The launcher that started this process, the process's rank, and the number of ranks."""

    launcher: str = "none"
    rank: int = 0
    size: int = 1


def _is_typed_into_task(environment: Mapping[str, str]) -> bool:
    """Return whether this command was typed into an interactive shell that `srun` started.

    After `srun --pty bash`, only task 0 has the terminal, and the others run no command.
    """
    if "SLURM_PTY_PORT" not in environment or environment.get("SLURM_PROCID") != "0":
        return False
    with contextlib.suppress(KeyError, ValueError, psutil.Error):
        program, *options = psutil.Process(int(environment["SLURM_TASK_PID"])).cmdline()
        return bool(_SHELL.fullmatch(program)) and all(o.startswith("-") for o in options)
    return True


def detect(environment: Mapping[str, str]) -> Launch:
    """Return the launcher, rank and number of ranks that the environment variables describe.

    The innermost launcher is tried first, since `mpirun` inside an allocation inherits Slurm's
    variables. SLURM_NTASKS is not consulted, since a batch script has it without any `srun`.
    """
    if environment.get("VMCSHARD_LAUNCHER") == "none":
        return Launch()
    # `srun --mpi=pmi2` sets the PMI pair too, but only MPICH's launcher sets a local rank.
    hydra = "MPI_LOCALRANKID" in environment or "SLURM_STEP_NUM_TASKS" not in environment
    candidates = [
        ("processes", "VMCSHARD_RANK", "VMCSHARD_SIZE"),
        ("openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        *([("mpich", "PMI_RANK", "PMI_SIZE")] if hydra else []),
        ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
        ("pmix", "PMIX_RANK", "VMCSHARD_SIZE"),
        ("pals", "PALS_RANKID", "VMCSHARD_SIZE"),
    ]
    for launcher, rank, size in candidates:
        if rank in environment and size in environment:
            values = environment[rank], environment[size]
            if not all(map(str.isdecimal, values)) or int(values[0]) >= int(values[1]):
                raise InputError(
                    f"{rank}={values[0]} and {size}={values[1]} do not describe a rank of a job. "
                    "Unset them, or set VMCSHARD_LAUNCHER=none to run alone."
                )
            if launcher == "srun" and _is_typed_into_task(environment):
                return Launch()
            return Launch(launcher, *map(int, values))
    if rank := next((name for name in ("PMIX_RANK", "PALS_RANKID") if name in environment), ""):
        raise InputError(
            f"The launcher sets {rank} but not the number of ranks, so each would run its own "
            "copy. Set VMCSHARD_SIZE to that number, or VMCSHARD_LAUNCHER=none for independent "
            "tasks."
        )
    return Launch()


def expand_hosts(hostlist: str) -> list[str]:
    """Expand a Slurm host list such as ``gpu[01-03,7],cpu5`` into a list of names."""
    hosts = []
    for entry in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        match = re.fullmatch(r"(.*?)\[([^\]]*)\](.*)", entry)
        if not match:
            hosts.append(entry)
            continue
        for span in match[2].split(","):
            first, _, last = span.partition("-")
            for index in range(int(first), int(last or first) + 1):
                hosts += expand_hosts(f"{match[1]}{index:0{len(first)}}{match[3]}")
    return hosts


@dataclass(frozen=True)
class NodeView:
    """The cores and GPUs that one rank can see on its node."""

    host: str
    cores: Sequence[int]
    gpus: Sequence[str]
    """The visible GPUs, by names that tell them apart even if every task numbers its own from 0."""
    reachable: Sequence[str] = ()
    """The GPUs that the rank's control group allows, whether they are visible or not."""


def choose_gpus(views: Sequence[NodeView], rank: int) -> list[int]:
    """Return the indices, among its visible GPUs, of the GPUs that a rank should use.

    Ranks that see the same GPUs divide them, so that none is idle and none needlessly shared. A
    rank with GPUs of its own takes them all.
    """
    own = views[rank]
    sharing = [r for r, view in enumerate(views) if (view.host, view.gpus) == (own.host, own.gpus)]
    place, count = sharing.index(rank), len(own.gpus)
    if count < len(sharing):
        return [place % count] if count else []
    return list(range(place * count // len(sharing), (place + 1) * count // len(sharing)))


def crowding(views: Sequence[NodeView]) -> str | None:
    """Describe a node on which several ranks would have to share a GPU, or return None."""
    for (host, gpus), ranks in Counter((view.host, tuple(view.gpus)) for view in views).items():
        if 0 < len(gpus) < ranks:
            return f"{ranks} ranks on {host} see the same {len(gpus)} GPU{'s' * (len(gpus) > 1)}"
    return None


def are_confined(views: Sequence[NodeView]) -> bool:
    """Return whether ranks of one node are barred from each other's GPUs, as by --gpus-per-task."""
    return len({(s.host, tuple(s.reachable)) for s in views}) > len({s.host for s in views})


def choose_threads(views: Sequence[NodeView]) -> int:
    """Return the number of threads that every rank should use.

    A rank's share is its cores, divided among the ranks that may run on them. All ranks take the
    smallest share, since that rank sets the pace in any case. The threads also shape the compiled
    program, and CPU ranks whose programs differ cannot talk to each other.
    """
    hosts: dict[str, list[set[int]]] = {}
    for view in views:
        hosts.setdefault(view.host, []).append(set(view.cores))
    shares = (
        len(own) // sum(not own.isdisjoint(other) for other in ranks)
        for ranks in hosts.values()
        for own in ranks
    )
    return max(min(shares), 1)


def narrow_binding(views: Sequence[NodeView], rank: int, cores: int) -> list[str]:
    """Return a warning if Open MPI has bound the ranks to at most half of a node's `cores`.

    By default it gives each of one or two ranks a single core.
    """
    host = views[rank].host
    used = {core for view in views if view.host == host for core in view.cores}
    return [
        f"mpirun has bound the ranks on {host} to {len(used)} of its {cores} cores. To use them "
        "all, give it --bind-to none, or --map-by slot:PE=N for N cores a rank."
    ] * (2 * len(used) <= cores)


def idle_resources(environment: Mapping[str, str]) -> list[str]:
    """Return a list with a warning if a Slurm job has several tasks but no `srun` started this."""
    tasks = environment.get("SLURM_NTASKS", "1")
    if detect(environment).launcher != "none" or tasks == "1" or "VMCSHARD_LAUNCHER" in environment:
        return []
    return [
        f"The Slurm job has {tasks} tasks, but this is one process. Put `srun` before the command."
        + (" Under `srun --pty` it needs --overlap." if "SLURM_PTY_PORT" in environment else "")
    ]
