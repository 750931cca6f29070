"""The `vmcshard` command. Commands import JAX only when they need it, so `--help` is quick."""

import atexit
import contextlib
import gc
import sys
from typing import Annotated

import typer

from vmcshard import terminal, version
from vmcshard.cli import (
    check,
    curve,
    doctor,
    exact,
    extrapolate,
    launch,
    measure,
    plot,
    recipe,
    run,
    shards,
    status,
    submit,
)
from vmcshard.cluster import watchdog
from vmcshard.errors import InputError, RunError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(run.run)
app.command(context_settings=launch.PASS_THROUGH)(launch.launch)
app.command()(check.check)
app.command()(recipe.recipe)
app.command()(exact.exact)
app.command()(submit.submit)
app.command()(doctor.doctor)
app.command()(status.status)
app.command()(shards.shards)
app.command()(measure.measure)
app.command()(plot.plot)
app.command()(extrapolate.extrapolate)
app.command()(curve.curve)


@app.callback(invoke_without_command=True)
def _options(
    asked: Annotated[bool, typer.Option("--version", help="Print the version, and exit.")] = False,
) -> None:
    """Distributed variational Monte Carlo for spin Hamiltonians."""
    if asked:
        print(version.in_words())
        raise typer.Exit


def main() -> None:
    """Run the command line, and turn an InputError or RunError into a message and exit status."""
    # Importing and tracing create millions of long-lived objects, which the garbage collector
    # would otherwise scan again and again without freeing any.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    terminal.reserve_descriptors()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # batch nodes may have an ASCII locale
    try:
        with contextlib.redirect_stderr(terminal.stderr()):
            typer.main.get_command(app)(prog_name="vmcshard")
    except (InputError, RunError) as error:
        watchdog.fail(str(error), error.status)
