"""The parts that a setting can name. Each is imported when it is first used."""

import pkgutil
from typing import Any

MOVES = {
    "flip": "sampling.choice:flip",
    "exchange": "sampling.choice:exchange",
}
SIGN_RULES = ("auto", "marshall", "classical", "axial", "none")
SOLVERS = {
    "parameter": "optimizers.parameter_space:ParameterSpace",
    "sample": "optimizers.sample_space:SampleSpace",
    "cg": "optimizers.matrix_free:MatrixFree",
}
OBSERVABLES = {
    "magnetization": "estimators.magnetization:magnetization",
    "binder": "estimators.magnetization:binder",
    "correlations": "estimators.correlations:correlations",
    "structure_factor": "estimators.order:structure_factor",
    "order_parameter": "estimators.order:order_parameter",
    "total_spin": "estimators.correlations:total_spin",
    "dimer_correlations": "estimators.correlations:dimer_correlations",
    "lanczos": "estimators.lanczos:lanczos",
}


def load(place: str) -> Any:
    """Import and return the object at a place such as "sampling.choice:flip" in this package."""
    return pkgutil.resolve_name(f"vmcshard.{place}")
