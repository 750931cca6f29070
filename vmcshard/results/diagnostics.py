"""The checks that give reasons to doubt a result.

Most return a warning in plain words, or None if they find nothing wrong.
"""

import numpy as np

from vmcshard.estimators.jackknife import Average
from vmcshard.estimators.statistics import Estimate, Support
from vmcshard.operators import paulis, properties
from vmcshard.planning.problem import Problem
from vmcshard.results.stability import BLOCK, FROZEN, best_steps
from vmcshard.storage.history import History

FEW_STEPS = 20
"""The fewest steps from which one can tell whether the energy has settled."""
# Errors of the energy, in units of the problem's `energy_scale`: that of an eigenstate, that of a
# converged run, and that of a run which has gone wrong.
_EXACT, _RIGHT, _UNSTABLE = 1e-6, 1.5e-4, 2e-3
# The `_score` from which a state counts as poor. The error of the energy, in the same units as
# above, is typically an eighth of the score.
_POOR = 0.01
# In the V-score, |E − E∞| counts as at most this many times the `energy_scale`.
_DEEPEST = 4
# A measured ⟨S²⟩ may lie this far from S(S + 1).
_IMPURE = 0.1
# On more sites than this, the search for conserved products takes too long.
_MOST_SITES = 2560


def v_score(energy: Estimate, problem: Problem) -> float | None:
    """Return the V-score N · variance / (E − E∞)² of Wu et al., Science 386, 296 (2024).

    |E − E∞| is capped, because a large diagonal term would make any state seem good by lowering its
    energy far below the trace. The result is None where E = E∞.
    """
    written, space = problem.hamiltonian, problem.space
    field = 2 * (space.total_sz or 0) * properties.uniform_field(written, space.sites)
    depth = min(abs(energy.mean - written.constant - field), _DEEPEST * problem.energy_scale)
    return space.sites * energy.variance / depth**2 if depth**2 else None


def _score(energy: Estimate, problem: Problem) -> float:
    """Return N · variance / `energy_scale`², a V-score that does not depend on the energy."""
    return problem.space.sites * energy.variance / problem.energy_scale**2


def is_eigenstate(energy: Estimate, problem: Problem) -> bool:
    """Return whether the local energy is so constant that it is right wherever the chains are."""
    return _score(energy, problem) <= _EXACT


def poor_state(energy: Estimate, problem: Problem) -> str | None:
    """Return a warning if the variance is so large that the energy is likely far too high."""
    if _score(energy, problem) < _POOR:
        return None
    return (
        f"The V-score is {v_score(energy, problem) or np.inf:.2g}, so this is a poor state: its "
        "energy may be several tenths of a percent or more above the ground state's, whatever the "
        "error bar. Try more steps, a larger model, other seeds, and naming the sector with "
        "total_sz and symmetry."
    )


def is_right(energy: Estimate, exact: float, problem: Problem) -> bool:
    """Return whether the energy is close to the exact one, even at the far end of its error bar."""
    return abs(energy.mean.real - exact) + energy.error <= _RIGHT * problem.energy_scale


def differs_from_exact(energy: Estimate, exact: float, problem: Problem) -> str | None:
    """Return a warning if the energy lies clearly above the exact one, or clearly below it."""
    excess = energy.mean.real - exact
    if abs(excess) <= max(
        _RIGHT * problem.energy_scale, min(3 * energy.error, _UNSTABLE * problem.energy_scale)
    ):
        return None
    cause = (
        "above it, unconverged or in a local minimum. Try more steps, other seeds, or another model"
    )
    if excess < 0:
        cause = "below it, so its samples miss a part of the state. Measure with more samples"
    return (
        f"Lanczos gives the energy {exact:.9g} for this small system, and the run ends "
        f"{abs(excess):.2g} {cause}."
    )


def mixed_sectors(total_sz: np.ndarray, weights: np.ndarray) -> str | None:
    """Warn if the samples, with these weights, have several values of a conserved total Sz."""
    values, which = np.unique(total_sz, return_inverse=True)
    shares = np.bincount(which.ravel(), weights.ravel()) / weights.sum()
    if shares.max() > 1 - 1e-3:
        return None
    return (
        f"The Hamiltonian conserves the total Sz, but the state mixes sectors: it has "
        f"{shares.max():.1%} of its weight at total_sz = {values[shares.argmax()]:g}. Its energy "
        "is then too high, and its magnetisation is that of no eigenstate, unless the sectors are "
        "degenerate. Fix total_sz in the Hilbert space; a run file finds it."
    )


def unknown_conserved_products(problem: Problem) -> str | None:
    """Warn of many conserved products of Pauli matrices, such as the Kitaev model's fluxes."""
    space = problem.space
    if space.local_size > 2 or space.total is not None or space.sites > _MOST_SITES:
        return None
    # The parities along two axes are usual, and their sectors lie close together.
    if (count := len(paulis.conserved(problem.hamiltonian, space.sites))) <= 2:
        return None
    return (
        f"The Hamiltonian conserves {count} independent products of Pauli matrices, such as the "
        "fluxes of the Kitaev model, and the system is too large to find their values in the "
        "ground state. The run may have settled at others, several percent too high. Compare "
        "seeds, and measure these products."
    )


def no_multiplet(measured: Average, problem: Problem) -> str | None:
    """Warn if ⟨S²⟩ is no S(S + 1), although the Hamiltonian conserves the total spin."""
    space = problem.space
    least = abs(space.total_sz or space.sites * space.spin % 1)
    spins = np.arange(least, space.sites * space.spin + 0.5)
    nearest = spins[np.abs(spins * (spins + 1) - measured.mean).argmin()]
    if not abs(measured.mean - nearest * (nearest + 1)) > _IMPURE + 3 * measured.error:
        return None
    return (
        f"The Hamiltonian conserves the total spin, but total_spin is {measured.mean:.3g} ± "
        f"{measured.error:.1g}, which is no S(S + 1); the nearest is {nearest * (nearest + 1):g}. "
        "The state mixes several multiplets. Try more steps or another model."
    )


def uneven_gap(gap: Average, upper: Estimate, lower: Estimate, problem: Problem) -> str | None:
    """Return a warning if the two states differ so much in quality that their gap is biased.

    The errors of two variational energies cancel in the gap only if the states are equally good.
    """
    scores = [v_score(energy, problem) or 0 for energy in (upper, lower)]
    bias = abs(_score(upper, problem) - _score(lower, problem)) * problem.energy_scale / 8
    if bias <= max(0.2 * abs(gap.mean), 3 * gap.error):
        return None
    return (
        f"This state has the V-score {scores[0]:.2g} and the lowest one {scores[1]:.2g}, so the "
        f"gap may be off by {bias:.1g}, whatever its error bar. Give the poorer one more time, and "
        "name its sector."
    )


def unsupported(name: str, support: Support) -> str | None:
    """Return a warning if too few samples really count for the error bar of `name` to hold.

    The cause may be uneven weights, a long autocorrelation, or a few outliers.
    """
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
    """Return a warning if the error bar of a Rényi entropy is too large to be trusted.

    The error of −ln Tr ρ² is the relative error of Tr ρ², so an absolute threshold serves.
    """
    if entropy.error < 0.2:
        return None
    return (
        f"The error bar of {name} cannot be trusted: too few swaps count for an entropy this "
        "large, so it may be far off. Measure with more samples, or a smaller region."
    )


def misleading(stored: Estimate, fresh: Estimate, problem: Problem) -> str | None:
    """Return a warning if the stored samples miss configurations that matter.

    `stored` is the energy on those samples of |ψ|², and `fresh` that on new, wider ones.
    """
    apart = abs(stored.mean - fresh.mean) > 4 * np.hypot(stored.error, fresh.error)
    hidden = fresh.variance > max(4 * stored.variance, fresh.samples * stored.error**2)
    if not (apart or (hidden and not is_eigenstate(fresh, problem))):
        return None
    return (
        "The stored samples follow |ψ|² and miss rare configurations that matter, so their means "
        f"and error bars may mislead. They give the energy {stored}, and fresh, wider samples give "
        f"{fresh}. Measure on fresh samples."
    )


def falling(energies: np.ndarray, scale: float) -> str | None:
    """Return a warning if the energy was still falling at the end of the run.

    It compares the two halves of the run's last fifth, or of its last 20 steps if that is more.
    `scale` is the problem's `energy_scale`.
    """
    half = min(max(len(energies) // 10, 10), len(energies) // 2)
    if half < 2:
        return None
    tail = energies[-2 * half :]
    drop = tail[:half].mean() - tail[half:].mean()
    # Differences remove the trend from the scatter.
    noise = np.diff(tail).std() / np.sqrt(half)
    if drop < max(4 * noise, _RIGHT * scale):
        return None
    return (
        f"The energy was still falling at the end, by {drop:.2g} over the last {half} steps. "
        "Rerun with more steps or a longer max_time."
    )


def has_gained(energies: np.ndarray, scale: float) -> bool:
    """Return whether the second half of the run has lowered the energy enough to matter."""
    before, after = (np.median(energies[:end][-5 * BLOCK :]) for end in (len(energies) // 2, None))
    return bool(before - after > _UNSTABLE * scale)


def unmixed(energy: Estimate, accepted: np.ndarray, proposals: int) -> str | None:
    """Return a warning if the chains are frozen or have not mixed.

    `accepted` holds the number of moves that each chain accepted, out of `proposals`.
    """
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


def unstable(energy: Estimate, history: History, scale: float) -> str | None:
    """Return a warning if the final energy or variance is far above that of the best steps."""
    if len(history) < FEW_STEPS:
        return None
    best = best_steps(history, len(history) % BLOCK, len(history))
    if energy.mean.real - best.energy > max(5 * energy.error + 3 * best.scatter, _UNSTABLE * scale):
        return (
            f"The final energy is well above the {best.energy:.6g} of earlier steps: the "
            "optimisation was unstable, or its chains were stuck. Lower learning_rate or raise "
            "sweep."
        )
    if energy.variance > 100 * best.variance and energy.error > _RIGHT * scale:
        return (
            f"The final variance is {energy.variance:.2g}, against {best.variance:.2g} at earlier "
            "steps: outliers rule the energy, and neither it nor its error bar can be trusted. "
            "Raise diag_shift or lower learning_rate, and start again."
        )
    return None


def failed_solves(history: History, steered: bool) -> str | None:
    """Return a warning if solves failed and fell back on a larger diagonal shift.

    A steered run may have one in ten, since it would have gone back had they done harm.
    """
    fallbacks = np.isfinite(history.column("fallback_shift")).sum()
    if fallbacks <= steered * len(history) / 10:
        return None
    return (
        f"In {fallbacks} of {len(history)} steps the solve failed and a fallback used a larger "
        "diag_shift. Raise diag_shift, or use double precision."
    )
