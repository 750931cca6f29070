import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

from tests import commands
from tests.commands import history, timeless, vmcshard
from vmcshard.parallel import cache, compiler, mesh


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VMCSHARD_CACHE", str(tmp_path / "cache"))
    shared = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    compilation_cache.reset_cache()
    yield tmp_path / "cache"
    jax.config.update("jax_compilation_cache_dir", shared)
    compilation_cache.reset_cache()


def evaluate(function):
    """Whether the program was in the cache, and its value."""
    devices = mesh.make_mesh(jax.devices()[:1])
    arguments = mesh.place((np.float64(2), np.float64(3)), devices, mesh.REPLICATED)
    with mesh.entered(devices):
        lowered = jax.jit(function, keep_unused=True).lower(*arguments)
    found = cache.entry(lowered, devices, compiler.cpu_options(devices, False)).load()
    compiled = compiler.submit(lowered, devices, False).result()
    return found is not None, float(compiled(*arguments))


@pytest.mark.core
def test_only_the_same_program_is_loaded(folder):
    def weighted(change):
        weights = np.arange(100_000.0)
        weights[54_321] += change
        return lambda a, _: jnp.sum(a * weights)

    total = 99_999 * 100_000
    assert evaluate(weighted(0)) == (False, total)
    assert evaluate(weighted(0)) == (True, total)
    assert evaluate(weighted(1)) == (False, total + 2)
    assert evaluate(lambda a, _: a * a) == (False, 4)
    assert evaluate(lambda _, a: a * a) == (False, 9)


@pytest.mark.core
def test_a_damaged_entry_is_replaced(folder):
    evaluate(jnp.multiply)
    (path,) = folder.iterdir()
    for damaged in (path.read_bytes()[:-9], b""):
        path.write_bytes(damaged)
        assert evaluate(jnp.multiply) == (False, 6)
        assert evaluate(jnp.multiply) == (True, 6)


@pytest.mark.slow
def test_every_rank_of_a_second_job_loads_its_programs(folder, tmp_path):
    file = commands.small_file(tmp_path)

    def job(name):
        flags = f"--xla_dump_to={tmp_path / 'dump'} --xla_dump_hlo_module_re=draw|values|update"
        vmcshard(
            "run", file, "--processes=2", "--output", tmp_path / name, env={"XLA_FLAGS": flags}
        )
        compiled = list(tmp_path.glob("dump/*before_optimizations.txt"))
        for path in compiled:
            path.unlink()
        return compiled, timeless(history(tmp_path / name))

    (first, rows), (second, again) = job("first"), job("second")
    assert first
    assert not second
    assert again == rows
