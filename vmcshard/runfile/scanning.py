"""Runs the points of a scan in turn."""

import functools
import json
import signal
import time
from pathlib import Path

import jax

from vmcshard import terminal
from vmcshard.cluster import signals, startup, watchdog
from vmcshard.cluster.dealing import shard
from vmcshard.cluster.voting import vote
from vmcshard.errors import InputError, Interrupted, RunError
from vmcshard.files import write_whole, writing
from vmcshard.parallel import activity, exchange
from vmcshard.reports import scan_status, staleness
from vmcshard.results.result import Result
from vmcshard.runfile import build, directions, execution
from vmcshard.runfile.scan import Point, Scan
from vmcshard.runfile.schema import RunFile
from vmcshard.storage.directory import RunDirectory
from vmcshard.storage.scan_directory import ScanDirectory


def _say(text: str, quiet: bool = False) -> None:
    """Print a message on rank 0 only, unless `quiet` is set."""
    if jax.process_index() == 0 and not quiet:
        terminal.tell(text)


def _is_done(point: Point, place: RunDirectory) -> bool:
    """Return whether the point has finished, and its run file and inputs are unchanged since."""
    if not (place.result.is_file() and place.settings.is_file()):
        return False
    try:
        settings = place.read_settings()
    except InputError:  # running the point will report the error
        return False
    run, inputs = point.run, settings.get("inputs", {})
    # Runs up to format 2 store no digests, and their bonds may point the other way. Only running
    # the point again can tell whether they still match the file.
    if settings["format"] < 3 and (run.lattice.file or run.factories or directions.directed(run)):
        return False
    if staleness.changes(settings) or staleness.digests(inputs) != inputs:
        return False
    stored = settings.get("source") or {}
    now = json.loads(json.dumps(run.model_dump(exclude_none=True), default=str))
    keys = RunFile.model_fields.keys() - {"init_from"}
    return all(stored.get(key) == now.get(key) for key in keys)


def _neighbour(point: Point, scan: Scan, directory: ScanDirectory) -> str | None:
    """Return the directory of a finished point to warm-start from, or None if there is none.

    It is the nearest earlier point that differs in exactly one value, which must not be the seed.
    """
    for other in reversed(scan.points[: scan.points.index(point)]):
        differing = [key for key in point.values if point.values[key] != other.values[key]]
        place = directory.point(other.name)
        if len(differing) == 1 and differing != ["seed"] and place.result.is_file():
            return str(place.path)
    return None


def _result(point: Point, scan: Scan, directory: ScanDirectory, quiet: bool) -> Result:
    """Run one point and return its result. If its warm start is refused, start it afresh."""
    output = directory.point(point.name).path
    source = scan.warm_start and exchange.on_first_rank(lambda: _neighbour(point, scan, directory))
    if source:
        warm = point.run.model_copy(update={"init_from": source})
        try:
            return execution.execute(warm, output, quiet)
        except InputError as error:
            _say(f"no warm start from {Path(source).name}: {error}")
    return execution.execute(point.run, output, quiet)


def _note_failure(directory: ScanDirectory, point: Point, text: str | None) -> None:
    """Write the reason for a point's failure to its directory, or clear it if `text` is None."""
    path = directory.point(point.name).failure
    with writing(path):
        path.unlink(missing_ok=True)
        if text is not None:
            path.parent.mkdir(exist_ok=True)
            write_whole(path, text.encode(errors="replace") + b"\n")


def _attempt(point: Point, scan: Scan, directory: ScanDirectory, quiet: bool) -> str | None:
    """Run the point, and return the reason why it failed, or None if it succeeded."""
    try:
        result = _result(point, scan, directory, quiet)
        if jax.process_index() == 0 and not quiet:
            refined = f"  refined {result.refined}" if result.refined else ""
            print(f"{point.name}  energy {result.energy}{refined}", flush=True)
    except Exception as error:
        expected = isinstance(error, InputError | RunError)
        if not expected and jax.process_count() > 1:
            raise  # the error may be on this rank alone, and the others cannot be told
        failure = str(error) if expected else f"{type(error).__name__}: {error}"
        _say(f"error at {point.name}: {failure}")
        return failure
    finally:
        jax.clear_caches()  # each point has its own programs
    return None


def _stop_on_signal(following: Point) -> None:
    """Raise Interrupted if any rank has received a signal to stop. Every rank must call this."""
    if number := vote().signal:
        _say(f"stopped by {signal.Signals(number).name} before {following.name}; rerun to go on")
        signals.forget()
        raise Interrupted


def run_scan(scan: Scan, output: Path, part: tuple[int, int], quiet: bool) -> None:
    """Run the unfinished points of a scan, and keep summary.csv up to date.

    `part` = (i, n) selects every n-th point from the i-th on, counted from 0. A failed point does
    not stop the others, and a RunError at the end lists the failures.
    """
    directory, first = ScanDirectory(output.absolute()), jax.process_index() == 0
    own = shard(scan.points, index=part[0], count=part[1])
    startup.check_gpus()
    if own and not directory.exists and own[0].run.hamiltonian.factory is None:
        execution.first_that_passes(functools.partial(build.check_problem, p.run) for p in own)
    exchange.on_first_rank(lambda: directory.declare({p.name: p.values for p in scan.points}))
    done = exchange.on_first_rank(lambda: [_is_done(p, directory.point(p.name)) for p in own])
    failed, begun, summary_due = [], False, 0.0
    summarise = functools.partial(scan_status.write_summary, directory)
    watchdog.on_term.extend([summarise] * first)
    try:
        for number, (point, finished) in enumerate(zip(own, done, strict=True), 1):
            failure = None
            if finished:
                _say(f"point {number} of {len(own)}, {point.name}: finished already", quiet)
            else:
                if begun:  # the first point makes a step even if a signal has arrived
                    _stop_on_signal(point)
                _say(f"point {number} of {len(own)}: {point.name}", quiet)
                failure, begun = _attempt(point, scan, directory, quiet), True
                failed += [point.name] * (failure is not None)
            if first:
                _note_failure(directory, point, failure)
            if first and not finished and (now := time.perf_counter()) > summary_due:
                with activity.doing("compiling"):
                    summarise()
                # The summary reads every point, so limit it to a fiftieth of the scan's time.
                summary_due = now + 50 * (time.perf_counter() - now)
    finally:
        if first:
            watchdog.on_term.remove(summarise)
            with activity.doing("compiling"):
                summarise()
    exchange.share(None)  # wait until rank 0 has written the summary
    if failed:
        raise RunError(
            f"{len(failed)} of {len(own)} points failed: {', '.join(failed[:10])}. The others are "
            f"in {directory.summary}. Rerunning tries only the failed ones."
        )
    _say(f"the table of results is {directory.summary}", quiet)
