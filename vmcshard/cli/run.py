"""The `vmcshard run` command, which runs or resumes a run file or a scan."""

import contextlib
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vmcshard import terminal
from vmcshard.cli import common
from vmcshard.cluster import signals, startup, watchdog
from vmcshard.errors import InputError
from vmcshard.storage.scan_directory import ScanDirectory

if TYPE_CHECKING:
    from vmcshard.results.result import Result


def _part(text: str) -> tuple[int, int]:
    """Parse the I/N of --part, and return (I, N)."""
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"--part takes I/N with I from 0 to N − 1, such as 0/4, not {text!r}.")
    return int(match[1]), int(match[2])


def _print_result(result: "Result", output: Path) -> None:
    from vmcshard.storage import observed

    lines = [f"energy  {result.energy}"]
    lines += [f"refined {result.refined}"] if result.refined else []
    lines += [] if result.v_score is None else [f"V-score {result.v_score:.3g}"]
    lines += observed.in_words(result.observables)
    print(*lines, f"{result.steps} steps; results are in {output}", sep="\n", flush=True)


def run(
    file: common.RunFile,
    output: common.Output = None,
    overrides: common.Overrides = None,
    devices: common.Devices = None,
    processes: common.Processes = None,
    part: Annotated[
        str | None,
        typer.Option(
            metavar="I/N",
            help="Run only every N-th point of a scan, from point I (counted from 0).",
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings.")] = False,
) -> None:
    """Optimise the state that a run file describes, or resume its run.

    The same command line works under srun and mpirun.
    """
    signals.listen()
    from vmcshard.runfile import scan

    content, share = scan.read(file, overrides or []), _part(part or "0/1")
    output = output or common.default_output(file)
    if not isinstance(content, scan.Scan) and (part or ScanDirectory(output).exists):
        what = "--part is for a scan" if part else f"{output} holds a scan"
        raise InputError(f"{what}, and {file} has no [scan] table.")
    common.join(devices, processes)
    # A batch job's two streams share one file, and its disk may be full.
    stdout = terminal.Forgiving(sys.stdout)
    with signals.promptly(watchdog.stop_now), contextlib.redirect_stdout(stdout):
        common.import_igraph_alone()
        from vmcshard.runfile import execution, scanning

        if isinstance(content, scan.Scan):
            scanning.run_scan(content, output, share, quiet)
        else:
            result = execution.execute(content, output, quiet)
            if startup.rank_info().rank == 0 and not quiet:
                _print_result(result, output)
    signals.forget()  # nothing is left to stop
