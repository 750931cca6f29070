"""The small runs that gpu_check.py makes on both devices, as changes to one run file."""

import harness

BASE = """
steps = 6
[lattice]
kind = "square"
extent = [4, 4]
[hamiltonian]
kind = "heisenberg"
[sampler]
samples = 256
chains = 64
[measure]
samples = 1024
"""

_MIXER = f"model.factory={harness.WORKLOADS / 'mixer.py'}:build"
_RBM = "model.kind=rbm"
_SAMPLE, _PARAMETER, _CG = (f"optimizer.solver={name}" for name in ("sample", "parameter", "cg"))

# In double precision and with a direct solver, both devices must take the same steps.
EQUAL = {
    "exchange, RBM, sample space": [_RBM, _SAMPLE],
    "flip, complex RBM, parameter space": [
        *(_RBM, _PARAMETER, "model.dtype=complex128", "hamiltonian.kind=ising")
    ],
    "default model and optimiser, observables": [
        "lattice.extent=[4, 2]",
        'measure.observables=["structure_factor", "magnetization", "lanczos"]',
    ],
    "projected complex RBM, MARCH": [
        *("hamiltonian.j=[1, 0.5]", "model={kind='rbm', dtype='complex128', symmetry='auto'}"),
        *("optimizer.kind=march", _SAMPLE),
    ],
    "spin 1, forward pass": [_RBM, _SAMPLE, "hamiltonian.spin=1", "compute.shortcuts=false"],
    "invariant RBM": [_RBM, "model.invariant=true", "optimizer.norm_limit=0.1", _PARAMETER],
    "Jastrow, Adam": ["model.kind=jastrow", "optimizer.kind=adam"],
    "CNN, SPRING": ["model={kind='cnn', features=4, depth=1}", "optimizer.kind=spring", _SAMPLE],
    "projected pair product, whitened": [
        *("hamiltonian.j=[1, 0.5]", "model={kind='pair', alpha=1, cell=2}", _SAMPLE),
        *("model.symmetry={momentum=[0, 0]}", "compute.precision=full"),
    ],
    "projected pair product on one term": [
        *("hamiltonian.j=[1, 0.5]", "model={kind='pair', alpha=1, cell=2}", _SAMPLE),
        *("model.symmetry={momentum=[0, 0]}", "compute.precision=full", "sampler.one_term=true"),
    ],
    "projected Pfaffian, flips": [
        *("hamiltonian={terms=[{op='XX', on='x'}, {op='ZZ', on='y'}, {op='Y', on='sites'}]}",),
        *("model={kind='pfaffian', alpha=1, symmetry={momentum=[0, 0]}}", "compute.precision=full"),
    ],
    "walkers and forward walking": [_RBM, _SAMPLE, 'measure.observables=["gfmc", "binder"]'],
    "own network, small memory": [_MIXER, _SAMPLE, "compute.memory=96MiB"],
}
# Here rounding may change a Metropolis decision, so they must agree within the error bar.
CLOSE = {
    "RBM, CG": [_RBM, _CG],
    "float32 RBM": [_RBM, "model.dtype=float32", _PARAMETER],
    "mixed precision, default model": ["compute.precision=mixed"],
    "mixed precision, transformer, CG": [
        *("model={kind='vit', features=8, depth=1}", "compute.precision=mixed", _CG)
    ],
}
CASES = EQUAL | CLOSE
