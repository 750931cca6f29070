"""Shows where the samples live, then a quantity that needs all of them.

vmcshard launch --processes 2 --devices 2 examples/shards.py
srun -N2 python examples/shards.py
"""

import vmcshard

vmcshard.initialize()  # before NetKet, which starts JAX

import netket as nk  # noqa: E402

graph = nk.graph.Chain(16)
hamiltonian = nk.operator.Ising(nk.hilbert.Spin(1 / 2, graph.n_nodes), graph, h=1.0, J=-1.0)
vmc = vmcshard.VMC(
    hamiltonian,
    vmcshard.models.RBM(alpha=1),
    sampler=vmcshard.Metropolis(samples=960, chains=48),
    optimizer=vmcshard.SR(learning_rate=0.02, diag_shift=1e-3),
)
result = vmc.run(steps=30)

rank, samples = vmcshard.rank_info().rank, result.samples
own = [shard.data.shape for shard in samples.addressable_shards]
print(
    f"rank {rank}: samples {samples.shape}, its own shards {own}, "
    f"fully addressable: {samples.is_fully_addressable}, {samples.sharding}\n",
    end="",
)

# Every rank must call gather, even if only one uses the answer.
magnetisation = vmcshard.gather(samples).mean(axis=-1)
if rank == 0:
    print(f"<m^2> over all {magnetisation.size} samples: {(magnetisation**2).mean():.6f}")
