"""What a directory keeps of trials that no checkpoint followed."""

import shutil
import signal

import netket as nk
import pytest

import vmcshard
from tests import commands, oracles
from vmcshard.contest.contest import Contest
from vmcshard.models import PairProduct

DATA = commands.ROOT / "tests/data"


def test_a_contest_without_a_checkpoint_binds_only_the_hamiltonian(tmp_path, capsys):
    folder = shutil.copytree(DATA / "format-2-pair", tmp_path / "run")
    shutil.rmtree(folder / "checkpoints")
    file = tmp_path / "run.toml"
    text = (DATA / "format-2-pair.toml").read_text()
    file.write_text(text.replace('"pair"', '"rbm"'))
    line = "run", file, "--output", folder, "--set=steps=1"
    assert "another Hamiltonian" in commands.call(capsys, *line, "--set=hamiltonian.j=2")[2]
    assert commands.call(capsys, *line)[0] == 0
    found = commands.settings(folder)
    assert (found["model"]["kind"], "contest" in found) == ("rbm", False)


def test_saved_trials_are_not_taken_for_those_of_another_start(tmp_path, capsys, monkeypatch):
    def goes_on(start):
        ring, graph = oracles.heisenberg(6), nk.graph.Chain(6)
        with pytest.raises(SystemExit):
            vmcshard.VMC(ring, PairProduct(), graph=graph, start=start).run(1, output=tmp_path)
        return "goes on from its checkpoint" in capsys.readouterr().err

    monkeypatch.setattr(Contest, "winner", lambda self: self.progress.stop(signal.SIGUSR1))
    assert [goes_on(start) for start in ("random", "random", "mean_field")] == [False, True, False]
