"""The `vmcshard measure` command, which measures observables on a saved state."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from warnings import catch_warnings

import typer

from vmcshard import terminal
from vmcshard.cli import common
from vmcshard.config.registry import OBSERVABLES
from vmcshard.config.run import GFMC, RENYI, Measuring, observable_name
from vmcshard.errors import InputError, RunError
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory

if TYPE_CHECKING:
    from vmcshard.results.final_state import FinalState
    from vmcshard.storage.observed import Observed

_NAMED = [*OBSERVABLES, GFMC]
_HELP = (
    f"Measure any of energy, {', '.join(_NAMED)} and {RENYI}, or the operator that "
    "FILE.py:FUNCTION returns."
)


def _name(text: str) -> str:
    """Return an observable's checked, standard name. A FILE.py:FUNCTION is returned as it is."""
    if ".py:" in text:
        return text
    return "energy" if text.lower() == "energy" else observable_name(text)


def _measure_run(
    directory: RunDirectory,
    names: list[str],
    regions: list[Any],
    asked: Measuring,
    stored: bool,
    trust: bool,
) -> tuple["FinalState", "Observed"]:
    """Load one run and measure the named observables. Return the loaded run and the values.

    `regions` holds the request for a Rényi entropy, if there is one. With `stored`, the run's
    stored samples are used in place of fresh ones.
    """
    from vmcshard.results.result import final_state_of
    from vmcshard.runfile import build, schema
    from vmcshard.runfile.loading import load

    result = load(directory.path, trust=trust)
    final = final_state_of(result)
    problem, units = final.problem, final.simulation.plan.config.units
    source = final.simulation.plan.config.source
    couplings = source["hamiltonian"].get("couplings") if source else None
    operators: dict[str, Any] = {"energy": problem.hamiltonian} if "energy" in names else {}
    for name in (name for name in names if ".py:" in name):
        table = schema.Observable(name=name.rpartition(":")[2], factory=str(Path(name).absolute()))
        operators[table.name] = build.from_factory(str(table.factory), couplings, problem)
        for note in build.unit_notes([table], units):
            print(note, file=sys.stderr)
    found: Observed = {}
    if asked.error:
        found = {
            n: result.expect(o, asked.samples, error=asked.error) for n, o in operators.items()
        }
        operators = {}
    named = [name for name in names if name in _NAMED] + regions
    return final, found | result.measure(*named, operators, samples=asked.samples, stored=stored)


def measure(
    directory: common.Directory,
    observables: Annotated[
        list[str] | None, typer.Argument(metavar="[OBSERVABLE]...", help=_HELP)
    ] = None,
    samples: Annotated[
        float | None,
        typer.Option(metavar="N", help="Draw N samples. [default: as many as the energy took]"),
    ] = None,
    error: Annotated[
        float | None,
        typer.Option(help="Sample the energy and operators until the error bar is this small."),
    ] = None,
    sites: Annotated[
        str | None, typer.Option(metavar="0,1,2", help="Take the entropy renyi2 of these sites.")
    ] = None,
    stored: Annotated[
        bool,
        typer.Option("--stored", help="Use the samples that store_samples saved, and draw none."),
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="Allow running the Python files that the run names.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save the values in this file. [default: DIR/observables.h5]"
        ),
    ] = None,
    devices: common.Devices = None,
    processes: common.Processes = None,
    as_json: common.Json = False,
) -> None:
    """Measure observables of a saved state, or of every finished point of a scan.

    Without names, it measures the energy, magnetization and correlations.
    """
    names = [_name(text) for text in observables or ["energy", "magnetization", "correlations"]]
    labels = [name.rpartition(":")[2] for name in set(names)]
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise InputError(f"Two observables are named {twice[0]}. Rename one of the functions.")
    asked = Measuring.of({"samples": samples, "error": error}, {})
    if (RENYI in names) != bool(sites and re.fullmatch(r"\d{1,6}([, ]+\d{1,6})*", sites)):
        raise InputError("renyi2 and --sites go together, as in: renyi2 --sites 0,1,2")
    regions = [{"name": RENYI, "sites": list(map(int, re.findall(r"\d+", sites)))}] if sites else []
    if error and (stored or regions or set(names) & set(_NAMED)):
        raise InputError("--error goes with fresh samples of energy or an operator. Use --samples.")
    scan = ScanDirectory(directory)
    runs: dict[Any, RunDirectory] = {None: RunDirectory(directory)}
    if scan.exists:
        runs = {n: scan.point(n) for n in scan.points() if scan.point(n).result.is_file()}
        if output or not runs:
            raise InputError("A scan is measured in its finished points, and takes no --output.")
    if output and (output.is_dir() or not output.absolute().parent.is_dir()):
        raise InputError(f"--output must be a file in an existing directory, not {output}.")
    if output and not os.access(output.absolute().parent, os.W_OK):
        raise InputError(f"Cannot write {output}: its directory is read-only. Name another.")
    for run in runs.values():
        run.read_settings()
    common.join(devices, processes)
    common.import_igraph_alone()

    from vmcshard.cluster import startup
    from vmcshard.parallel import exchange
    from vmcshard.results.final_state import ResultWarning
    from vmcshard.storage import observed

    first, report = startup.rank_info().rank == 0, {}
    for point, run in runs.items():
        # A factory may print. The run's warnings are silenced here and shown with the results.
        with (
            contextlib.redirect_stdout(sys.stderr),
            catch_warnings(action="ignore", category=ResultWarning),
        ):
            final, found = _measure_run(run, names, regions, asked, stored, trust)
        path = output or run.observables
        report[point] = {"step": final.steps, "observables": observed.summary(found)}
        report[point] |= {"file": str(path), "warnings": final.warnings}
        if first and not as_json:
            lines = [*observed.in_words(found), *(f"warning: {w}" for w in final.warnings)]
            print(*[point] * scan.exists, *lines, sep="\n", flush=True)
        if first:
            units = final.simulation.plan.config.units
            at_home = path.resolve() == run.observables.resolve()
            try:
                observed.update(path, found, final.identity, units, at_home)
            except RunError as error:
                report[point]["file"] = None
                cause = str(error).partition(". Earlier")[0]
                terminal.tell(f"warning: {cause}. To save the arrays, name a file with --output.")
            else:
                print(*[f"saved in {path}\n"] * (not as_json), end="", flush=True)
    exchange.share(None)  # wait until rank 0 has saved the values
    if first and as_json:
        common.print_json({"points": report} if scan.exists else report[None])
