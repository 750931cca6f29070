"""Ranks that start two collectives in different orders hang, or swap their messages."""

import dataclasses
import functools
import itertools
import re

import optax
import pytest

import vmcshard
from tests import building, commands, networks, oracles
from tests.commands import with_core
from tests.parallel import in_blocks
from vmcshard.engine import resources
from vmcshard.models import RBM
from vmcshard.parallel import collectives

NAME = r"%([\w.\-]+)"


def overtaking(text):
    """The successive communicating instructions of a compiled program that no data connects."""
    found = re.findall(rf"^(?:ENTRY )?{NAME} \(.*?\{{\n(.*?)^\}}", text, re.DOTALL | re.MULTILINE)
    bodies = {name: re.findall(rf"{NAME} = (.*)", body) for name, body in found}

    @functools.cache
    def communicates(line):
        called = (inner for name in re.findall(NAME, line) for _, inner in bodies.get(name, ()))
        return re.search(r" all-(reduce|gather|to-all)\(", line) or any(map(communicates, called))

    pairs = []
    for body in bodies.values():
        reads = {}
        for name, line in body:
            operands = set(re.findall(NAME, line)) & set(reads)
            reads[name] = operands.union(*(reads[operand] for operand in operands))
        turns = [name for name, line in body if communicates(line)]
        pairs += [(a, b) for a, b in itertools.pairwise(turns) if a not in reads[b]]
    return pairs


def compiled_update(model, optimizer):
    sampler = vmcshard.Metropolis(samples=32, chains=16, warmup=0, blur=0.5)
    simulation = building.simulation(oracles.ising(4), model, sampler=sampler, optimizer=optimizer)
    state, programs = simulation.init(), simulation.programs
    return programs.update.compiled(state, *programs.local_half(state)).as_text()


CASES = {
    "factored": (RBM(), vmcshard.SR(solver="sample"), {}),
    "parameter": (RBM(), vmcshard.SPRING(solver="parameter"), {}),
    "cg": (RBM(), vmcshard.SR(solver="cg"), {}),
    "pieces": (networks.Net(), vmcshard.SR(solver="sample"), {"pieces": 3}),
    "sharded": (networks.Net(), vmcshard.SR(solver="sample"), {"pieces": 2, "sharded": True}),
    "gathered": (networks.Net(), vmcshard.SR(solver="sample"), {"sharded": True, "gathered": True}),
    "optax": (RBM(), optax.adam(0.01), {}),
}


@pytest.mark.parametrize("case", with_core(CASES, "factored", "sharded"))
def test_each_collective_waits_for_the_one_before(case, devices, monkeypatch):
    devices(4)
    model, optimizer, changes = CASES[case]
    plan = resources.plan

    def changed(*arguments, **options):
        found = plan(*arguments, **options)
        method = found.method and dataclasses.replace(found.method, **changes)
        return dataclasses.replace(found, method=method)

    monkeypatch.setattr(resources, "plan", changed)
    assert overtaking(compiled_update(model, optimizer)) == []


def test_left_to_itself_the_compiler_would_not_order_them(devices, monkeypatch):
    devices(3)
    monkeypatch.setattr(collectives, "in_order", lambda function: function)
    assert overtaking(compiled_update(*CASES["factored"][:2]))


@pytest.mark.slow
def test_the_rows_and_columns_of_a_grid_span_ranks_and_give_the_steps_of_one_device(tmp_path):
    in_blocks.run(tmp_path / "one")
    words = "launch", "--processes", 2, "--devices", 3, in_blocks.__file__, tmp_path / "six"
    assert "Gloo" not in commands.vmcshard(*words).stdout
    assert commands.settings(tmp_path / "six")["compute"]["method"]["gathered"]
    one, six = (commands.energies(tmp_path / name) for name in ("one", "six"))
    assert six == pytest.approx(one, rel=1e-8)
