"""The settings that change how a result is computed, and not what is."""

from dataclasses import dataclass
from typing import Annotated

from vmcshard.config.settings import Settings
from vmcshard.quantities import Flag, Size, one_of


@dataclass(frozen=True, kw_only=True)
class Compute(Settings):
    """How the work is done. Whatever is left out is chosen from the problem and the hardware.

    Args:
        memory: the budget for one device's arrays, such as "4GiB".
        precision: "full" uses the model's own dtypes. "mixed" evaluates and differentiates it in
            single precision during optimisation; the final estimate is always in full.
        shortcuts: False makes an RBM, a pair product or a Pfaffian use the plain forward pass and
            automatic differentiation.
        kernels: False takes the JAX path, in place of the kernels for CPUs or GPUs.
        profile: True logs the time of each phase of a step.
    """

    memory: Size | None = None
    precision: Annotated[str, one_of("full", "mixed")] | None = None
    shortcuts: Flag | None = None
    kernels: Flag | None = None
    profile: Flag = False
