"""The `vmcshard doctor` command, which tests that the ranks of a job can work together."""

import os

from vmcshard.cli import common
from vmcshard.cluster import launchers


def doctor(
    devices: common.Devices = None, processes: common.Processes = None, as_json: common.Json = False
) -> None:
    """Test that the processes of a job can work together.

    It connects them, times a sum over all devices, and takes one step of a small run. Start it
    under a launcher, such as srun or mpirun.
    """
    common.join(devices, processes, use_device_per_core=False)
    common.import_igraph_alone()
    from vmcshard.cluster import health
    from vmcshard.runs import self_test

    report = {"launcher": launchers.detect(os.environ).launcher, **health.examine()}
    report["step"] = step = self_test.step()
    if launchers.detect(os.environ).rank:
        return
    if as_json:
        common.print_json(report)
        return
    print(f"launcher: {report['launcher']}; {len(report['ranks'])} ranks have met")
    rows = [
        [r["rank"], r["host"], r["cores"], " ".join(r["devices"]), r["jax"], r["kernels"]]
        for r in report["ranks"]
    ]
    common.print_table(["rank", "host", "cores", "devices", "jax", "kernels"], rows)
    for note in step["kernels"]:
        print(note)
    for entry in report["all_reduce"]:
        print(
            f"all-reduce of {entry['bytes']:,} bytes: {1e3 * entry['seconds']:.2f} ms, sum correct"
        )
    print(
        f"one step on {step['devices']} devices: {1e3 * step['seconds']:.1f} ms after "
        f"{step['compile_seconds']:.0f} s of compiling, energy correct"
    )
    for warning in report["warnings"]:
        print(f"warning: {warning}")
