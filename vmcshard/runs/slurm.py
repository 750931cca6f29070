"""The batch script of `vmcshard submit`."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from vmcshard import quantities
from vmcshard.errors import InputError, Interrupted

_SCRIPT = """\
#!/bin/bash
{directives}

{setup}
cd {directory} || exit 1

# scancel and pre-emption send TERM. Stay until the ranks have written their checkpoint.
trap : TERM
{command} &
step=$!
until wait "$step"; status=$?; ! kill -0 "$step" 2>/dev/null; do :; done
wait "$step" 2>/dev/null; last=$?
((last == 127)) || status=$last

# The last job of an array has the number of the whole array, so it is named by its task.
job=$SLURM_JOB_ID
[[ -z ${{SLURM_ARRAY_TASK_ID:-}} ]] || job=${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID

# {stopped} means "stopped after a checkpoint". A job that Slurm no longer counts as running was
# cancelled, or was pre-empted and is requeued by Slurm itself.
if ((status == {stopped})) && [[ $(squeue -h -j "$job" -o %T) == RUNNING ]]; then
    if ((${{SLURM_RESTART_COUNT:-0}} < {requeues})); then
        echo "vmcshard: requeueing job $job"
        scontrol requeue "$job"
    else
        echo "vmcshard: not finished after {requeues} requeues; submit again to go on" >&2
    fi
fi
exit "$status"
"""


def minutes(time: str) -> int:
    """A limit in one of Slurm's forms, or as a duration such as "12h"."""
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


def _directive(option: str) -> str:
    """sbatch reads quotes and backslashes in these lines, but expands nothing."""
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
    command: Sequence[str]
    directory: str
    name: str
    nodes: int
    tasks_per_node: int
    cpus_per_task: int | None
    gpus_per_node: str | None
    minutes: int
    margin: float | None
    """Seconds before the limit at which the ranks are told to stop."""
    array: int | None
    """Jobs that share the points of a scan."""
    requeues: int
    partition: str | None
    account: str | None
    extra: Sequence[str]
    setup: Sequence[str]

    def script(self) -> str:
        limit = 60 * self.minutes
        margin = math.ceil(self.margin or min(limit / 6, 300))
        if margin >= min(limit, 65536):
            raise InputError("--margin must be shorter than --time, and than 18 hours.")
        values = {
            "job-name": self.name,
            "nodes": self.nodes,
            "ntasks-per-node": self.tasks_per_node,
            "cpus-per-task": self.cpus_per_task,
            "gpus-per-node": self.gpus_per_node,
            "time": f"{self.minutes // 60:02d}:{self.minutes % 60:02d}:00",
            "partition": self.partition,
            "account": self.account,
            "array": self.array and f"0-{self.array - 1}",
            "signal": f"USR1@{margin}",
            "open-mode": "append",
        }
        options = [f"--{name}={value}" for name, value in values.items() if value is not None]
        srun = ["srun", "--kill-on-bad-exit=0", "--wait=60", "--export=ALL"]
        if self.cpus_per_task:
            srun.append(f"--cpus-per-task={self.cpus_per_task}")  # some versions do not inherit it
        part = f' --part="$SLURM_ARRAY_TASK_ID/{self.array}"' if self.array else ""
        return _SCRIPT.format(
            directives="\n".join(map(_directive, [*options, "--requeue", *self.extra])),
            setup="".join(f"{line}\n" for line in ["set -e", *self.setup, "set +e"] if self.setup),
            directory=shlex.quote(self.directory),
            command=shlex.join([*srun, *self.command]) + part,
            stopped=Interrupted.status,
            requeues=self.requeues,
        ).replace("\n\n\n", "\n\n")
