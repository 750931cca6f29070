"""`vmcshard check`."""

import contextlib
import sys

from vmcshard.cli import common
from vmcshard.parallel import memory, startup
from vmcshard.quantities import format_size


def check(
    file: common.RunFile,
    overrides: common.Overrides = None,
    devices: common.Devices = None,
    as_json: common.Json = False,
) -> None:
    """Validate a run file, and print its sizes, solver, shards and memory. Nothing is run.

    With --devices N, the plan is the one for a job of N CPU devices in all.
    """
    from vmcshard.runfile import reader

    table = reader.read(file, overrides or [])
    startup.initialize(devices=devices)

    from vmcshard.planning.setup import Setup
    from vmcshard.runfile import build

    with contextlib.redirect_stdout(sys.stderr):  # a factory may print
        setup = Setup(build.request_of(table))
        needed = setup.compile()
    layout, settings = setup.layout, setup.settings
    on_host = len(layout.mesh.local_devices) if setup.shapes.on_cpu else 0
    # This process has imported and compiled all that a run would, so only the arrays are missing.
    process = memory.peak_resident() + on_host * needed
    ranges = [layout.chain_range(device) for device in range(layout.devices)]
    shards = [{"chains": [a, b], "samples": (b - a) * setup.walk.samples} for a, b in ranges]
    if as_json:
        facts = {
            "sites": setup.problem.space.sites,
            "bonds": setup.problem.graph.n_edges,
            "parameters": setup.coordinates.count,
            "solver": settings["optimizer"].get("solver"),
            "shards": shards,
            "memory": {"device": needed, "budget": setup.budget, "process": process},
        }
        common.print_json({**facts, "warnings": setup.warnings, "settings": settings})
        return
    print(*setup.notes, *(f"warning: {text}" for text in setup.warnings), sep="\n")
    print(
        f"shards: {layout.devices} of up to {layout.per_device} chains and "
        f"{shards[0]['samples']} samples"
    )
    print(
        f"memory a device: {format_size(needed)} of arrays; the budget is {format_size(setup.budget)}"
    )
    print(f"memory of the process: {format_size(process)} at its peak, with Python and JAX")
