"""Compares how well a sweep decorrelates in vmcshard and in NetKet, on the same trained state.

Both draw the same number of chains and samples, and one estimator gives the integrated
autocorrelation time of the local energy from the spread between chains.
"""

import argparse
import tempfile

import harness
import netket as nk
import numpy as np

import vmcshard
from vmcshard.results.result import final_state_of
from vmcshard.sampling.blur import BORN


def tau(values: np.ndarray) -> str:
    chains, length = values.shape
    ratio = length * values.real.mean(axis=1).var(ddof=1) / values.real.var()
    return f"{(ratio - 1) / 2:.2f} ± {ratio / np.sqrt(2 * chains):.2f}"


def compare(name: str, steps: int, length: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--set=steps={steps}", "--set=measure.samples=1", f"--output={folder}"]
        harness.check([*harness.VMCSHARD, "run", harness.workload(name), *options])
        result = vmcshard.load(folder, trust=True)
    final = final_state_of(result)
    simulation, space = final.simulation, final.problem.space
    programs, chains = simulation.programs, simulation.layout.chains

    def energies(spins: np.ndarray) -> np.ndarray:
        placed = simulation.layout.scatter(np.asarray(spins, np.int8))
        local = programs.local_values(result.parameters, programs.operators[:1], placed, None, BORN)
        return simulation.layout.collect(local.values[0])

    length *= max(512 // chains, 1)
    batches = final.measurement.born.draws(chains * length)
    ours = np.concatenate([simulation.layout.collect(batch.spins) for batch in batches], axis=1)
    state = result.to_netket()
    options = {"n_chains": chains, "sweep_size": simulation.plan.last.sampling.sweep}
    if space.total is None:
        state.sampler = nk.sampler.MetropolisLocal(space.hilbert, **options)
    else:
        state.sampler = nk.sampler.MetropolisExchange(
            space.hilbert, graph=simulation.problem.graph, **options
        )
    theirs = state.sample(chain_length=length, n_discard_per_chain=10)
    return [name, tau(energies(theirs)), tau(energies(ours[:, :length]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=["heisenberg-10x10", "j1j2-6x6", "ising-80k"]
    )
    parser.add_argument("--steps", type=int, default=40, help="of training")
    parser.add_argument("--length", type=int, default=32, help="samples a chain")
    options = parser.parse_args()
    rows = [compare(name, options.steps, options.length) for name in options.workloads]
    harness.print_table(["Workload", "τ, NetKet", "τ, vmcshard"], rows)


if __name__ == "__main__":
    main()
