"""Compiles each workload's step for a GPU that is not there, and counts what the card would do.

NetKet's step is compiled in the same way, but as one program and with one iteration of CG, which
flatters it. The time on paper has three parts: launches at 4 µs and waits at 20 µs; the operations
that rates.py counts, at the card's peak; and each launch's result, written and read once at the
memory's peak. It leaves out Python, and that a chain's proposals must follow each other.
It needs the extra "cuda12" or "cuda13".
"""

import argparse
import os
import tomllib
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["NETKET_SHARDING"] = "0"

import harness
import jax
import netket_peer
import rates

from vmcshard.engine import build, report
from vmcshard.parallel import compiler, launches, mesh, targets
from vmcshard.runfile import execution, reader

CASES = {
    "pair-10x10": [],
    "pair-10x10, 8,192 samples": ["sampler.samples=8192"],
    "heisenberg-10x10": [],
    "projected-6x6": [],
    "deep-6x6": [],
}
LAUNCH, WAIT = 4e-6, 20e-6


def on_paper(simulation: Any, found: dict[str, Any], card: targets.Target) -> str:
    """The three parts in milliseconds, for an acceptance of a third."""
    space = simulation.problem.space
    counts = rates.operations(simulation, space.to_values(space.probes(32)), 1 / 3)
    peak = card.cores * card.lanes * card.gigahertz * 1e9
    parts = (
        found["launches"] * LAUNCH + found["host_waits"] * WAIT,
        sum(count / (1 + single) for count, single in counts) / peak,
        2 * found["bytes_written"] / card.bandwidth,
    )
    return " + ".join(f"{1e3 * part:.2g}" for part in parts)


def ours(name: str, settings: list[str], card: str) -> list[Any]:
    plan = execution.preview(reader.read(harness.workload(name), settings))[0]
    simulation = build.build(plan, targets.devices(card, 1))
    found = report.launches(simulation)
    paper = on_paper(simulation, found, targets.TARGETS[card])
    return [*found["phases"].values(), found["launches"], found["host_waits"], paper]


def theirs(name: str, card: str) -> str:
    if name in ("pair-10x10", "projected-6x6"):
        return ""
    file = harness.workload(name)
    run = tomllib.loads(file.read_text())
    hamiltonian, state = netket_peer.build_state(run, file.parent, None)
    driver = netket_peer.build_driver(run, hamiltonian, state, "cg")

    def step(parameters: Any, chains: Any) -> Any:
        state.parameters, state.sampler_state = parameters, chains
        return driver.compute_loss_and_update(), state.sampler_state

    absent = mesh.make_mesh(targets.devices(card, 1))
    shapes = mesh.outline((state.parameters, state.sampler_state), absent, mesh.REPLICATED)
    with mesh.entered(absent):
        compiled = jax.jit(step).lower(*shapes).compile(compiler.GPU_OPTIONS)
    return f"{launches.count(compiled.as_text()).launches:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--target", choices=targets.TARGETS, default="h100")
    options = parser.parse_args()
    columns = ["Workload", "Sampling", "Local energy", "Update", "Launches", "Waits"]
    harness.print_table([*columns, "On paper (ms)", "NetKet's launches"], [])
    for case in options.cases:
        name = case.partition(",")[0]
        found = ours(name, CASES.get(case, []), options.target)
        harness.print_row([case, *found, theirs(name, options.target)])


if __name__ == "__main__":
    main()
