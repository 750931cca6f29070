"""Reasons to doubt a result, in plain words."""

from vmcshard.estimators.statistics import Estimate
from vmcshard.runs.history import Row


def examine(energy: Estimate, history: list[Row], diverged_copies: bool) -> list[str]:
    found = []
    if fallbacks := sum(row.get("fallback_shift") is not None for row in history):
        found.append(
            f"In {fallbacks} of {len(history)} steps the solve failed and a fallback used a larger "
            "diag_shift. Raise diag_shift, or use double precision."
        )
    if history and history[-1]["acceptance"] < 1e-3:
        found.append(
            "The chains are frozen: they accept almost no move, so the energy and its error bar "
            "cannot be trusted. Lower learning_rate, or start from smaller weights."
        )
    if diverged_copies:
        found.append(
            "The devices' copies of the parameters differed, which points to faulty hardware. "
            "See `vmcshard shards`, and repeat the run on other nodes."
        )
    return found
