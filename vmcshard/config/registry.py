"""The parts that a setting can name. Each is imported when it is first used."""

import pkgutil
from typing import Any

MOVES = {
    "flip": "sampling.choice:flip",
    "exchange": "sampling.choice:exchange",
}
SIGN_RULES = ("auto", "marshall", "classical", "none")
SOLVERS = {
    "parameter": "optimizers.parameter_space:ParameterSpace",
    "sample": "optimizers.sample_space:SampleSpace",
    "cg": "optimizers.matrix_free:MatrixFree",
}
OBSERVABLES = {
    "magnetization": "estimators.observables:magnetization",
    "correlations": "estimators.observables:correlations",
    "structure_factor": "estimators.observables:structure_factor",
    "lanczos": "estimators.observables:lanczos",
}


def load(place: str) -> Any:
    return pkgutil.resolve_name(f"vmcshard.{place}")
