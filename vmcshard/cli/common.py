"""The options, start-up and output helpers that several commands share."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from vmcshard.cluster import spawn, startup
from vmcshard.errors import InputError
from vmcshard.files import strict, write_whole

RunFile = Annotated[Path, typer.Argument(metavar="FILE", help="Read this TOML run file.")]
Directory = Annotated[
    Path, typer.Argument(metavar="DIR", help="Read the results in this directory.")
]
Output = Annotated[
    Path | None,
    typer.Option(
        "--output",
        metavar="DIR",
        help="Write the run to this directory. [default: runs/NAME for NAME.toml]",
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a key, such as sampler.samples=4096."
    ),
]
Devices = Annotated[
    int | None,
    typer.Option(
        min=1, max=startup.MOST_DEVICES, metavar="N", help="Use N CPU devices in each process."
    ),
]
Processes = Annotated[
    int | None,
    typer.Option(
        min=1, max=spawn.MOST_PROCESSES, metavar="N", help="Start N ranks on this machine."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]


def default_output(file: Path) -> Path:
    return Path("runs") / file.stem


def join(devices: int | None, processes: int | None, use_device_per_core: bool = True) -> None:
    """Start JAX and join this process to the other ranks of the job.

    With more than one of `processes`, this process starts that many ranks, supervises them and
    exits, so the call returns only in the ranks. With `use_device_per_core` and no `devices`, a
    lone process gets a CPU device for each core.
    """
    if spawn.is_child():
        spawn.follow_parent()
    elif processes and processes > 1:
        raise SystemExit(spawn.run_ranks(processes, sys.argv[1:]))
    if use_device_per_core and devices is None:
        startup.use_device_per_core()
    startup.initialize(devices=devices)


def import_igraph_alone() -> None:
    """Import igraph, which NetKet needs, without letting it spend a second on matplotlib."""
    if "matplotlib" not in sys.modules:
        sys.modules["matplotlib"] = None  # type: ignore[assignment]
        try:
            import igraph  # noqa: F401
        finally:
            del sys.modules["matplotlib"]


def figure_format(output: Path, option: str) -> str:
    """Return "png", "pdf" or "svg" from the file's suffix, or refuse it under the name `option`."""
    if (kind := output.suffix.lower().removeprefix(".")) not in ("png", "pdf", "svg"):
        raise InputError(f"{option} must end in .png, .pdf or .svg, not {output.name!r}.")
    return kind


def save_figure(figure: Any, output: Path) -> None:
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise InputError(f"The figure must be a file in an existing directory, not {output}.")
    picture = io.BytesIO()
    figure.savefig(picture, format=figure_format(output, "The figure"), dpi=130)
    write_whole(output, picture.getvalue())


def print_json(value: Any) -> None:
    """Print the value as strict JSON, in which NaN and infinities become null."""
    print(json.dumps(strict(value), indent=2, allow_nan=False))


def print_table(columns: list[str], rows: list[list[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text("-" if cell is None else str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)
