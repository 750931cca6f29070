"""What `VMC` builds, for tests that look inside a step."""

from vmcshard.config.config import Config
from vmcshard.engine.build import simulation_of
from vmcshard.estimators.local import rows_of
from vmcshard.planning.problem import Problem
from vmcshard.recipes.choice import plan_for


def simulation(hamiltonian, model=None, *, graph=None, sign="auto", **settings):
    return simulation_of(
        plan_for(Config(model=model, **settings), Problem.of(hamiltonian, graph, sign))
    )


def warmed_up(simulation):
    """The state before the first step. Unlike `init`, it compiles only the sampler."""
    return simulation.state(0, simulation.parameters)


def local_values(ratios, tables, levels):
    return rows_of(ratios, [tables], levels)[0][0].local_values(len(levels))
