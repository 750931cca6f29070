"""Compilation in background threads, with the XLA options that make a CPU fast."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from jax.sharding import Mesh

from vmcshard.parallel import cache, exchange, threads

_THREADS = ThreadPoolExecutor(3, "vmcshard-compile")
GPU_OPTIONS: dict[str, Any] = {
    # If the ranks shared the autotuning, they would wait a day for one whose program differs or
    # whose compiler has failed.
    "xla_gpu_shard_autotuning": False,
    # XLA's own matrix products are hardly faster than cuBLAS's, and tuning them takes minutes.
    "xla_gpu_enable_triton_gemm": False,
}
RUN_ONCE: Any = {"xla_backend_optimization_level": 0}
"""The compiler options for a program that runs too briefly to be worth optimising."""


def cpu_options(mesh: Mesh, algebra: bool) -> dict[str, Any]:
    """Return XLA's options for a CPU. Set `algebra` if matrix products dominate the program."""
    # jax 0.10 would drop the barriers with which the kernels say what must not be fused.
    passes = ["cse_barrier_expander"]
    if len(mesh.local_devices) >= threads.pool_size():
        passes.append("cpu-parallel-task-assigner")  # no thread is free to share a loop
    options = {
        "xla_disable_hlo_passes": ",".join(passes),
        # The YNN library is fastest at matrix products, and XLA's own loops at the rest.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_prefer_vector_width": 512,
        # Each piece of a program costs time to compile, and only so many compile side by side.
        "xla_cpu_parallel_codegen_split_count": min(threads.pool_size(), 32),
        # By default XLA aborts when devices reach a collective 40 s apart, as in long steps.
        "xla_cpu_collective_call_warn_stuck_seconds": 10**6,
        "xla_cpu_collective_call_terminate_timeout_seconds": 10**6,
    }
    # Where matrix products take the time, the older emitters are as good and compile sooner.
    return options | ({"xla_cpu_use_fusion_emitters": False} if algebra else {})


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    """Compile a lowered program, leaving out any option that this version of jax rejects.

    That is safe because no option changes a result.
    """
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        unknown = re.search(r"(?:No such compile option: '|While setting option )(\w+)", str(error))
        if not unknown or unknown[1] not in options:
            raise
        return _compile(lowered, {k: v for k, v in options.items() if k != unknown[1]})


def quickly(lowered: Any) -> Any:
    """Compile a program without optimising it, where that would take longer than running it."""
    options = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
    return _compile(lowered, RUN_ONCE | options)


def for_a_trial(lowered: Any) -> Future:
    """Return a future of a GPU's executable that only this rank runs, and that is not cached."""
    return _THREADS.submit(_compile, lowered, GPU_OPTIONS)


def submit(lowered: Any, mesh: Mesh, algebra: bool) -> Future:
    """Return a future of the executable, which is loaded from the cache or compiled in a thread.

    All ranks must submit the same programs in the same order. Either all of them load a program, or
    all compile it. `algebra` is passed to `cpu_options`.
    """
    options = cpu_options(mesh, algebra) if mesh.local_devices[0].platform == "cpu" else GPU_OPTIONS
    entry = cache.entry(lowered, mesh, options)
    loaded = entry.load()
    if exchange.anywhere(loaded is None):
        loaded = None

    def compile_and_store() -> Any:
        compiled = _compile(lowered, options)
        entry.store(compiled)
        return compiled

    return _THREADS.submit(compile_and_store if loaded is None else lambda: loaded)
