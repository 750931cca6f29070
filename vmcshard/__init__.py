"""Distributed variational Monte Carlo for spin Hamiltonians, on JAX.

The public names stand in __init__.pyi, and are imported on first use. So importing the package
starts no backend, and `initialize()` can still join the processes of a job.
"""

import sys

import lazy_loader

from vmcshard.version import version as _installed_version

if sys.platform == "win32":
    raise ImportError("vmcshard runs on Linux and macOS. On Windows, install it inside WSL.")

__version__ = _installed_version()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
