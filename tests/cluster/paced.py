"""A job whose steps are slow for as long as the file `slow` exists."""

import sys
import time
from pathlib import Path

import netket as nk

import vmcshard

vmcshard.VMC(
    nk.operator.Ising(nk.hilbert.Spin(0.5, 6), nk.graph.Chain(6), h=1.0, J=-1.0),
    vmcshard.models.RBM(),
    sampler=vmcshard.Metropolis(chains=10, samples=60),
    optimizer=vmcshard.SR(0.02, 0.01),
).run(200, output=sys.argv[1], callback=lambda row: time.sleep(Path("slow").exists()))
