import jax.numpy as jnp
import netket as nk
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import commands, oracles
from vmcshard import Stage
from vmcshard.config.run import Limits
from vmcshard.engine.step import Engine
from vmcshard.models import RBM
from vmcshard.runs.timetable import Timetable

HAMILTONIAN, RING = oracles.heisenberg(6), nk.graph.Chain(6)
SPRING = vmcshard.SPRING(0.01, 1e-2)
STAGES = [
    Stage(steps=3, optimizer={"momentum": 0.5}),
    Stage(steps=2, symmetry="spin_flip", optimizer=optax.adam(0.01)),
    Stage(symmetry="space_group", sampler={"samples": 64}),
]


def engine(stages=None, **options):
    defaults = {"sampler": vmcshard.Metropolis(samples=32, chains=16), "optimizer": SPRING}
    return vmcshard.VMC(
        HAMILTONIAN, RBM(scale=0.1), graph=RING, stages=stages, **defaults | options
    )


def energies(result):
    return [row["energy"] for row in result.history]


def test_a_stage_is_the_run_of_its_settings_and_hands_on_its_parameters():
    staged = engine([Stage(steps=3, optimizer={"momentum": 0.5}), Stage()])
    alone = engine(optimizer=vmcshard.SPRING(0.01, 1e-2, momentum=0.5))
    found, expected = energies(staged.run(5)), energies(alone.run(5))
    np.testing.assert_allclose(found[:4], expected[:4], rtol=1e-12)
    assert abs(found[4] - expected[4]) > 1e-6


def test_stages_resume_anywhere_on_any_layout(tmp_path, devices, capsys):
    vmc = engine(STAGES)
    whole, state = vmc.run(7), vmc.init()
    for expected in energies(whole):
        state, info = vmc.step(state)
        assert float(info.energy) == pytest.approx(expected, rel=1e-12)
    devices(3)
    vmc = engine(STAGES)
    for steps in (2, 4, 5, 7):
        result = vmc.run(steps, output=tmp_path)
        assert any("before its last stage" in text for text in result.warnings) == (steps < 7)
        assert commands.call(capsys, "shards", tmp_path)[0] == 0
    np.testing.assert_allclose(energies(result), energies(whole), rtol=1e-9)
    psi = oracles.state_of(vmcshard.load(tmp_path, hamiltonian=HAMILTONIAN, graph=RING))
    states = oracles.states(HAMILTONIAN.hilbert)
    moved = psi[oracles.numbers(HAMILTONIAN.hilbert, np.roll(states, 1, axis=1))]
    np.testing.assert_allclose(moved, -psi, atol=1e-12)
    assert abs(result.energy.mean - oracles.full_sum(HAMILTONIAN, psi)[0]) < 4 * result.energy.error


def test_cheap_early_steps_do_not_lengthen_the_final_estimate():
    result = engine([Stage(steps=56), Stage()]).run(60)
    assert result.energy.samples == 2 * 32


def test_the_pretraining_counts_as_a_part_of_the_main_stage(monkeypatch):
    def failing_at_first(self, state, *rest, update=Engine.update):
        after, info = update(self, state, *rest)
        return after, info._replace(fallback_shift=jnp.where(state.step < 20, 1.0, jnp.nan))

    monkeypatch.setattr(Engine, "update", failing_at_first)
    monkeypatch.setattr("vmcshard.runs.final_checks.exact_energy", lambda _: None)
    monkeypatch.setattr("vmcshard.recipes.numbers.PRETRAINING_STEPS", 20)
    sampler = vmcshard.Metropolis(samples=32, chains=16)
    model, symmetry = RBM(dtype="complex128"), {"real": True}
    vmc = vmcshard.VMC(HAMILTONIAN, model, symmetry=symmetry, sampler=sampler, optimizer=SPRING)
    within, beyond = vmc.run(18), vmc.run(24)
    assert "before its last stage" not in " ".join(within.warnings)
    assert (within.energy.samples, beyond.energy.samples) == (3 * 32, 4 * 32)
    assert "In 20 of 24 steps the solve failed" in " ".join(beyond.warnings)


def test_a_run_file_keeps_its_stages_and_their_boundary(tmp_path, capsys):
    file, output = commands.small_file(tmp_path), tmp_path / "run"
    stages = "[[stage]]\nshare = 0.5\n[[stage]]\nsymmetry = 'translations'\n"
    file.write_text(commands.SMALL + stages + "optimizer = { learning_rate = 0.002 }")
    assert "stage 2 of 2, from step 3" in commands.call(capsys, "run", file, "--output", output)[2]
    first = commands.settings(output)
    assert (first["optimizer"]["learning_rate"], first["optimizer"]["diag_shift"]) == (0.002, 0.01)
    assert first["stages"][0]["optimizer"]["learning_rate"] == 0.02
    file.write_text(commands.SMALL.replace("learning_rate = 0.02\n", ""))
    said = commands.call(capsys, "run", file, "--output", output, "--set=steps=20")[2]
    assert "stage 2 of 2, from step 3" in said
    second = commands.settings(output)
    assert [second[name] for name in ("stages", "optimizer")] == [
        first["stages"],
        first["optimizer"],
    ]
    assert (first["origins"]["stage"], second["origins"]["stage"]) == ("given", "stored")
    # What is given beats what is stored, also where that came from the last stage's own table.
    file.write_text(commands.SMALL)
    assert commands.call(capsys, "run", file, "--output", output, "--set=steps=21")[0] == 0
    assert commands.settings(output)["optimizer"]["learning_rate"] == 0.02


def walk(timetable, steps):
    """The stage and the progress of each step."""
    found = []
    for step in steps:
        timetable.advance(step, 0)
        found.append((timetable.index, timetable.progress(step, 0)))
    return found


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5))
def test_shares_divide_the_steps_and_a_longer_run_keeps_the_boundaries(lengths):
    total = sum(lengths)
    stages = [Stage(share=length / total) for length in lengths]
    first = Timetable(stages, Limits(total), [])
    assert np.bincount([index for index, _ in walk(first, range(total))]).tolist() == lengths
    longer = Timetable(stages, Limits(10 * total), first.boundaries)
    assert {index for index, _ in walk(longer, range(total, 2 * total))} == {len(stages) - 1}


def test_a_schedule_spans_its_stage_and_a_share_may_be_of_the_time():
    falling = {"learning_rate": {"start": 0.1, "end": 0.0}}
    timetable = Timetable([Stage(share=0.5), Stage(optimizer=falling)], Limits(4), [])
    assert walk(timetable, range(4)) == [(0, 0), (0, 0.25), (1, 0), (1, 0.5)]
    timed = Timetable([Stage(share=0.3), Stage(optimizer=falling)], Limits(None, "100s"), [])
    assert [timed.advance(*now) for now in ((5, 29), (6, 40), (7, 41))] == [False, True, False]
    assert timed.progress(9, 70) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Stage(share=0.2, steps=3), "both share and steps"),
        (lambda: Stage(share=20), "at most 1"),
        (lambda: Stage(optimizer={"learnig_rate": 1}), "Did you mean"),
        (lambda: Stage(optimizer={"diag_shift": {"start": 1, "end": 0, "steps": 5}}), "spans"),
        (lambda: engine([Stage(), Stage()]), "Stage 1 of 2 has no length"),
        (lambda: engine([Stage(share=0.5), Stage(share=0.5), Stage()]), "add up to 1"),
        (lambda: engine([{"steps": 3}]), "list of vmcshard.Stage"),
        (lambda: engine([Stage(steps=1, sampler={"chains": 8}), Stage()]), "8 and 16 chains"),
        (lambda: engine([Stage(optimizer={"beta": 0.9})]), 'not go with kind = "spring"'),
        (lambda: engine([STAGES[0]], optimizer=optax.sgd(0.1)), "optimizer of its own"),
        (lambda: engine([Stage(steps=1, symmetry={"momentum": 0.5}), Stage()]), "multiple of"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(vmcshard.InputError, match=message):
        make()
