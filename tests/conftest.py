"""The tests' process has eight CPU devices, and each test uses as many as it asks for.

With JAX_PLATFORMS=cuda,cpu it has the GPUs instead, and a test uses up to that many.
"""

import gc
import itertools
import os
import signal
from importlib.metadata import version

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NETKET_NO_TIPS", "1")
os.environ.setdefault("NUMBA_DISABLE_JIT", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# Compiling takes most of the suite's time. The tests that need speed take these flags away.
QUICK_COMPILER = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if version("jaxlib").startswith("0.10."):
    QUICK_COMPILER += " --xla_cpu_use_fusion_emitters=false"
if os.environ.setdefault("JAX_PLATFORMS", "cpu") == "cpu":
    os.environ.setdefault("XLA_FLAGS", QUICK_COMPILER)
    os.environ.setdefault("TRITON_INTERPRET", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # processes share a GPU
gc.set_threshold(100_000)

import jax
import pytest
from hypothesis import HealthCheck, settings

jax.config.update("jax_num_cpu_devices", 8)
jax.config.update("jax_enable_x64", True)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_caches(tmp_path_factory):
    """Jobs use vmcshard's. This process uses JAX's, which also holds the programs of NetKet."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["VMCSHARD_CACHE"] = str(folder / "compiled")
    own = os.environ.get("TESTS_CACHE") or str(folder / "compiled-by-jax")
    jax.config.update("jax_compilation_cache_dir", own)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    """devices(n) makes later engines use n devices; the default is one."""

    def use(count):
        monkeypatch.setattr("vmcshard.parallel.mesh.all_devices", lambda: jax.devices()[:count])

    use(1)
    return use


@pytest.fixture
def optimised(monkeypatch):
    """For long runs: the sampler and the local values take thrice as long to compile, and pay."""
    from vmcshard.parallel import compiler

    def options(mesh, algebra, usual=compiler.cpu_options):
        return usual(mesh, algebra) | ({} if algebra else {"xla_backend_optimization_level": 2})

    monkeypatch.setattr(compiler, "cpu_options", options)


@pytest.fixture
def signal_at(monkeypatch):
    """signal_at(n) sends USR1 just before the n-th vote from now on, in whatever phase."""
    from vmcshard.cluster import signals

    received, before = signals.received, signal.getsignal(signal.SIGTERM)

    def plan(number):
        votes = itertools.count(1)

        def counted():
            if next(votes) == number:
                signal.raise_signal(signal.SIGUSR1)
            return received()

        monkeypatch.setattr(signals, "received", counted)

    yield plan
    signal.signal(signal.SIGTERM, before)
