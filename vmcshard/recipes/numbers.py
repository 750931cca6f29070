"""The main tuned numbers, each beside the reason for it.

This file imports nothing, so any layer may read it. Energies are in units of Σ, the sum of the
Hamiltonian's off-diagonal coefficients, and N is the number of sites.
"""

from typing import Any

# The built-in recipes. Each of the later tables changes the first.

USUAL: dict[str, Any] = {
    "optimizer": "spring",
    "rate": 0.04,  # the learning rate in units of N/Σ; plain SR is unstable at three times this
    "shift": 1e-3,  # diag_shift for each translation that shares a weight (`whitened`: their root)
    "norm_limit": None,  # None: as NORM_LIMITS says
    # This is the weight decay times the starting rate. Without it, shared filters grow and cancel
    # each other on the samples, until ψ has a peak where no chain has been.
    "decay": 5e-4,
    "decays_unshared": False,  # whether the decay also applies where `copies` of the model is 1
    "samples": 512,
    "chains": 256,
    "sweep": 0.5,  # proposals a site, where every proposal exchanges two antiparallel spins
    "power": None,  # None: as `training.power` says
    "first_stage": 0.12,  # the share of a run before the point group joins the projection
    "trial_norm_limit": None,  # the norm limit in trials; None: as "norm_limit" says
}
# On a small system the samples cover much of the space, so they bear a longer and a finer step.
SMALL = {"rate": 0.08, "shift": 1e-4, "norm_limit": 0.4}
# A long run on a positive state: half the samples and single precision pay for more hidden units.
LONG = {"samples": 256}
# With complex weights at fixed Sz, short sweeps decorrelate enough.
LONG_COMPLEX = {"sweep": 0.25}
# Shared complex filters have directions that ψ hardly depends on, which only `whitened` learns.
SHARED = {"optimizer": "whitened", "shift": 2e-4, "norm_limit": 0.1, "decay": USUAL["decay"] / 3}
# Filters that count by their modulus have no phase to tie them together, and must be damped.
MODULI = {"rate": 0.012, "shift": 2e-3, "decay": 3e-4}
# Each chain of a pair product inverts its matrices anew in every step, so it has few.
PAIR = SHARED | {"rate": 0.08, "decay": 7e-4, "samples": 256, "chains": 32}
PAIR |= {"sweep": 1 / 3, "power": 2, "first_stage": 0.15, "decays_unshared": True}
# Its start lies far from its end, and without a projection no long step can upset it.
PAIR |= {"trial_norm_limit": 1}
# A deep network's step with the point group is slow, so it learns most without.
NETWORK = SHARED | {"rate": 0.06, "norm_limit": 1, "decay": 0, "first_stage": 0.6}

# The optimisers.

FINAL_RATE = 1 / 20
"""The share of the rate that is left at the end of its cosine."""
NORM_LIMITS = 0.2, 0.3
"""The longest step in the parameters, without and with a sign problem."""
MOMENTA = 0.95, 0.9
"""SPRING's momentum for a positive state, and for any other."""
LOW_MOMENTUM = 0.8
"""The momentum of `whitened`, of trials, and above spin 1/2.

There, more would carry ψ across zeros of cosh.
"""
MEMORIES = {"march": 0.995, "whitened": 0.95}
"""The `beta` of these optimisers."""
ADAM_RATE = 0.01
PRETRAINING_STEPS, PRETRAINING_SHIFT, PRETRAINING_NORM_LIMIT = 100, 1e-2, 0.5
"""Plain SR at the rate of `SMALL` finds a state of broken symmetry in so many steps."""
OPEN_ENDED = 300, 2400
"""A run without limits makes the first number of steps, and doubles them up to the second."""

# The samplers.

BLUR = 0.5
"""The share of the samples that a term of the Hamiltonian moves."""
WARM_UP = 10
"""The number of sweeps that a new chain makes before its first sample counts."""
WIDE_SITES = 16
"""Up to so many sites, chains follow |ψ| itself. Beyond, its weights would be too uneven."""

# The size of an RBM.

WORK = 6e5
"""Hidden units times amplitude ratios that one sample may cost, in real numbers."""
MOST_PARAMETERS, MOST_COMPLEX = 6000, 2400
"""Beyond these the solve is the slowest phase. The second is for a complex, projected RBM."""
SHARED_WEIGHTS = 175
"""Shared complex weights for each `Budget.growth`. They limit a chain, whose sweeps are cheap."""
FEWEST_UNITS = 0.6
"""Hidden units a site below which a sum over translations loses against shared weights."""
PAIRS_FROM = 48
"""From so many sites on, an RBM without shared weights loses against a pair product."""
MOST_PAIRED_SITES = 400
"""Beyond this, a step of a pair product takes too long to be tried."""
STARTING_WEIGHTS = 0.2
"""The size of an RBM's random starting weights, in units of 1/√N."""
CENTRE = 0.7
"""A filter's one large starting weight. From small ones, some filters idle and others run away."""

# The budget.

UNIT_SECONDS, UNIT_STEPS = 75, 1000
"""A run of this length has the budget 1, and gets the smallest models."""
GROWTH = 0.7
"""A model's cost grows as the budget to this power, so a longer run also gets more steps."""
MOST_SAMPLES = 8192
"""Time that the chosen pair product leaves over goes into more samples, up to so many."""
OVERRUNS = 4, 2
"""The factors by which a pair product's first larger cell, and a later one, may exceed the budget.

A larger cell gains so much that it pays even with fewer steps.
"""

# The trials.

TRIAL_SAMPLES = 256
TRIAL_STEPS = 40, 120, 240
"""The total steps of every start, of the best start of each kind, and of the finalists."""
TRIAL_SHARE, SZ_SHARE = 0.12, 0.2
"""Trials for the model, and for the total Sz, are cut short after this share of `max_time`."""
OVERDUE = 3
"""At so many times their share, trials make no further step."""
LONGEST_STEP = 0.05
"""The largest share of `max_time` that one step may take, which limits the projection's group.

The final estimate needs a few steps' worth of samples within a fifth of that time.
"""
LONGEST_FIRST_STAGE = 0.4
"""A model that exceeds the budget gets a longer first stage, up to this share of the run."""
NUDGE = 0.1
"""The relative noise on the weights that a larger model takes over from a trial.

Without it, the symmetric start would be a stationary point of the projection.
"""
FREE_NORM = 10
"""Parameters whose scale only rescales ψ leave a trial with this norm, to suit the norm limit."""
