"""Each phase's time, and its operations a second as a share of a large matrix product's.

Only the operations that a phase is made for count: an RBM's products over its hidden units, a
pair product's inverses, a network's matrix products, and the Gram matrix and its factorisation.
"""

import argparse
import math
import time
from typing import Any

import harness

from vmcshard.cluster import startup

PHASES = ("sampling", "local_energy", "jacobian", "solve")


def matrix_rate(dtype: str) -> float:
    import jax

    square, times = jax.numpy.ones((3072, 3072), dtype), []
    for _ in range(6):
        start = time.perf_counter()
        (square @ square).block_until_ready()
        times.append(time.perf_counter() - start)
    return 2 * len(square) ** 3 / min(times)


def products_in(jaxpr: Any) -> float:
    import jax.extend

    total = 0.0
    for equation in jaxpr.eqns:
        total += sum(map(products_in, jax.extend.core.jaxprs_in_params(equation.params)))
        if equation.primitive.name == "dot_general":
            summed, shape = (
                equation.params["dimension_numbers"][0][0],
                equation.invars[0].aval.shape,
            )
            total += 2 * equation.outvars[0].aval.size * math.prod(shape[axis] for axis in summed)
    return total


def operations(simulation: Any, spins: Any, acceptance: float) -> list[tuple[float, bool]]:
    """Of each phase, and whether they are in single precision."""
    import jax

    shapes, ansatz, method = simulation.shapes, simulation.ansatz, simulation.resources.method
    levels = jax.numpy.asarray(ansatz.space.to_levels(spins))
    buckets = simulation.programs.on_host[1][0].connect(levels)[1]
    changes = shapes.samples * sum(int((b.elements != 0).sum()) for b in buckets) / len(levels)
    proposals, single = shapes.samples * shapes.sweep, not shapes.double
    is_complex = simulation.coordinates.holomorphic or shapes.cache > ansatz.cache_size
    if ansatz.shares_work:  # a pair product, whose Jacobian comes with its local energies
        side, units, terms = shapes.sites // 2, ansatz.ratio_size, ansatz.terms
        start = 8 * side**3 + 4 * shapes.sites * (shapes.sites + units)
        move = 8 * side**2 * (1 + 3 * acceptance) + 20 * units
        chains = shapes.own_chains * shapes.devices * terms * start
        one_term = simulation.plan.last.sampling.distribution.one_term
        local = terms * (2 * shapes.samples * start + changes * (16 * side + 8 * units))
        counts = chains + proposals * move * (1 if one_term else terms), local, 0
        phases = [(count, single) for count in counts]
    elif shapes.cache:
        (times, plus), sites = (6, 2) if is_complex else (1, 1), len(buckets[0].wraps)
        units, projected = ansatz.cache_size * ansatz.terms, ansatz.terms > 1
        ratio = units * ((sites + 1) * times + plus)
        phases = [
            (proposals * (ratio + acceptance * units * sites * times), single or not projected),
            (changes * ratio, single),
            (shapes.samples * units * shapes.sites * 2 * plus * projected, single),
        ]
        if projected and sites == 2:
            phases[1] = (
                units * (changes * (times + plus) + shapes.samples * shapes.sites * times),
                single,
            )
    else:
        forward = products_in(
            jax.make_jaxpr(ansatz.log_psi)(simulation.parameters, levels[:1]).jaxpr
        )
        counts = proposals, changes + shapes.samples, shapes.samples * (1 + 2 * shapes.parts)
        phases = [(count * forward, single) for count in counts]
    rows, depth = (
        shapes.samples * shapes.parts,
        ansatz.cache_size if shapes.factored else shapes.size,
    )
    side, depth = (rows, depth) if method.solver == "sample" else (shapes.size, rows)
    solve = side**2 * (depth + side / 3) * (4 if simulation.coordinates.holomorphic else 1)
    return [*phases, (solve * (method.solver != "cg"), single or method.single_factor)]


def row(name: str, settings: list[str], rates: dict[bool, float]) -> list[str]:
    from vmcshard.engine.build import simulation_of
    from vmcshard.parallel import mesh
    from vmcshard.recipes.choice import plan_for
    from vmcshard.runfile import build, reader
    from vmcshard.runs import phases

    simulation = simulation_of(
        plan_for(*build.config_of(reader.read(harness.workload(name), settings)))
    )
    programs, state = simulation.programs, simulation.state(0, simulation.parameters)
    for _ in range(20 if simulation.shapes.cache else 2):
        state, info = programs.update(state, *programs.local_half(state))
    times = phases.measure(programs, state)
    spins, acceptance = mesh.to_host(state.spins), float(mesh.to_host(info.acceptance))
    with mesh.on_this_process():
        counts = operations(simulation, spins, acceptance)
    return [
        f"{1e3 * times[phase]:.3g}" + f" ({count / times[phase] / rates[single]:.0%})" * bool(count)
        for phase, (count, single) in zip(PHASES, counts, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = sorted(path.stem for path in harness.WORKLOADS.glob("*.toml"))
    parser.add_argument("workloads", nargs="*", default=shipped, help="names, or run files")
    parser.add_argument("--set", action="append", default=[], help="as for vmcshard run")
    options = parser.parse_args()
    startup.use_device_per_core()
    startup.initialize()
    import jax

    jax.config.update("jax_enable_x64", True)
    rates = {True: matrix_rate("float32"), False: matrix_rate("float64")}
    single, double = (f"{rate / 1e9:.0f}" for rate in rates.values())
    print(f"GFLOP/s of a matrix product: {single} in single precision, {double} in double.\n")
    harness.print_table(["Milliseconds", "Sampling", "Local energy", "Jacobian", "Solve"], [])
    for name in options.workloads:
        harness.print_row([name, *row(name, options.set, rates)])


if __name__ == "__main__":
    main()
