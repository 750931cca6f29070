"""`vmcshard submit`."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from vmcshard import quantities
from vmcshard.cli import common
from vmcshard.errors import InputError
from vmcshard.runs import slurm


def _count(text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, min=1, metavar="N", help=text)


def submit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A run file, or a script ending in .py.")
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARG...]", help="For a script.")
    ] = None,
    nodes: Annotated[int, _count("Nodes.")] = 1,
    tasks_per_node: Annotated[
        int, _count("Ranks on each node.", "--tasks-per-node", "--tasks")
    ] = 1,
    cpus_per_task: Annotated[int | None, _count("Cores for each rank.")] = None,
    gpus_per_node: Annotated[
        str | None,
        typer.Option("--gpus-per-node", "--gpus", metavar="[TYPE:]N", help="GPUs on each node."),
    ] = None,
    time: Annotated[str, typer.Option(help="Limit of one allocation: 12h or 12:00:00.")] = "1h",
    margin: Annotated[
        str | None,
        typer.Option(help="Stop this long before the limit. [default: a sixth of it, at most 5m]"),
    ] = None,
    max_requeues: Annotated[int, typer.Option(min=0, metavar="N", help="Then give up.")] = 100,
    array: Annotated[
        int | None, _count("Jobs that share a scan. [default: one a point; 1 with warm_start]")
    ] = None,
    partition: Annotated[str | None, typer.Option(help="Slurm partition.")] = None,
    account: Annotated[str | None, typer.Option(help="Slurm account.")] = None,
    name: Annotated[str | None, typer.Option(help="Job name. [default: the file's stem]")] = None,
    sbatch: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="A further option for sbatch.")
    ] = None,
    setup: Annotated[
        list[str] | None, typer.Option(metavar="LINE", help="A shell line to run first.")
    ] = None,
    output: common.Output = None,
    overrides: common.Overrides = None,
    devices: common.Devices = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the script and stop.")] = False,
) -> None:
    """Submit a Slurm job that checkpoints before its time limit and requeues until it is done."""
    options = [f"--devices={devices}"] if devices else []
    if file.suffix == ".py":
        if output or overrides or array:
            raise InputError(
                "--output, --set and --array are for run files. Give a script's arguments after --."
            )
        if not file.is_file():
            raise InputError(f"The script {file} does not exist. Check the path.")
        command = ["launch", *options, str(file.absolute()), *(arguments or [])]
    else:
        if arguments:
            raise InputError(f"A run file takes no arguments such as {arguments[0]!r}. Use --set.")
        array = _checked_array(file, overrides or [], array)
        options += [f"--output={(output or common.default_output(file)).absolute()}"]
        command = ["run", str(file.absolute()), *options, *(f"--set={o}" for o in overrides or [])]
    script = slurm.Job(
        command=[sys.executable, "-P", "-m", "vmcshard", *command],
        directory=str(Path.cwd()),
        name=name or file.stem,
        nodes=nodes,
        tasks_per_node=tasks_per_node,
        cpus_per_task=cpus_per_task,
        gpus_per_node=gpus_per_node,
        minutes=slurm.minutes(time),
        margin=quantities.seconds("--margin", margin) if margin else None,
        array=array,
        requeues=max_requeues,
        partition=partition,
        account=account,
        extra=sbatch or [],
        setup=setup or [],
    ).script()
    if dry_run:
        print(script, end="")
        return
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH. Submit from a login node, or use --dry-run.")
    answer = subprocess.run(["sbatch"], input=script, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise InputError(f"sbatch refused the job: {answer.stderr.strip()}")
    print(answer.stderr, end="", file=sys.stderr)
    print(answer.stdout, end="")


def _checked_array(file: Path, overrides: list[str], array: int | None) -> int | None:
    """A mistake should show now, not after a night in the queue. No factory is run."""
    from vmcshard.runfile import scan

    content = scan.read(file, overrides)
    if array and not isinstance(content, scan.Scan):
        raise InputError(f"--array is for a scan, and {file} has no [scan] table.")
    runs = list(scan.runs_of(content).values())
    if all(run.hamiltonian.factory is None for run in runs):
        from vmcshard.runfile import build

        build.check_any(runs)
    if not isinstance(content, scan.Scan):
        return None
    # Slurm's default MaxArraySize.
    return min(array or (1 if content.warm_start else 1000), len(runs))
