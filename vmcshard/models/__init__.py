"""Built-in wave functions. Each is a Flax module from spins (..., sites) to log ψ (...)."""

from vmcshard.models.jastrow import Jastrow
from vmcshard.models.rbm import RBM

__all__ = ["RBM", "Jastrow"]
