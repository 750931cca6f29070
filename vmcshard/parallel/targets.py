"""GPUs that are not there, for which XLA can compile a program but not run it."""

import importlib.util
from typing import Any, NamedTuple

from vmcshard.errors import InputError


class Target(NamedTuple):
    """The facts about a kind of GPU that the compiler needs."""

    name: str
    capability: int
    """The major number of its compute capability."""
    cores: int
    """The number of its streaming multiprocessors."""
    lanes: int
    """The units for single precision in each of them."""
    gigahertz: float
    shared_memory: int
    """The bytes of shared memory in each of them."""
    l2_cache: int
    memory: int
    bandwidth: int
    """The bytes a second that its memory delivers."""


TARGETS = {
    "h100": Target(
        "NVIDIA H100 80GB HBM3", 9, 132, 128, 1.98, 228 << 10, 50 << 20, 81008 << 20, 3352 * 10**9
    ),
    "a100": Target(
        "NVIDIA A100-SXM4-80GB", 8, 108, 64, 1.41, 164 << 10, 40 << 20, 81152 << 20, 2039 * 10**9
    ),
}
# By default, JAX takes this share of a GPU's memory.
_TAKEN = 0.75


def _description(target: Target) -> str:
    """Return the card as XLA's message GpuTargetConfigProto, in text form."""
    return f"""
        gpu_device_info {{
            cuda_compute_capability {{ major: {target.capability} }}
            core_count: {target.cores}
            fpus_per_core: {target.lanes}
            clock_rate_ghz: {target.gigahertz}
            shared_memory_per_core: {target.shared_memory}
            shared_memory_per_block_optin: {target.shared_memory - 1024}
            shared_memory_per_block: 49152
            l2_cache_size: {target.l2_cache}
            device_memory_size: {target.memory}
            memory_bandwidth: {target.bandwidth}
            threads_per_warp: 32
            threads_per_block_limit: 1024
            threads_per_core_limit: 2048
            registers_per_block_limit: 65536
            registers_per_core_limit: 65536
            block_dim_limit_x: 2147483647
            block_dim_limit_y: 65535
            block_dim_limit_z: 65535
        }}
        platform_name: "CUDA"
        dnn_version_info {{ major: 9 minor: 10 }}
        device_description_str: "{target.name}"
    """


def require_compilers() -> None:
    """Raise an `InputError` unless the packages that compile for a GPU are installed."""
    found = importlib.util.find_spec
    has_plugin = found("jax_cuda12_plugin") or found("jax_cuda13_plugin")
    if not (has_plugin and found("triton") and found("jax_triton")):
        raise InputError(
            "Compiling for a GPU needs JAX's CUDA plugin and Triton. Install vmcshard with its "
            'extra "cuda12" or "cuda13", which works on a machine without a GPU too.'
        )


def devices(name: str, count: int) -> list[Any]:
    """Return so many absent devices of the kind that `TARGETS` has under that name."""
    from jax.experimental import topologies

    require_compilers()
    about = {"target_config": _description(TARGETS[name]), "topology": f"1x1x{count}"}
    return list(topologies.get_topology_desc(platform="cuda", **about).devices)


def target_of(device: Any) -> Target | None:
    """Return the kind of an absent device, or None for a real one."""
    if device.client.runtime_type != "compile_only_runtime":
        return None
    return next(target for target in TARGETS.values() if target.name == device.device_kind)


def usable_bytes(device: Any) -> int | None:
    """Return the bytes that JAX may use on a GPU, real or absent, or None for a CPU."""
    if target := target_of(device):
        return int(_TAKEN * target.memory)
    return (device.memory_stats() or {}).get("bytes_limit")
