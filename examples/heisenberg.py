"""The 4×4 Heisenberg antiferromagnet from a script. Its exact energy is −44.913933."""

import netket as nk

import vmcshard

graph = nk.graph.Square(4)
hilbert = nk.hilbert.Spin(1 / 2, graph.n_nodes, total_sz=0)
hamiltonian = nk.operator.Heisenberg(hilbert, graph, sign_rule=False)

vmc = vmcshard.VMC(
    hamiltonian,
    vmcshard.models.RBM(alpha=2),
    sampler=vmcshard.Metropolis(samples=1024, chains=256),
    optimizer=vmcshard.SR(learning_rate=0.01, diag_shift=1e-3),
)
result = vmc.run(steps=200, output="runs/heisenberg")

sigma_x = nk.operator.spin.sigmax
print("energy", result.energy)
print("σˣ₀σˣ₁", result.expect(sigma_x(hilbert, 0) @ sigma_x(hilbert, 1)))
