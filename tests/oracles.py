"""Answers from dense matrices and sums over all states, with none of the engine's code."""

import functools
import itertools

import jax
import jax.numpy as jnp
import netket as nk
import numpy as np
import scipy.sparse
import scipy.sparse.linalg
from jax.flatten_util import ravel_pytree


@functools.cache
def states(hilbert):
    """`all_states()`, which NetKet would compile for every space, as it would the next two."""
    in_sector = type(hilbert.constraint) is nk.hilbert.constraint.SumConstraint
    values = sorted(hilbert.local_states) if in_sector else hilbert.local_states
    found = np.array(list(itertools.product(values, repeat=hilbert.size)), np.int8)
    found = found[allowed(hilbert, found)]
    found.flags.writeable = False
    return found


def allowed(hilbert, spins):
    if type(hilbert.constraint) is nk.hilbert.constraint.SumConstraint:
        return spins.sum(axis=1) == hilbert.constraint.sum_value
    return (
        np.asarray(hilbert.constraint(spins)) if hilbert.constrained else np.full(len(spins), True)
    )


def numbers(hilbert, spins):
    """`states_to_numbers`."""
    known = {state.tobytes(): number for number, state in enumerate(states(hilbert))}
    rows = np.asarray(spins, np.int8).reshape(-1, hilbert.size)
    return np.reshape([known[row.tobytes()] for row in rows], np.shape(spins)[:-1])


def sparse(operator):
    """`to_sparse()`, from NetKet's connected elements."""
    if isinstance(operator, nk.operator.SumOperator):
        return scipy.sparse.csr_array(operator.to_dense())
    if isinstance(operator, nk.operator.DiscreteJaxOperator):
        operator = operator.to_numba_operator()
    spins = states(operator.hilbert)
    ends = np.empty(len(spins), np.int32)
    others, elements = operator.get_conn_flattened(spins, ends)
    rows = np.repeat(np.arange(len(spins)), np.diff(ends, prepend=0))
    kept = (elements != 0) & allowed(operator.hilbert, others)
    rows, others, elements = (array[kept] for array in (rows, others, elements))
    places = rows, numbers(operator.hilbert, others).astype(int)
    return scipy.sparse.csr_array((elements, places), (len(spins),) * 2)


def dense(operator):
    return np.asarray(sparse(operator).todense())


def lowest(operator):
    matrix = sparse(operator)
    start = np.random.default_rng(0).normal(size=matrix.shape[0])
    return scipy.sparse.linalg.eigsh(matrix, 1, which="SA", v0=start)[0][0]


def heisenberg(sites, spin=0.5, total_sz=0, **options):
    hilbert = nk.hilbert.Spin(spin, sites, total_sz=total_sz)
    if spin == 0.5:
        return nk.operator.Heisenberg(
            hilbert, nk.graph.Chain(sites), **{"sign_rule": False} | options
        )
    z, up = (
        dense(op(nk.hilbert.Spin(spin, 1), 0))
        for op in (nk.operator.spin.sigmaz, nk.operator.spin.sigmap)
    )
    bond = np.kron(z, z) + 2 * (np.kron(up, up.T) + np.kron(up.T, up))
    return nk.operator.GraphOperator(hilbert, nk.graph.Chain(sites), bond_ops=[bond])


def ising(sites, h=1.0, j=-1.0):
    return nk.operator.Ising(nk.hilbert.Spin(0.5, sites), nk.graph.Chain(sites), h=h, J=j)


class Blockade(nk.hilbert.constraint.DiscreteHilbertConstraint):
    """No two neighbours on a ring are up."""

    def __call__(self, spins):
        return ~((spins > 0) & (jnp.roll(spins, 1, axis=-1) > 0)).any(axis=-1)

    def __hash__(self):
        return 1

    def __eq__(self, other):
        return isinstance(other, Blockade)


def blockaded(sites, detuning=0.7):
    hilbert = nk.hilbert.Spin(0.5, sites, constraint=Blockade())
    field = np.array([[-detuning, -1], [-1, 0]])
    return nk.operator.LocalOperator(hilbert, [field] * sites, [[i] for i in range(sites)])


def hindered():
    """A flip's element is a long product, whose short and long terms differ in their signs."""
    hilbert = nk.hilbert.Spin(0.5, 7)
    x, z = (
        [op(hilbert, i) for i in range(7)]
        for op in (nk.operator.spin.sigmax, nk.operator.spin.sigmaz)
    )
    return ising(7).to_local_operator() + 0.8 * x[0] @ z[1] @ z[2] @ z[3] @ z[4] @ z[5] @ z[6]


def host(tree):
    return jax.tree.map(np.asarray, tree)


def amplitudes(module, parameters, hilbert):
    logs = np.asarray(jax.jit(module.apply)({"params": host(parameters)}, states(hilbert)))
    psi = np.exp(logs - logs.real.max())
    return psi / np.linalg.norm(psi)


def local_values(operator, psi, spins):
    rows = numbers(operator.hilbert, spins)
    return (sparse(operator) @ psi)[rows] / psi[rows]


def as_reals(parameters):
    """Every real and imaginary part as one real vector, and the way back."""
    leaves, structure = jax.tree.flatten(host(parameters))
    flat, unravel = ravel_pytree([(a.real, a.imag) if np.iscomplexobj(a) else (a,) for a in leaves])

    def back(vector):
        return structure.unflatten([p[0] + 1j * p[1] if p[1:] else p[0] for p in unravel(vector)])

    return np.asarray(flat), back


def sr_system(module, parameters, hamiltonian, spins, weights=None):
    """X and e, in real coordinates with real and imaginary rows stacked, and the local energies."""
    spins = np.asarray(spins).reshape(-1, spins.shape[-1])
    flat, back = as_reals(parameters)
    function = jax.jit(jax.jacfwd(lambda v: module.apply({"params": back(v)}, spins) + 0j))
    jacobian = np.asarray(function(jnp.asarray(flat)))
    energies = local_values(hamiltonian, amplitudes(module, parameters, hamiltonian.hilbert), spins)
    w = np.full(len(spins), 1 / len(spins)) if weights is None else weights
    x = np.sqrt(w)[:, None] * (jacobian - w @ jacobian)
    e = 2 * np.sqrt(w) * (energies - w @ energies)
    return np.concatenate([x.real, x.imag]), np.concatenate([e.real, e.imag]), energies


def sr_direction(x, e, shift):
    return np.linalg.solve(x.T @ x + shift * np.eye(x.shape[1]), x.T @ e)


def relative(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def state_of(result):
    return np.asarray(result.to_netket().to_array())


def full_sum(operator, psi):
    """The mean and variance in a normalised state."""
    image = sparse(operator) @ psi
    mean = np.vdot(psi, image).real
    return mean, np.linalg.norm(image - mean * psi) ** 2
