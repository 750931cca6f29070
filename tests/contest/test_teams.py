"""Teams of ranks that hold the trials of a timed run side by side."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import commands, oracles
from tests.contest import in_teams
from vmcshard.contest.teams import Team


@given(st.integers(1, 16), st.integers(1, 7))
def test_every_candidate_is_tried_once_and_every_team_has_one(teams, candidates):
    parts = [
        [Team(t, teams).part_of(c, candidates) for t in range(teams)] for c in range(candidates)
    ]
    for of_candidate in parts:
        taken = list(filter(None, of_candidate))
        assert taken and taken == [(place, len(taken)) for place in range(len(taken))]
    assert all(any(of_team) for of_team in zip(*parts, strict=True))


@pytest.mark.slow
def test_three_ranks_form_two_teams_that_survive_a_signal_and_find_the_sector(tmp_path):
    words = "launch", "--processes", 3, in_teams.__file__, tmp_path
    assert "within the contest" in commands.vmcshard(*words, 2, status=75).stderr
    done = commands.vmcshard(*words)
    said = done.stderr
    assert "Gloo" not in done.stdout
    assert "goes on from its checkpoint" in said and "momentum (1)π, spin flip -1" in said
    contest = commands.settings(tmp_path)["contest"]
    assert contest["teams"] == 2 and sum(trial["won"] for trial in contest["trials"]) == 1
    assert {trial["model"]["kind"] for trial in contest["trials"]} == {"pair", "rbm"}
    energy = json.loads((tmp_path / "result.json").read_text())["energy"]["mean"]
    assert energy == pytest.approx(oracles.lowest(in_teams.RING), rel=1e-2)
