"""The trials of a run with `max_time`, whose choices follow from a clock. This clock is a fake."""

import pytest

from tests import commands
from tests.contest import timed
from vmcshard.recipes import numbers

# Powers of two, so that no sum of times is rounded.
SLOW, FAST = 2**-5, 2**-10


def choices(folder):
    found = commands.settings(folder)
    trials = [
        (trial["model"], trial["steps"], trial["won"]) for trial in found["contest"]["trials"]
    ]
    stages = [stage["asked"] for stage in found["stages"]]
    return trials, found["model"], found["sampler"], found["symmetry"]["fingerprint"], stages


def trial_steps(folder):
    return sum(steps for _, steps, _ in choices(folder)[0])


def work(folder):
    found = commands.settings(folder)
    return found["model"]["parameters"] * found["sampler"]["samples"]


@pytest.fixture
def slow(tmp_path):
    timed.run(tmp_path / "slow", SLOW)
    return tmp_path / "slow"


def test_trials_keep_to_their_share_and_a_faster_machine_affords_more(slow, tmp_path):
    timed.run(fast := tmp_path / "fast", FAST, speed=1)
    # A step is three programs.
    share = 3 * SLOW * trial_steps(slow) / timed.MAX_TIME
    assert numbers.FIRST_SHARE / 2 < share < numbers.OVERDUE * numbers.FIRST_SHARE
    assert trial_steps(fast) > 2 * trial_steps(slow)
    assert work(fast) > work(slow)
    assert [commands.settings(f)["contest"]["too_short"] for f in (slow, fast)] == [True, False]


def test_a_cold_cache_does_not_change_the_trials(slow, tmp_path):
    timed.run(cold := tmp_path / "cold", SLOW, compiling=2)
    assert choices(cold)[:4] == choices(slow)[:4]


@pytest.mark.slow
def test_two_ranks_choose_as_the_slower_one_would_alone(slow, tmp_path):
    commands.vmcshard("launch", "--processes", 2, timed.__file__, tmp_path / "two", SLOW, FAST)
    assert choices(tmp_path / "two") == choices(slow)
