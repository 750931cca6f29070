"""The `vmcshard shards` command, which shows and audits how a run was spread over devices."""

from vmcshard.cli import common
from vmcshard.reports import audit
from vmcshard.storage.directory import RunDirectory

# The columns of the two printed tables: one has a row for each device, and one for each rank.
_SHARD = ["rank", "host", "device", "chains", "samples", "shard_shape", "fully_addressable"]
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
        rows = [s | {"chains": "[{}, {})".format(*s["chains"])} for s in report["shards"]]
        for columns, entries in ((_SHARD, rows), (_RANK, report["ranks"])):
            titles = [column.replace("_", " ") for column in columns]
            common.print_table(titles, [[entry.get(c) for c in columns] for entry in entries])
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
