"""The `vmcshard shards` command, which shows and audits how a run was spread over devices."""

from typing import Any

from vmcshard.cli import common
from vmcshard.reports import audit
from vmcshard.storage.directory import RunDirectory

# The columns of the printed tables. The last has a row for each rank, the others for each device.
_SHARD = ["rank", "host", "device", "chains", "samples", "shard_shape", "fully_addressable"]
_WALKERS = ["rank", "host", "device", "walkers", "guide", "hops", "received"]
_RANK = [
    "rank",
    "host",
    "step",
    "samples_per_second",
    "acceptance",
    "memory_mib",
    "computing",
    "waiting",
]


def _range(ends: list[int]) -> str:
    return "[{}, {})".format(*ends)


def _block(entry: dict[str, Any]) -> list[Any]:
    """Return the table's row for one device's block of the Gram matrix."""
    columns = [_range(ends) for ends in entry["columns"]]
    if len(columns) > 4:  # they are evenly spaced
        columns[2:-1] = ["…"]
    where = entry["rank"], entry["device"], entry["place"]
    return [*where, _range(entry["rows"]), " ".join(columns), entry["shape"]]


def shards(directory: common.Directory, as_json: common.Json = False) -> None:
    """Show how a run's chains and samples were divided among its devices.

    An audit checks that each chain was held once, that the random streams were distinct, and that
    all devices had the same parameters. The exit status is 1 if it fails.
    """
    report = audit.report(RunDirectory(directory))
    found = report["audit"]
    if as_json:
        common.print_json(report)
    else:
        rows = [s | {"chains": _range(s["chains"])} for s in report["shards"]]
        for columns, entries in ((_SHARD, rows), (_RANK, report["ranks"])):
            titles = [column.replace("_", " ") for column in columns]
            common.print_table(titles, [[entry.get(c) for c in columns] for entry in entries])
            print()
        if blocks := report["gram"]:
            print("Gram matrix, on a grid of {} × {} devices:".format(*blocks[0]["grid"]))
            titles = ["rank", "device", "place", "rows, by chain", "columns, by chain", "shape"]
            common.print_table(titles, [_block(entry) for entry in blocks])
            print()
        if walkers := [w | {"walkers": _range(w["walkers"])} for w in report["walkers"]]:
            print(f"{walkers[0]['total']} walkers, and how many each device received from others:")
            common.print_table(_WALKERS, [[entry.get(c) for c in _WALKERS] for entry in walkers])
            print()
        for sharding in sorted({shard.get("sharding", "") for shard in rows}):
            print(f"sharding: {sharding}")
        if report["straggler"] is not None:
            print(f"straggler: rank {report['straggler']}; the other ranks wait for it")
        print(
            f"audit {'ok' if found['ok'] else 'FAILED'}: {found['assigned']} samples assigned, "
            f"{found['drawn']} drawn",
            *(found["problems"] or ["every chain held once, streams distinct, parameters equal"]),
            sep="\n  ",
        )
    if not found["ok"]:
        raise SystemExit(1)
