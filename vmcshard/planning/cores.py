"""How many CPU devices a lone process should make of its cores.

Sampling, local energies and Jacobians are fastest with a device for each core, since they are
many small operations. A dense solve is fastest on one device whose threads share it, since every
device would repeat it. The costs are rough nanoseconds on one x86 core; only their ratio counts.
"""

from vmcshard.planning.shapes import Shapes

# Below this much work a device, the collectives cost more than the device saves.
_LEAST_WORK = 1e7


def _shared_work(shapes: Shapes, solver: str | None) -> float:
    if shapes.cached_ratios:
        unit = shapes.hidden * shapes.terms * max(shapes.itemsize / 8, 0.5) ** 1.5
        ratios = unit * (1.5 * shapes.sweep + 0.3 * shapes.changes)
    else:
        ratios = 0.1 * shapes.tape * (shapes.sweep + shapes.changes / 2)
    products = {"cg": 30, "parameter": shapes.size / 20, "sample": shapes.samples / 20}
    algebra = 0 if shapes.factored and solver == "sample" else products.get(solver or "", 2)
    return shapes.samples * (ratios + 0.02 * algebra * shapes.row_bytes)


def _repeated_work(shapes: Shapes, solver: str | None) -> float:
    side = {"parameter": shapes.size, "sample": shapes.samples * shapes.parts}.get(solver or "", 0)
    kernel = shapes.sites + shapes.hidden if shapes.factored and solver == "sample" else 0
    return 0.02 * side**2 * (side / 3 + kernel) * max(shapes.itemsize / 8, 1) ** 2


def worth_using(shapes: Shapes, solver: str | None, most: int) -> int:
    each = max(_LEAST_WORK, 0.75 * _repeated_work(shapes, solver))
    return max(min(int(_shared_work(shapes, solver) / each), most), 1)
