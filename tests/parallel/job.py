"""A user's script in which rank 1 misbehaves at step 3, as its first argument says."""

import os
import signal
import sys
import time

import netket as nk

import vmcshard

fault, output = sys.argv[1:3]
rank = vmcshard.rank_info().rank


def build(h=1.0, seed=0):
    return vmcshard.VMC(
        nk.operator.Ising(nk.hilbert.Spin(0.5, 6), nk.graph.Chain(6), h=h, J=-1.0),
        vmcshard.models.RBM(),
        sampler=vmcshard.Metropolis(chains=10, samples=60),
        optimizer=vmcshard.SR(0.02, 0.01),
        seed=seed,
    )


def callback(row):
    if rank == 1 and row["step"] == 3:
        if fault == "exception":
            raise ValueError("a bug on one rank")
        if fault == "stuck":
            time.sleep(600)
        if fault == "exit":
            sys.exit(0)
        os.kill(os.getpid(), getattr(signal, fault))


def dawdle(row):
    if rank == 0:
        print("step", row["step"], row["energy"])
    time.sleep(0.2 * rank)
    return not (rank == 1 and row["step"] == 4)


def report(text):
    os.write(1, f"{rank}: {text}\n".encode())


if fault != "harmless":
    build().run(1000, output=output, callback=callback)
else:
    vmc = build()
    for odd, steps in ((build(seed=rank), 1), (build(h=1.0 + rank), 1), (vmc, 1 + rank)):
        try:
            odd.run(steps)
        except vmcshard.InputError as error:
            report(str(error).split(":")[0])
    for name in ("SIGTERM", "SIGUSR1", "SIGINT"):
        fault = name
        try:
            vmc.run(1000, output=f"{output}-{name}", callback=callback)
        except SystemExit as stop:
            report(f"{name} {stop.code}")
    report(f"stopped after {vmc.run(1000, output=output, callback=dawdle).steps}")
