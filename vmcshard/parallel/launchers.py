"""Who started this process, and which share of its node it should use. All of it is pure."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vmcshard.errors import InputError


@dataclass(frozen=True)
class Launch:
    launcher: str = "none"
    rank: int = 0
    size: int = 1


def detect(environment: Mapping[str, str]) -> Launch:
    """Innermost launcher first: `mpirun` inside an allocation inherits Slurm's variables.

    SLURM_NTASKS is not consulted, since a batch script has it without any `srun`.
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
    ]
    for launcher, rank, size in candidates:
        if rank in environment and size in environment:
            values = environment[rank], environment[size]
            if not all(map(str.isdecimal, values)) or int(values[0]) >= int(values[1]):
                raise InputError(
                    f"{rank}={values[0]} and {size}={values[1]} do not describe a rank of a job. "
                    "Unset them, or set VMCSHARD_LAUNCHER=none to run alone."
                )
            return Launch(launcher, *map(int, values))
    return Launch()


def expand_hosts(hostlist: str) -> list[str]:
    """Slurm's ``gpu[01-03,7],cpu5`` as a list of names."""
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
class Seat:
    """What one rank can see of its node."""

    host: str
    cores: Sequence[int]
    gpus: Sequence[str]
    """Names that tell GPUs apart even where every task numbers its own from 0."""


def choose_gpus(seats: Sequence[Seat], rank: int) -> list[int]:
    """Which of its visible GPUs a rank takes, so that none is idle and none needlessly shared.

    Ranks that see the same GPUs divide them. A rank with GPUs of its own takes them all.
    """
    own = seats[rank]
    sharing = [r for r, seat in enumerate(seats) if (seat.host, seat.gpus) == (own.host, own.gpus)]
    place, count = sharing.index(rank), len(own.gpus)
    if count < len(sharing):
        return [place % count] if count else []
    return list(range(place * count // len(sharing), (place + 1) * count // len(sharing)))


def choose_threads(seats: Sequence[Seat]) -> int:
    """A rank's cores, divided among the ranks that may run on them, on the rank with the fewest.

    That rank sets the pace in any case. The threads also shape the compiled program, and CPU ranks
    whose programs differ cannot talk to each other.
    """
    hosts: dict[str, list[set[int]]] = {}
    for seat in seats:
        hosts.setdefault(seat.host, []).append(set(seat.cores))
    shares = (
        len(own) // sum(not own.isdisjoint(other) for other in ranks)
        for ranks in hosts.values()
        for own in ranks
    )
    return max(min(shares), 1)


def idle_resources(environment: Mapping[str, str]) -> list[str]:
    """A warning for a batch script that asks for several tasks and then forgets `srun`."""
    tasks = environment.get("SLURM_NTASKS", "1")
    if detect(environment).launcher != "none" or tasks == "1" or "VMCSHARD_LAUNCHER" in environment:
        return []
    return [
        f"The Slurm job has {tasks} tasks, but this is one process. Put `srun` before the command."
    ]
