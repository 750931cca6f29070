"""Compiles the walkers' block, with its Triton kernel, for three absent H100s."""

from types import SimpleNamespace

import jax
import netket as nk
import numpy as np

from vmcshard.engine.card_trial import card_of
from vmcshard.parallel import mesh, targets
from vmcshard.planning.problem import Problem
from vmcshard.walkers.jastrow import JastrowGuide, Weights
from vmcshard.walkers.population import Guide, Population

jax.config.update("jax_enable_x64", True)
graph, devices = nk.graph.Square(10), targets.devices("h100", 3)
problem = Problem.of(
    nk.operator.Heisenberg(nk.hilbert.Spin(0.5, 100, total_sz=0), graph), graph, "auto"
)
layout, card = mesh.Layout(mesh.make_mesh(devices), 3000), card_of(devices[0])
given = (
    Weights(np.zeros((100, 100)), np.zeros(100)),
    problem.tables(problem.hamiltonian),
    np.zeros(5),
)
weights, tables, numbers = mesh.place(given, layout.mesh, mesh.REPLICATED)
guide = Guide(
    weights, tables, (lambda w: JastrowGuide(w, None, problem.space, card=card),), True, 1
)
population = Population(SimpleNamespace(engine=SimpleNamespace(layout=layout)), guide, 3000, 0)
walkers = np.packbits(problem.space.probes(1), axis=1).repeat(3000, axis=0)
walkers = mesh.place(walkers, layout.mesh, mesh.REPLICATED)
print(population._blocks[0].compiled(weights, tables, walkers, numbers).as_text())
