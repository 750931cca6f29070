import numpy as np
import pytest

import vmcshard
from tests import building, oracles
from tests.commands import timeless
from vmcshard.config.schedule import Schedule
from vmcshard.models import RBM
from vmcshard.optimizers.schedules import value_of


def test_march_scales_the_columns_of_a_factored_jacobian(devices):
    devices(3)
    hamiltonian, model = oracles.heisenberg(6, sign_rule=True), RBM(scale=0.2)
    sampler = vmcshard.Metropolis(chains=16, samples=32, warmup=0, power=2, blur=0)
    optimizer = vmcshard.MARCH(0.01, 1e-3, solver="sample", momentum=0, beta=0.5, norm_limit=0)
    simulation = building.simulation(
        hamiltonian, model, sampler=sampler, optimizer=optimizer, sign="none"
    )
    start = simulation.init()
    state = simulation.step(start)[0]
    points = [oracles.as_reals(s.parameters)[0] for s in (start, state, simulation.step(state)[0])]
    first, second = -np.diff(points, axis=0) / 0.01
    spins = np.asarray(simulation.programs.local_half(state)[0].spins)[:16]
    x, e, _ = oracles.sr_system(model, oracles.host(state.parameters), hamiltonian, spins)
    root = (0.5 + first**2) ** -0.25
    assert oracles.relative(second, root * oracles.sr_direction(x * root, e, 1e-3)) < 1e-8


def test_momentum_sector_and_schedules_survive_a_resume(tmp_path):
    sampler = vmcshard.Metropolis(samples=32)
    vmc = vmcshard.VMC(oracles.ising(4), sampler=sampler, optimizer=vmcshard.MARCH())
    vmc.run(8, output=tmp_path, callback=lambda row: row["step"] < 3)
    resumed = vmcshard.VMC(oracles.ising(4), sampler=sampler).run(output=tmp_path)
    assert timeless(resumed.history) == timeless(vmc.run(8).history)
    assert timeless(resumed.history) != timeless(
        vmc.run(80, callback=lambda row: row["step"] < 7).history
    )
    with pytest.raises(vmcshard.InputError, match="symmetry sector differs"):
        vmcshard.VMC(oracles.ising(4), symmetry="none").run(9, output=tmp_path)


def test_a_schedule_without_steps_follows_the_run():
    cosine = Schedule.of("rate", {"start": 3, "end": 1})
    assert [float(value_of(cosine, np.int32(7), x)) for x in (0, 0.5, 1, 2)] == [3, 2, 1, 1]
    with pytest.raises(vmcshard.InputError, match="start and end"):
        vmcshard.SR({"kind": "cosine"})
