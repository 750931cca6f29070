"""Decides how many CPU devices a lone process should make of its cores.

In JAX, sampling, local energies and Jacobians are fastest with a device for each core, since they
are many small operations. A dense solve is fastest on one device whose threads share it, since
every device would repeat it, and so are the compiled kernels. The costs are rough nanoseconds on
one x86 core; only their ratio counts.
"""

from vmcshard.optimizers.solvers import Solver
from vmcshard.shapes import Shapes

# Below this much work a device, the collectives cost more than the device saves.
_LEAST_WORK = 1e7


def _shared_work(shapes: Shapes, solver: Solver | None) -> float:
    """Return the cost of the part of a step that the devices divide among them."""
    if shapes.cache:
        unit = shapes.cache * shapes.terms * max(shapes.itemsize / 8, 0.5) ** 1.5
        ratios = unit * (1.5 * shapes.sweep + 0.3 * shapes.changes)
    else:
        ratios = 0.1 * shapes.tape * (shapes.sweep + shapes.changes / 2)
    passes = solver.passes(shapes) if solver else 2
    return shapes.samples * (ratios + 0.02 * passes * shapes.row_bytes)


def worth_using(shapes: Shapes, solver: Solver | None, most: int) -> int:
    """Return the number of CPU devices, up to `most`, that it pays to use for a step."""
    if shapes.compiled:
        return 1
    operations = solver.repeated_operations(shapes) if solver else 0
    repeated = 0.02 * operations * max(shapes.itemsize / 8, 1) ** 2
    each = max(_LEAST_WORK, 0.75 * repeated)
    return max(min(int(_shared_work(shapes, solver) / each), most), 1)
