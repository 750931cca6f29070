import pytest

from vmcshard.parallel.activity import Activity, diagnose


def verdict(seconds, phase, longest=1.0, waiting=True, silent=0):
    """Rank 1 has been in `phase` for `seconds`, and rank 0 has waited. The time-out is 10."""
    first = Activity(communicating=waiting, meetings=5, longest=longest, since=0, heard=seconds)
    second = Activity(phase, meetings=4, last_step=41, since=0, heard=seconds - silent)
    return diagnose({0: first, 1: second}, seconds, timeout=10)


@pytest.mark.parametrize(
    "case",
    [
        (9, "in Python code"),
        (150, "compiling"),
        (150, "computing", 0),
        (900, "computing", 100),
        (10**6, "in Python code", 1, False),
    ],
    ids=["in time", "slow compile", "long first step", "long steps", "nobody waits"],
)
def test_slow_is_not_stuck(case):
    assert verdict(*case) is None


@pytest.mark.parametrize(
    "case",
    [
        (11, "in Python code"),
        (201, "compiling"),
        (11, "computing"),
        (0, "finished"),
        (11, "compiling", 1, False, 11),
    ],
)
def test_the_rank_at_fault_is_named_with_its_last_step(case):
    assert verdict(*case).startswith("Rank 1")
    assert "41" in verdict(*case)


def test_a_collective_that_never_ends():
    ranks = {r: Activity("computing", True, 3, longest=1, since=0, heard=201) for r in range(2)}
    assert "network" in diagnose(ranks, 201, timeout=10)
