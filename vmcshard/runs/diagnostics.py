"""Reasons to doubt a result, in plain words."""

import numpy as np

from vmcshard.estimators.jackknife import Average
from vmcshard.estimators.statistics import Estimate, Support
from vmcshard.planning.problem import Problem
from vmcshard.runs.stability import BLOCK, FROZEN, best_steps
from vmcshard.storage.history import History

FEW_STEPS = 20
"""Fewer say nothing of whether the energy has settled."""
# The relative error of the energy is typically a tenth of the V-score.
_POOR = 0.05
_EXACT = 1e-5


def v_score(energy: Estimate, problem: Problem) -> float | None:
    """Wu et al., Science 386, 296 (2024)."""
    gap = abs(energy.mean - problem.hamiltonian.constant)
    return problem.space.sites * energy.variance / gap**2 if gap else None


def is_eigenstate(energy: Estimate, problem: Problem) -> bool:
    """So nearly that chains need not move, and that the way there says nothing."""
    scale = problem.hamiltonian.scale
    return not scale or energy.variance <= _EXACT * scale**2


def poor_state(energy: Estimate, problem: Problem) -> str | None:
    if (score := v_score(energy, problem) or np.inf) < _POOR:
        return None
    return (
        f"The V-score is {score:.2g}, so this is a poor state: its energy may be a percent or more "
        "above the ground state's, whatever the error bar. Try more steps, a larger model, other "
        "seeds, and naming the sector with total_sz and symmetry."
    )


def trapped(energy: Estimate, exact: float, problem: Problem) -> str | None:
    """A gap is a small difference, so an excited state is held to more."""
    excess, scale = energy.mean.real - exact, abs(exact - problem.hamiltonian.constant)
    if excess <= max((0.002 if problem.others else 0.01) * scale, 4 * energy.error):
        return None
    return (
        f"Lanczos gives the energy {exact:.6g} for this small system, and the run ends "
        f"{excess:.2g} above it, perhaps in a local minimum. Try more steps, other seeds, or "
        "another model."
    )


def uneven_gap(gap: Average, upper: Estimate, lower: Estimate, problem: Problem) -> str | None:
    """The errors of two energies cancel in their gap only if the states are equally good."""
    scores = [v_score(energy, problem) or 0 for energy in (upper, lower)]
    bias = abs((scores[0] - scores[1]) * (lower.mean - problem.hamiltonian.constant)) / 10
    if bias <= max(0.2 * abs(gap.mean), 3 * gap.error):
        return None
    return (
        f"This state has the V-score {scores[0]:.2g} and the lowest one {scores[1]:.2g}, so the "
        f"gap may be off by {bias:.1g}, whatever its error bar. Give the poorer one more time, and "
        "name its sector."
    )


def unsupported(name: str, support: Support) -> str | None:
    """What the weights and the tails say of one estimate."""
    if support.by_weight < support.samples / 50:
        cause = (
            f"its weights are so uneven that its {support.samples:,} samples count as "
            f"{support.by_weight:,.0f}"
        )
    elif support.independent < 25:
        cause = f"it rests on only {support.independent:.0f} independent samples"
    elif support.outliers < 3:
        cause = "a few outliers make up most of it, so larger ones may have been missed"
    else:
        return None
    return f"The error bar of {name} cannot be trusted: {cause}. Measure with more samples."


def too_entangled(name: str, entropy: Estimate) -> str | None:
    """The error of −ln Tr ρ² is the relative error of Tr ρ²."""
    if entropy.error < 0.2:
        return None
    return (
        f"The error bar of {name} cannot be trusted: too few swaps count for an entropy this "
        "large, so it may be far off. Measure with more samples, or a smaller region."
    )


def misleading(stored: Estimate, fresh: Estimate, problem: Problem) -> str | None:
    """Compares the energy on samples of |ψ|² with that on wide ones."""
    apart = abs(stored.mean - fresh.mean) > 4 * np.hypot(stored.error, fresh.error)
    hidden = fresh.variance > max(4 * stored.variance, fresh.samples * stored.error**2)
    if not (apart or (hidden and not is_eigenstate(fresh, problem))):
        return None
    return (
        "The stored samples follow |ψ|² and miss rare configurations that matter, so their means "
        f"and error bars may mislead. They give the energy {stored}, and fresh, wider samples give "
        f"{fresh}. Measure on fresh samples."
    )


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
    if accepted.mean() < FROZEN * proposals or idle > 0.25:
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


def _unstable(energy: Estimate, history: History, constant: float) -> str | None:
    if len(history) < FEW_STEPS:
        return None
    best = best_steps(history, len(history) % BLOCK, len(history))
    scale = abs(best.energy - constant)
    if energy.mean.real - best.energy > max(5 * energy.error + 3 * best.scatter, 5e-3 * scale):
        return (
            f"The final energy is well above the {best.energy:.6g} of earlier steps: the "
            "optimisation was unstable, or its chains were stuck. Lower learning_rate or raise "
            "sweep."
        )
    if energy.variance > 100 * best.variance and energy.error > 1e-4 * scale:
        return (
            f"The final variance is {energy.variance:.2g}, against {best.variance:.2g} at earlier "
            "steps: outliers rule the energy, and neither it nor its error bar can be trusted. "
            "Raise diag_shift or lower learning_rate, and start again."
        )
    return None


def examine(
    energy: Estimate, history: History, accepted: np.ndarray, proposals: int, constant: float
) -> list[str]:
    """`accepted` is each chain's count out of `proposals`, at the final parameters."""
    energies, scale = history.column("energy"), abs(energy.mean - constant)
    found = [_mixing(energy, accepted, proposals)]
    found.append(_unstable(energy, history, constant) or _falling(energies, scale))
    if fallbacks := np.isfinite(history.column("fallback_shift")).sum():
        found.append(
            f"In {fallbacks} of {len(history)} steps the solve failed and a fallback used a larger "
            "diag_shift. Raise diag_shift, or use double precision."
        )
    return [text for text in found if text]
