"""Solvers and update rules on a random matrix in place of a model's Jacobian."""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vmcshard
from tests import oracles
from tests.commands import with_core
from vmcshard.config.registry import SOLVERS
from vmcshard.engine.update_rule import rule_for
from vmcshard.models.autodiff import DenseDerivatives
from vmcshard.models.coordinates import Coordinates
from vmcshard.optimizers import scaling
from vmcshard.optimizers.jacobian import Jacobian
from vmcshard.optimizers.solvers import Method
from vmcshard.parallel import mesh

SIZE, SHIFT = 23, 1e-3
KINDS = {"real": (float, 1), "holomorphic": (complex, 1), "with a phase": (float, 2)}


@dataclass
class Table:
    """The "configuration" of a sample is its row's number."""

    matrix: np.ndarray

    def prepare(self, levels):
        return levels

    def dense(self, rows):
        return jnp.asarray(self.matrix)[rows[:, 0]]

    def apply(self, rows, vector):
        return self.dense(rows) @ vector

    def adjoint(self, rows, weights):
        return jnp.einsum("npk,np->k", self.dense(rows).conj(), weights)


class Synthetic:
    """Samples with uneven weights, of which the last two are padding."""

    def __init__(self, kind, samples=30):
        (dtype, parts), rng = KINDS[kind], np.random.default_rng(0)

        def draw(shape, unit):
            return rng.normal(size=shape) + unit * rng.normal(size=shape)

        self.parameters = draw(SIZE, 1j if dtype is complex else 0)
        self.coordinates = Coordinates.of(self.parameters, dtype is complex, parts)
        self.matrix = draw((samples, parts, SIZE), 1j if dtype is complex else 0) + 1
        self.matrix *= np.geomspace(1, 0.01, SIZE)
        self.energies = draw(samples, 0 if kind == "real" else 1j)
        self.weights = np.append(rng.dirichlet(np.ones(samples - 2)), [0, 0])
        root = np.sqrt(self.weights)[:, None]
        centred = self.matrix - np.tensordot(self.weights, self.matrix, 1)
        self.x = (root[:, None] * centred).reshape(-1, SIZE)
        by_parts = np.stack([self.energies.real, self.energies.imag], axis=1)
        self.e = (2 * root * (by_parts if parts == 2 else self.energies[:, None])).ravel()

    def on_devices(self, function, stored=True, count=3):
        """Compiles function(X, e, *rest) for so many devices."""
        devices = mesh.make_mesh(jax.devices()[:count])
        derivatives = DenseDerivatives(Table(self.matrix).dense) if stored else Table(self.matrix)

        def part(samples, rest):
            levels, weights, energies = samples
            x = Jacobian(derivatives, self.coordinates, levels, weights, batch=4)
            return function(x, x.residual(energies), *rest)

        specs = {"in_specs": (mesh.SHARDED, mesh.REPLICATED), "out_specs": mesh.REPLICATED}
        program = jax.jit(jax.shard_map(part, mesh=devices, check_vma=False, **specs))
        samples = np.arange(len(self.weights))[:, None], self.weights, self.energies

        def call(*rest):
            with mesh.entered(devices):
                return jax.device_get(program(samples, rest))

        return call

    def solved(self, method, stored=True, count=3):
        def solve(x, e):
            guess = jnp.zeros(SIZE, x.dtype)
            return method.implementation.solve(x, e, jnp.asarray(SHIFT), guess, method)

        solution, adjoint = self.on_devices(solve, stored, count)(), self.x.conj().T
        expected = np.linalg.solve(adjoint @ self.x + SHIFT * np.eye(SIZE), adjoint @ self.e)
        assert solution.ok and solution.shift == SHIFT
        assert oracles.relative(solution.vector, expected) < 1e-9
        return solution


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", with_core(KINDS, "holomorphic"))
def test_every_solver_equals_a_dense_solve(kind, solver):
    Synthetic(kind).solved(Method(solver, 1e-13, single_factor=kind != "real"))


@pytest.mark.parametrize("kind", ["holomorphic", "with a phase"])
def test_the_gram_matrix_from_pieces_of_a_jacobian_that_is_not_stored(kind):
    # A wrong factor would be mended by more refinement.
    assert Synthetic(kind).solved(Method("sample", pieces=5), stored=False).iterations < 4


@pytest.mark.parametrize("gathered", [True, False])
@pytest.mark.parametrize(
    "case",
    with_core(
        [("real", 2), ("with a phase", 4), ("holomorphic", 6), ("holomorphic", 7), ("real", 8)],
        ("holomorphic", 6),
    ),
    ids=str,
)
def test_the_gram_matrix_in_blocks_on_any_number_of_devices(case, gathered):
    (kind, count), method = case, Method("sample", pieces=2, sharded=True, gathered=gathered)
    assert Synthetic(kind, 5 * count).solved(method, False, count).iterations < 4


RATES = {
    "learning_rate": {"kind": "linear", "start": 0.02, "end": 0.01, "steps": 2},
    "diag_shift": {"kind": "exponential", "start": 1e-2, "end": 1e-4, "steps": 2},
}
OPTIONS = {"momentum": 0.8, "weight_decay": 0.3, "norm_limit": 0.1, **RATES}


@pytest.mark.parametrize(
    ("kind", "solver", "optimizer"),
    [
        ("real", "sample", vmcshard.SPRING(**OPTIONS)),
        *(
            (kind, solver, vmcshard.MARCH(beta=0.5, **OPTIONS))
            for kind, solver in zip(KINDS, ("parameter", "sample", "cg"), strict=True)
        ),
    ],
)
def test_three_updates_follow_the_dense_formulas(kind, solver, optimizer):
    problem = Synthetic(kind, samples=12)
    x, e, parameters = problem.x, problem.e, problem.parameters
    rule = rule_for(optimizer, Method(solver, 1e-13), parameters, (), None)
    update, state = problem.on_devices(rule.update), rule.init(parameters, problem.coordinates)
    last, spread, clipped = np.zeros(SIZE), np.ones(SIZE), []
    for step, (rate, shift) in enumerate([(0.02, 1e-2), (0.015, 1e-3), (0.01, 1e-4)]):
        p, d = 0.8 * last + 0.3 * parameters, spread**-0.5
        gram = x * d @ x.conj().T + shift * np.eye(len(x))
        direction = p + d * (x.conj().T @ np.linalg.solve(gram, e - x @ p))
        if optimizer.kind == "march":
            spread = 0.5 * spread + abs(direction - last) ** 2
        clipped.append(rate * np.linalg.norm(direction) > 0.1)
        expected = direction * min(rate, 0.1 / np.linalg.norm(direction))
        new = update(parameters, state, (np.int32(step), 0.0))
        assert oracles.relative(parameters - new.parameters, expected) < 1e-8
        parameters, state, last = new.parameters, new.state, direction
    assert any(clipped)


@pytest.mark.parametrize(
    ("kind", "solver"), list(zip(KINDS, ("cg", "sample", "parameter"), strict=True))
)
def test_whitened_updates_follow_the_dense_formula(kind, solver, monkeypatch):
    monkeypatch.setattr("vmcshard.optimizers.scaling._MOST_SIDE", side := SIZE // 3 + 1)
    problem = Synthetic(kind, samples=12)
    x, e, parameters = problem.x, problem.e, problem.parameters
    rule = rule_for(
        vmcshard.Whitened(beta=0.5, **OPTIONS), Method(solver, 1e-13), parameters, (), None
    )
    update, state = problem.on_devices(rule.update), rule.init(parameters, problem.coordinates)
    block, last = np.arange(SIZE) // side, np.zeros(SIZE)
    metric = x.conj().T @ x * (block[:, None] == block)
    for step, (rate, shift) in enumerate([(0.02, 1e-2), (0.015, 1e-3), (0.01, 1e-4)]):
        p, weight = 0.8 * last + 0.3 * parameters, 1 - 0.5 ** (step + 1)
        lifted = np.linalg.solve(metric + shift / weight**2 * np.eye(SIZE), x.conj().T)
        direction = p + lifted @ np.linalg.solve(x @ lifted + 0.1 * np.eye(len(x)), e - x @ p)
        expected = weight * direction * min(rate, 0.1 / np.linalg.norm(direction))
        new = update(parameters, state, (np.int32(step), 0.0))
        assert oracles.relative(parameters - new.parameters, expected) < 1e-8
        parameters, state, last = new.parameters, new.state, direction


def test_whitening_gives_lapack_no_batch_since_two_devices_would_hang_on_it():
    def whitened(rows):
        return scaling.Whitening.of(scaling.metric_blocks(rows, None), np.float64(1)).of_rows(rows)

    text = jax.jit(whitened).trace(np.ones((4, 2000))).lower(lowering_platforms=("cpu",)).as_text()
    assert set(re.findall(r'lapack.*num_batch_dims = "(\d)"', text)) == {"0"}
