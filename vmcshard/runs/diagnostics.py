"""Reasons to doubt a result, in plain words."""

import numpy as np

from vmcshard.estimators.statistics import Estimate
from vmcshard.runs.history import Row

_FROZEN = 1e-3
_COLLAPSE_STEPS = 25


def _falling(energies: np.ndarray, scale: float) -> str | None:
    """Compares the two halves of the run's last fifth, or of its last 20 steps."""
    half = min(max(len(energies) // 10, 10), len(energies) // 2)
    if half < 2:
        return None
    tail = energies[-2 * half :]
    drop = tail[:half].mean() - tail[half:].mean()
    # Differences remove the trend from the scatter.
    noise = np.diff(tail).std() / np.sqrt(half)
    if drop < max(4 * noise, 2e-4 * scale):
        return None
    return (
        f"The energy was still falling at the end, by {drop:.2g} over the last {half} steps. "
        "Rerun with more steps or a longer max_time."
    )


def _mixing(energy: Estimate, accepted: np.ndarray, proposals: int) -> str | None:
    idle = np.mean(accepted == 0) if proposals >= 200 else 0
    if accepted.mean() < _FROZEN * proposals or idle > 0.25:
        return (
            "The chains are frozen: they accept almost no move, so the energy and its error bar "
            "cannot be trusted. Lower learning_rate, or start from smaller weights."
        )
    long_enough = energy.samples >= 32 * len(accepted)
    if energy.r_hat is not None and energy.r_hat > (1.1 if long_enough else 2):
        return (
            f"The chains have not mixed (R̂ = {energy.r_hat:.2f}, τ = {energy.tau:.0f} samples), so "
            "the energy may be biased. Raise sweep and the samples of the final estimate."
        )
    return None


def _risen(energy: Estimate, energies: np.ndarray, scale: float) -> str | None:
    """Medians over ten steps, so that neither an outlier nor a lucky step counts."""
    if len(energies) < 20:
        return None
    blocks = energies[len(energies) % 10 :].reshape(-1, 10)
    best = blocks[(np.median(blocks, axis=1) + 3 * blocks.std(axis=1)).argmin()]
    if energy.mean.real - np.median(best) < max(5 * energy.error + 3 * best.std(), 5e-3 * scale):
        return None
    return (
        f"The final energy is well above the {np.median(best):.6g} of earlier steps: the "
        "optimisation was unstable, or its chains were stuck. Lower learning_rate or raise sweep."
    )


def has_collapsed(history: list[Row]) -> bool:
    """Whether chains that once moved have frozen, at an energy above that of their moving days."""
    recent = history[-_COLLAPSE_STEPS:]
    if len(history) <= _COLLAPSE_STEPS or any(row["acceptance"] > _FROZEN for row in recent):
        return False
    moving = [row for row in history if row["acceptance"] > 0.05]
    best = min((row["energy"] + 5 * (row["error"] or np.inf) for row in moving), default=np.inf)
    return all(row["energy"] > best for row in recent)


def examine(
    energy: Estimate, history: list[Row], accepted: np.ndarray, proposals: int, constant: float
) -> list[str]:
    """`accepted` is each chain's count out of `proposals`, at the final parameters."""
    energies, scale = np.array([row["energy"] for row in history]), abs(energy.mean - constant)
    found = [_mixing(energy, accepted, proposals)]
    found.append(_risen(energy, energies, scale) or _falling(energies, scale))
    if fallbacks := sum(row.get("fallback_shift") is not None for row in history):
        found.append(
            f"In {fallbacks} of {len(history)} steps the solve failed and a fallback used a larger "
            "diag_shift. Raise diag_shift, or use double precision."
        )
    return [text for text in found if text]
