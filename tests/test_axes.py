"""The axes in the signatures of the numerical core are those of the arrays that pass."""

import functools
import inspect
import sys

import jax
import jaxtyping
import netket as nk
import pytest

import vmcshard
from tests import building, networks, oracles
from vmcshard import axes
from vmcshard.config import registry
from vmcshard.models import RBM
from vmcshard.parallel.mesh import entered


def has_axes(annotation):
    return inspect.isclass(annotation) and issubclass(annotation, jaxtyping.AbstractArray)


def checked(function, called):
    signature, hints = inspect.signature(function), function.__annotations__

    @functools.wraps(function)
    def wrapper(*arguments, **options):
        result = function(*arguments, **options)
        values = signature.bind(*arguments, **options).arguments | {"return": result}
        called.add(function.__qualname__)
        with jaxtyping.jaxtyped("context"):
            for name in filter(lambda name: has_axes(hints.get(name)), values):
                assert isinstance(values[name], hints[name]), (function.__qualname__, name)
        return result

    return wrapper


@pytest.fixture
def called(monkeypatch):
    """Checks every function with axes from now on, and collects the names of those called."""
    names = set()
    list(map(registry.load, registry.SOLVERS.values()))
    modules = [module for name, module in sys.modules.items() if name.startswith("vmcshard.")]
    classes = {
        c
        for m in modules
        for c in vars(m).values()
        if inspect.isclass(c) and c.__module__ == m.__name__
    }
    for owner in (*modules, *classes):
        for name, function in list(vars(owner).items()):
            if inspect.isfunction(function) and any(
                map(has_axes, function.__annotations__.values())
            ):
                monkeypatch.setattr(owner, name, checked(function, names))
    return names


def test_a_wrong_shape_is_caught():
    def log_psi(levels: axes.Levels) -> axes.PerSample:
        return levels[0]

    with pytest.raises(AssertionError):
        checked(log_psi, set())(jax.numpy.zeros((3, 4)))


@pytest.mark.parametrize(
    ("hamiltonian", "model", "symmetry", "solver", "passes"),
    [
        (oracles.ising(6), RBM(2), None, "cg", "RBMDerivatives.apply"),
        (oracles.heisenberg(6), RBM(2, complex), "auto", "sample", "Projected.moved"),
        (
            oracles.heisenberg(4, spin=1),
            networks.Net("real to complex"),
            None,
            "parameter",
            "Ladder.propose",
        ),
    ],
    ids=["rbm", "projected", "network"],
)
def test_a_step(hamiltonian, model, symmetry, solver, passes, called, devices):
    devices(3)
    for kernels in (True, False):
        simulation = building.simulation(
            hamiltonian,
            model,
            graph=nk.graph.Chain(hamiltonian.hilbert.size),
            symmetry=symmetry,
            sampler=vmcshard.Metropolis(samples=105, chains=21),
            optimizer=vmcshard.MARCH(solver=solver),
            compute=vmcshard.Compute(kernels=kernels),
        )
        programs = simulation.programs
        with entered(simulation.layout.mesh):
            programs.step.jitted.trace(simulation.outline(), programs.sampler, programs.operators)
    assert {passes, "Jacobian.adjoint", "blurred", "moments"} <= called
