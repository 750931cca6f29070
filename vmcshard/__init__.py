"""Distributed variational Monte Carlo for spin Hamiltonians, on JAX.

Names are imported on first use. So importing the package starts no backend, and `initialize()`
can still join the processes of a job.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if sys.platform == "win32":
    raise ImportError("vmcshard runs on Linux and macOS. On Windows, install it inside WSL.")

if TYPE_CHECKING:
    from vmcshard import models
    from vmcshard.cluster.dealing import shard
    from vmcshard.cluster.startup import initialize, rank_info
    from vmcshard.config.compute import Compute
    from vmcshard.config.optimizer import MARCH, SPRING, SR, Whitened
    from vmcshard.config.sampler import Direct, Metropolis, Tempering
    from vmcshard.config.stage import Stage
    from vmcshard.driver import VMC
    from vmcshard.errors import InputError, RunError
    from vmcshard.estimators.statistics import Estimate
    from vmcshard.parallel.exchange import gather
    from vmcshard.runfile.loading import load

__all__ = [
    "MARCH",
    "SPRING",
    "SR",
    "VMC",
    "Compute",
    "Direct",
    "Estimate",
    "InputError",
    "Metropolis",
    "RunError",
    "Stage",
    "Tempering",
    "Whitened",
    "gather",
    "initialize",
    "load",
    "models",
    "rank_info",
    "shard",
]

_HOMES = {
    "MARCH": "config.optimizer",
    "SPRING": "config.optimizer",
    "SR": "config.optimizer",
    "VMC": "driver",
    "Whitened": "config.optimizer",
    "Compute": "config.compute",
    "Direct": "config.sampler",
    "Estimate": "estimators.statistics",
    "InputError": "errors",
    "Metropolis": "config.sampler",
    "RunError": "errors",
    "Stage": "config.stage",
    "Tempering": "config.sampler",
    "gather": "parallel.exchange",
    "initialize": "cluster.startup",
    "load": "runfile.loading",
    "rank_info": "cluster.startup",
    "shard": "cluster.dealing",
}
"""The module that defines each public name, relative to this package."""


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used."""
    if name == "models":
        return importlib.import_module("vmcshard.models")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("vmcshard")
    if name not in _HOMES:
        raise AttributeError(f"module 'vmcshard' has no attribute {name!r}")
    return getattr(importlib.import_module(f"vmcshard.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
