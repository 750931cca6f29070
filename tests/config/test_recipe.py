"""Recipes merge by one rule, and a key changes only what it names."""

import netket as nk
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vmcshard
from tests import oracles
from vmcshard.config.config import Config
from vmcshard.config.recipe import Recipe
from vmcshard.config.run import Limits
from vmcshard.planning.problem import Problem
from vmcshard.recipes.budget import Budget
from vmcshard.recipes.choice import Choice, completed_plan

TABLES = st.dictionaries(st.sampled_from(["samples", "sweep", "warmup"]), st.integers(1, 9))


@given(TABLES, TABLES, TABLES, TABLES)
def test_a_stage_comes_before_its_run_and_that_before_a_lower_recipe(stage, run, stored, chosen):
    upper = Recipe(sampler=run, stages=[vmcshard.Stage(sampler=stage)])
    merged = upper.over(Recipe(sampler=stored)).over(Recipe(sampler=chosen))
    assert merged.last.sampler == chosen | stored | run | stage


def test_settings_of_another_kind_are_not_inherited():
    merged = Recipe(optimizer=vmcshard.SR()).over(Recipe(optimizer=vmcshard.SPRING(0.1, 0.2)))
    assert merged.optimizer == {"kind": "sr"}


def record(model=None, **settings):
    problem = Problem.of(oracles.heisenberg(8), nk.graph.Chain(8), "auto")
    config = Config(model=model, **settings)
    return completed_plan(config, Choice.of(config, problem, Budget(Limits(300)))).record()


@pytest.mark.parametrize("model", [None, vmcshard.models.RBM(), vmcshard.models.CNN(2, 1)])
@pytest.mark.parametrize(
    ("table", "change"),
    [("optimizer", {"solver": "cg"}), ("optimizer", {"momentum": 0.5}), ("sampler", {"sweep": 3})],
)
def test_a_key_changes_only_what_it_names(model, table, change):
    usual = record(model)
    for part in (usual, *usual["stages"]):
        part.get(table, {}).update(change)
    assert record(model, **{table: change}) == usual


@pytest.mark.parametrize("key", ["learning_rate", "diag_shift"])
def test_a_rate_or_a_shift_without_a_kind_takes_netkets_step(key):
    found = record(vmcshard.models.RBM(), optimizer={key: 0.01})
    assert (found["optimizer"]["kind"], found["optimizer"]["steered"]) == ("sr", False)
    assert (found["sampler"]["power"], found["sampler"]["blur"]) == (2, 0)
