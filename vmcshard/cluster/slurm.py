"""The batch script of `vmcshard submit`."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vmcshard import quantities
from vmcshard.errors import InputError, Interrupted

_CPUS_A_GPU = 4
# The variables that describe a job, and those among them that only say how to reach Slurm.
_OF_A_JOB = re.compile(
    r"(SLURMD?|SRUN|PMIX?)_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_OF_THE_SITE = re.compile(r"SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT|MPI_TYPE|TIME_FORMAT)")

_SCRIPT = """\
#!/bin/bash
{directives}

script=$(realpath "$0")
{setup}
cd {directory} || exit 1

# scancel and pre-emption send TERM. Stay until the ranks have written their checkpoint.
trap 'told_to_end=1' TERM
{command} &
step=$!
until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done
wait "$step" 2>/dev/null; last=$?
((last == 127)) || status=$last

# The last job of an array has the number of the whole array, so it is named by its task.
job=$SLURM_JOB_ID
[[ -z ${{SLURM_ARRAY_TASK_ID:-}} ]] || job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID

# {stopped} means "stopped after a checkpoint". A job that Slurm no longer counts as running was
# cancelled, or was pre-empted and is requeued by Slurm itself. Without an answer, TERM tells.
is_running() {{
    for pause in 1 2 4; do
        state=$(squeue -h -j "$job" -o %T) && {{ [[ $state == RUNNING ]]; return; }}
        sleep $pause
    done
    [[ -z ${{told_to_end:-}} ]]
}}

if ((status == {stopped})) && is_running; then
    starts=$((${{SLURM_RESTART_COUNT:-0}} + ${{VMCSHARD_EARLIER_STARTS:-0}}))
    if ((starts >= {requeues})); then
        echo "vmcshard: not finished after {requeues} requeues; submit again to go on" >&2
    elif echo "vmcshard: requeueing job $job"; ! scontrol requeue "$job"; then
        echo "vmcshard: it cannot be requeued, so a new job follows it"
        VMCSHARD_EARLIER_STARTS=$((starts + 1)) env -u SLURM_RESTART_COUNT sbatch --export=ALL \\
            {options} \\
            ${{SLURM_ARRAY_TASK_ID:+"--array=$SLURM_ARRAY_TASK_ID"}} "$script" && status=0
    fi
fi
exit "$status"
"""


def minutes(time: str) -> int:
    """Return a time limit in whole minutes, from one of Slurm's forms or a duration like "12h"."""
    match = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,7})(?::(\d\d?))?(?::(\d\d?))?", time)
    if not match:
        return math.ceil(quantities.seconds("--time", time) / 60)
    days, first, second, third = (int(part or 0) for part in match.groups())
    if match[1] or match[4]:
        total = 86400 * days + 3600 * first + 60 * second + third
    else:
        total = 60 * first + second
    if not total:
        raise InputError('--time must be above zero, such as "12h" or "12:00:00".')
    return math.ceil(total / 60)


def environment_for_sbatch(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without the variables of a job that this process runs in, if any.

    A new job would inherit them. Two limits on its memory are fatal, and srun would bind its tasks
    to the other job's cores.
    """
    is_inside = "SLURM_JOB_ID" in environment
    return {
        name: value
        for name, value in environment.items()
        if not (is_inside and _OF_A_JOB.fullmatch(name)) or _OF_THE_SITE.fullmatch(name)
    }


def _directive(option: str) -> str:
    """Return the #SBATCH line for an option, with its value quoted if need be.

    sbatch reads quotes and backslashes in these lines, but expands nothing.
    """
    if not option.startswith("-") or re.search(r"[\x00-\x1f]", option):
        raise InputError(
            f"{option!r} is not an sbatch option on one line. Write it as --sbatch=--mem=16G."
        )
    name, separator, value = re.split(r"([= ]|$)", option, maxsplit=1)
    if not re.fullmatch(r"[\w%@:,./+=-]*", value):
        value = '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return f"#SBATCH {name}{separator}{value}"


@dataclass(frozen=True)
class Job:
    """A Slurm job: the command that it runs, and the resources that it asks for."""

    command: Sequence[str]
    directory: str
    name: str
    nodes: int
    tasks_per_node: int
    cpus_per_task: int | None
    gpus_per_node: str | None
    minutes: int
    """The time limit of one allocation."""
    margin: float | None
    """The seconds before the limit at which the ranks are told to stop, or None for the default."""
    array: int | None
    """The number of array jobs that share the points of a scan, or None for a single job."""
    requeues: int
    """The most times that the job requeues itself before it gives up."""
    partition: str | None
    account: str | None
    extra: Sequence[str]
    """Further options for sbatch, as the user wrote them."""
    setup: Sequence[str]
    """Shell lines that run before the command."""

    def _extra(self, pattern: str) -> re.Match | None:
        """Return the match of `pattern` with the first extra option that it fits, or None."""
        return next(filter(None, (re.match(pattern, option) for option in self.extra)), None)

    @property
    def gpus(self) -> int:
        """Return the number of GPUs on each node, whichever option asked for them."""
        if self.gpus_per_node:
            counts = [part.rpartition(":")[2] for part in self.gpus_per_node.split(",")]
            if not all(map(str.isdecimal, counts)):
                raise InputError(f"--gpus-per-node takes N or TYPE:N, not {self.gpus_per_node!r}.")
            return sum(map(int, counts))
        if match := self._extra(r"--gpus-per-task[= ](?:.*:)?(\d+)$"):
            return int(match[1]) * self.tasks_per_node
        if match := self._extra(r"(?:--gpus[= ]|-G ?)(?:.*:)?(\d+)$"):
            return math.ceil(int(match[1]) / self.nodes)
        match = self._extra(r"(?:--gpus-per-node[= ]|--gres[= ](?:.*,)?gpu:?)(?:[^,]*:)?(\d*)(,|$)")
        return int(match[1] or 1) if match else 0

    @property
    def cpus(self) -> int | None:
        """Return the number of CPUs per task, or None to leave it to Slurm or an extra option.

        A task with GPUs gets several CPUs per GPU, unless the user chose a number. Slurm's default
        of one CPU would have to compile for and drive all of the task's GPUs.
        """
        if self.cpus_per_task or not self.gpus or self._extra(r"--cpus-per-(task|gpu)|-c"):
            return self.cpus_per_task
        return _CPUS_A_GPU * math.ceil(self.gpus / self.tasks_per_node)

    def options(self) -> list[str]:
        """Return the options for sbatch, each with its value."""
        limit = 60 * self.minutes
        margin = math.ceil(self.margin or min(limit / 6, 300))
        if margin >= min(limit, 65536):
            raise InputError("--margin must be shorter than --time, and than 18 hours.")
        values = {
            "job-name": self.name,
            "nodes": self.nodes,
            "ntasks-per-node": self.tasks_per_node,
            "cpus-per-task": self.cpus,
            "gpus-per-node": self.gpus_per_node,
            "time": f"{self.minutes // 60:02d}:{self.minutes % 60:02d}:00",
            "partition": self.partition,
            "account": self.account,
            "array": self.array and f"0-{self.array - 1}",
            "signal": f"USR1@{margin}",
            "open-mode": "append",
        }
        own = [f"--{name}={value}" for name, value in values.items() if value is not None]
        return [*own, "--requeue", *self.extra]

    def arguments(self) -> list[str]:
        """Return `options` for sbatch's command line, where no SBATCH_* variable overrides them."""
        parts = (re.split(r"([= ]|$)", option, maxsplit=1) for option in self.options())
        words = ([name, value] if by == " " else [name + by + value] for name, by, value in parts)
        return [word for some in words for word in some]

    def script(self) -> str:
        """Return the batch script, which stops the ranks before the limit and requeues the job."""
        srun = ["srun", "--kill-on-bad-exit=0", "--wait=60", "--export=ALL"]
        if self.cpus:
            srun.append(f"--cpus-per-task={self.cpus}")  # some versions do not inherit it
        if self.gpus and not self._extra("--(gpu|tres)-bind"):
            srun.append("--gpu-bind=none")  # NCCL must see the GPUs of a node's other tasks
        part = f' --part="$SLURM_ARRAY_TASK_ID/{self.array}"' if self.array else ""
        return _SCRIPT.format(
            directives="\n".join(map(_directive, self.options())),
            options=shlex.join(self.arguments()),
            setup="".join(f"{line}\n" for line in ["set -e", *self.setup, "set +e"] if self.setup),
            directory=shlex.quote(self.directory),
            command=shlex.join([*srun, *self.command]) + part,
            stopped=Interrupted.status,
            requeues=self.requeues,
        ).replace("\n\n\n", "\n\n")
