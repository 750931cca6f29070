"""The step as XLA and Triton compile it for GPUs that are not there. No count may grow.

`make cuda-plugin` installs the compilers beside the environment, where only these tests see them.
After a change that is meant to alter the counts, write them anew with PIN=1.
"""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests import commands
from vmcshard.parallel import launches

PLUGIN = Path(sys.prefix) / "cuda"
PINS = commands.ROOT / "tests/data/launches.json"
WORKLOADS = commands.ROOT / "benchmarks/workloads"
SMALL = WORKLOADS / "other/ising-30k.toml", "lattice.extent=[4, 4]", "sampler.samples=512"
NETWORK = WORKLOADS / "j1j2-6x6.toml", "lattice.extent=[4, 4]", "sampler.samples=512"
MODELS = commands.ROOT / "tests/networks.py"
# The target, the number of devices, the run file and its changes.
CASES = {
    "pair-10x10": ("h100", 1, WORKLOADS / "pair-10x10.toml"),
    "pair-10x10, 8,192 samples": ("h100", 1, WORKLOADS / "pair-10x10.toml", "sampler.samples=8192"),
    "pair-10x10, whole sum": ("a100", 1, WORKLOADS / "pair-10x10.toml", "sampler.one_term=false"),
    "heisenberg-10x10": ("h100", 1, WORKLOADS / "heisenberg-10x10.toml"),
    "projected-6x6": ("h100", 1, WORKLOADS / "projected-6x6.toml"),
    "deep-6x6": ("h100", 8, WORKLOADS / "deep-6x6.toml"),
    "an hour on 64 GPUs": ("h100", 64, commands.ROOT / "examples/j1j2-10x10.toml"),
    "invariant RBM, tempering, CG": (
        *("h100", 1, *SMALL, "model.invariant=true", "optimizer.solver=cg"),
        *("sampler.kind=tempering", "sampler.replicas=2"),
    ),
    "Jastrow, Adam": ("h100", 1, *SMALL, "model={kind='jastrow'}", "optimizer={kind='adam'}"),
    "CNN on one term, parameter space": (
        *("h100", 1, *NETWORK, "model={kind='cnn', features=4, depth=1, symmetry={spin_flip=1}}"),
        *("sampler.one_term=true", "optimizer.solver=parameter"),
    ),
    "transformer, mixed": (
        *(
            "h100",
            1,
            *NETWORK,
            "model={kind='vit', features=8, depth=1}",
            "compute.precision=mixed",
        ),
    ),
    "Pfaffian": ("h100", 1, *SMALL, "model={kind='pfaffian', alpha=1, symmetry={spin_flip=1}}"),
    "pair product in JAX": ("h100", 1, *NETWORK, "model={kind='pair'}", "compute.kernels=false"),
    "direct sampling": (
        *("h100", 1, *SMALL, f"model={{factory='{MODELS}:autoregressive'}}"),
        "sampler={kind='direct'}",
    ),
}


def spilled(folder):
    """The bytes of registers that each of the dumped kernels spills."""
    ptxas = Path(find_spec("triton").origin).parent / "backends/nvidia/bin/ptxas"
    found = []
    for file in folder.glob("*/*.ptx"):
        card = re.search(r"^\.target (\w+)", file.read_text(), re.MULTILINE)[1]
        words = [ptxas, "-v", "-arch", card, file, "-o", os.devnull]
        report = subprocess.run(words, capture_output=True, text=True, check=True).stderr
        found.append(sum(map(int, re.findall(r"(\d+) bytes spill stores", report))))
    return found


@pytest.fixture
def environment(tmp_path):
    """The variables with which a process compiles for a GPU, and dumps its kernels."""
    if not PLUGIN.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make cuda-plugin`")
    tools = Path(find_spec("triton").origin).parent / "backends/nvidia/bin"
    found = {k: v for k, v in os.environ.items() if k not in ("TRITON_INTERPRET", "XLA_FLAGS")}
    found |= {"PYTHONPATH": str(PLUGIN), "JAX_TRITON_DUMP_DIR": str(tmp_path)}
    return found | {"PATH": f"{found['PATH']}:{tools}"}


def test_the_walkers_compile_for_gpus(environment, tmp_path):
    words = [sys.executable, commands.ROOT / "tests/walkers/for_a_gpu.py"]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "all-gather" in done.stdout
    assert spilled(tmp_path) == [0]


SLOW = (
    "pair-10x10, 8,192 samples",
    "pair-10x10, whole sum",
    "an hour on 64 GPUs",
    "transformer, mixed",
    "direct sampling",
    "deep-6x6",
    "CNN on one term, parameter space",
    "pair product in JAX",
    "projected-6x6",
)


@pytest.mark.parametrize("name", commands.with_slow(CASES, *SLOW))
def test_the_step_compiles_for_a_gpu_and_no_count_grows(name, environment, tmp_path):
    card, count, file, *changes = CASES[name]
    words = ["check", file, "--target", card, "--devices", str(count), "--json"]
    words += [f"--set={change}" for change in changes]
    done = subprocess.run(
        [*commands.VMCSHARD, *words], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    found, pins = json.loads(done.stdout), json.loads(PINS.read_text())
    assert len(found["shards"]) == count
    assert 0 < found["memory"]["device"] < found["memory"]["budget"]
    if found["machine"]:
        assert all(last - first >= 256 for first, last in (s["chains"] for s in found["shards"]))
    if name.startswith(("pair-", "heisenberg-", "projected-")):
        # On an A100, this kernel keeps three words on its stack, outside its inner loops.
        assert max(spilled(tmp_path)) <= 12 * (name == "pair-10x10, whole sum")
    counts = {key: found[key] for key in ("launches", "host_waits")}
    if os.environ.get("PIN"):
        pins["counts"][name], pins["jax"] = counts, version("jax")
        PINS.write_text(json.dumps(pins, indent=1) + "\n")
    assert counts["launches"] > 50
    # Another version of XLA fuses a little differently.
    slack = 1 if version("jax") == pins["jax"] else 1.2
    assert all(n <= slack * pins["counts"][name][key] for key, n in counts.items()), counts


def test_without_the_compilers_the_message_names_the_extra(capsys, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    file = WORKLOADS / "chain-small.toml"
    status, _, error = commands.call(capsys, "check", file, "--target", "h100")
    assert status and '"cuda12" or "cuda13"' in error
    status, _, error = commands.call(capsys, "check", file, "--target", "v100")
    assert status and "h100" in error and "a100" in error


def test_loops_and_branches_are_counted_as_a_gpu_runs_them():
    hlo = """HloModule step

%test (a: f32[2]) -> pred[] {
  ROOT %less = pred[] fusion(%a), kind=kLoop, calls=%fused
}

%body (a: f32[2]) -> f32[2] {
  %a = f32[2]{0} parameter(0)
  %b = (f64[2,3]{1,0}, s8[4096]{0}) custom-call(%a), custom_call_target="__cublas$gemm"
  ROOT %c = f32[2]{0} copy(%a)
}

ENTRY %main (a: f32[2]) -> f32[2] {
  %known = f32[2]{0} while(%a), condition=%test, body=%body, x={"known_trip_count":{"n":"10"}}
  %open = f32[2]{0} while(%known), condition=%test, body=%body
  ROOT %either = f32[2]{0} conditional(%i, %a, %a), branch_computations={%body, %test}
}
"""
    assert launches.count(hlo) == launches.Count(20 + 4 + 1, 2 + 1, 11 * 56)
    assert launches.count(hlo, turns=3) == launches.Count(20 + 10 + 1, 4 + 1, 13 * 56)
