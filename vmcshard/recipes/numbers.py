"""Every tuned number by which a run's recipe is chosen, each beside the reason for it.

This file imports nothing, so any layer may read it. Energies are in units of Σ, the sum of the
Hamiltonian's off-diagonal coefficients, and N is the number of sites.
"""

from typing import Any

FEW_SAMPLES, FEW_CHAINS = 256, 32
"""The samples of a trial, a pair product or a long run, and the chains of the first two.

Each chain of a pair product inverts its matrices anew in every step. A recipe has more chains
than `FEW_SAMPLES` only to fill its devices.
"""
FIRST_SHARE = 0.15
"""The share of a run that a search may take, and that passes before the point group is used."""
FAR = 1
"""The norm limit where the start lies far from the end: in a pair product's trial, or a network."""

# The built-in recipes. Each of the later tables changes the first.

USUAL: dict[str, Any] = {
    "optimizer": "spring",
    "rate": 0.04,  # the learning rate in units of N/Σ; plain SR is unstable at three times this
    "shift": 1e-3,  # diag_shift for each translation that shares a weight (`whitened`: their root)
    "norm_limit": 0.3,
    # This is the weight decay times the starting rate. Without it, shared filters grow and cancel
    # each other on the samples, until ψ has a peak where no chain has been.
    "decay": 5e-4,
    "decays_unshared": False,  # whether the decay also applies where `copies` of the model is 1
    "samples": 512,
    "chains": FEW_SAMPLES,
    "sweep": 0.5,  # proposals a site, where every proposal exchanges two antiparallel spins
    "power": None,  # None: as `training.power` says
    "first_stage": FIRST_SHARE,
    "trial_norm_limit": None,  # None: as "norm_limit" says
}
# On a small system the samples cover much of the space, so they bear a longer and a finer step.
SMALL = {"rate": 0.08, "shift": 1e-4}
# A long run on a positive state: half the samples and single precision pay for more hidden units.
LONG = {"samples": FEW_SAMPLES}
# Shared complex filters have directions that ψ hardly depends on, which only `whitened` learns.
SHARED: dict[str, Any] = {"optimizer": "whitened", "shift": 2e-4, "norm_limit": 0.1}
# Filters that count by their modulus have no phase to tie them together, and must be damped.
MODULI = {"rate": 0.012, "shift": 2e-3, "decay": 3e-4}
PAIR = SHARED | LONG | {"rate": SMALL["rate"], "chains": FEW_CHAINS, "power": 2}
PAIR |= {"decays_unshared": True, "trial_norm_limit": FAR}
# A Pfaffian's mean field is close already, and long steps would only add noise.
PFAFFIAN = PAIR | {"trial_norm_limit": USUAL["norm_limit"]}
# A deep network's step with the point group is slow, so it learns most without.
NETWORK = SHARED | {"rate": 0.06, "norm_limit": FAR, "decay": 0, "first_stage": 0.6}

# The optimisers.

MOMENTUM = 0.8
"""More would carry ψ across zeros of cosh."""
MEMORIES = {"march": 0.995, "whitened": 0.95}
"""The `beta` of these optimisers."""
ADAM_RATE = 0.01
FREQUENCY, SPREAD = 3, 0.2
"""The steering's first guess of ω over the energy of a site, and its `spread` over ω √N."""
PRETRAINING_STEPS = 100
"""Plain SR at the rate of `SMALL` finds a state of broken symmetry in so many steps."""
OPEN_ENDED = 300, 2400
"""A run without limits makes the first number of steps, and doubles them up to the second."""

# The samplers.

BLUR = 0.5
"""The share of the samples that a term of the Hamiltonian moves."""
WARM_UP = 10
"""The number of sweeps that a new chain makes before its first sample counts."""
USUAL_EFFICIENCY = 0.8
"""Chains follow one term if that cuts a step's cost to this share. The rest pays for weights."""
WIDE_SITES = 16
"""Up to so many sites, chains follow |ψ| itself. Beyond, its weights would be too uneven."""
ESTIMATES_WIDEST, ESTIMATES_SITES, ESTIMATES_NARROWING = 1.6, 20, 0.4
"""An estimate's power of |ψ| lies below 2 by at most the first number, or the second over N.

Beyond `WIDE_SITES` that shrinks further, down to the third number's share of it.
"""

# The size of an RBM.

WORK = 6e5
"""Hidden units times amplitude ratios that one sample may cost, in real numbers."""
COMPLEX_COST, CONSTRAINED_COST = 3, 4
"""The factors on that cost for complex weights, and for chains that cannot run in the kernels."""
LONG_WORK = 4
"""The factor on that work in a long run, whose steps are cheaper by `LONG`."""
MOST_PARAMETERS = 6000
"""Beyond so many real parameters for each `Budget.room`, the solve is the slowest phase."""
PARAMETERS_A_STATE, USEFUL_UNITS, FEWEST_FILTERS = 16, 1000, 8
"""A small system needs no more parameters for each state, and no more units in all its terms."""
SHARED_WEIGHTS = 175
"""Shared complex weights for each `Budget.growth`. They limit a chain, whose sweeps are cheap."""
MODULI_FILTERS = 1.5
"""The factor on the filters that count by their modulus. They need not cancel a phase."""
FEWEST_UNITS = 0.5
"""Hidden units a site below which a sum over translations loses against shared weights."""
SYMMETRIES_A_SITE = 24
"""No plane lattice has more, with the spin flip. A larger group would take all of a step."""
MOST_SYMMETRIC_SITES = 2560
"""A table of the translations grows as the square of the sites, and beyond this is too large."""
PAIRS_FROM = 48
"""A pair product beats an RBM without shared weights on lattices of at least this many sites."""
ORDER_FROM = 72
"""From so many sites, a Pfaffian's spiral order can gain more than a pair product's singlet."""
MOST_PAIRED_SITES = 400
"""Beyond this, a step of a pair product or Pfaffian takes too long to be tried."""
STARTING_WEIGHTS = 0.2
"""The size of an RBM's random starting weights, in units of 1/√N."""
CENTRE = 0.7
"""A filter's one large starting weight. From small ones, some filters idle and others run away."""

# The budget. Its seconds are those of two standard cores, of the AMD EPYC that tuned the recipes.

YARDSTICK = 1.25e5
"""The samples a second that those cores draw and weigh in the run that measures a machine."""
GPU_SPEED = 16
"""The speed that a GPU is assumed to have. An H200 sampled 5 to 25 times as fast as those cores."""
CHAINS_A_CORE = 8
"""The fewest chains that keep a core busy. A GPU needs `FEW_SAMPLES`."""
SHORT_SECONDS, UNIT_SECONDS, UNIT_STEPS = 75, 300, 1000
"""A run of the first length gets the smallest RBM. The others are the units of `Budget.length`."""
GROWTH = 0.7
"""A model's cost grows as the budget to this power, so a longer run also gets more steps."""
PAIR_SECONDS = 5e-10, 2.5
"""A term of a pair product takes this factor times N to this power, for one local energy."""
MOST_SAMPLES = 8192
"""Work that the model leaves over goes into more samples, up to so many."""
OVERRUNS = 4, 2
"""The factors by which a pair product's first larger cell, and a later one, may exceed the budget.

A larger cell gains so much that it pays even with fewer steps.
"""

# The trials.

TRIAL_STEPS = 40, 120, 240
"""The total steps of every start, of the best start of each kind, and of the finalists."""
OVERDUE = 3
"""At so many times their share of `max_time`, trials make no further step."""
LONGEST_STEP = 0.05
"""The largest share of `max_time` that one step may take, which limits the projection's group.

The final estimate needs a few steps' worth of samples within a fifth of that time.
"""
NUDGE = 0.1
"""The relative noise on the weights that a larger model takes over from a trial.

Without it, the symmetric start would be a stationary point of the projection.
"""
FREE_NORM = 10
"""Parameters whose scale only rescales ψ leave a trial with this norm, to suit the norm limit."""
FIRST_SECTORS = 5
"""The values of the total Sz that are tried first, across its range, so that no jump is missed."""
IMAGES, MOST_DRAWS = 130, 8
"""The choice of a sector may cost the local energies of so many images of at most so many draws."""
KEPT_SECTORS = 6
"""The number of sectors that this choice keeps as it enlarges the group."""
LEAST_WEIGHT = 0.1
"""The least norm of a projection, over that for orthogonal images. Below, it is only noise."""
