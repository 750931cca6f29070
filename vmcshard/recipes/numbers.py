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
"""The `momentum` of SPRING and its variants. More would carry ψ across zeros of cosh."""
MEMORIES = {"march": 0.995, "whitened": 0.95}
"""The `beta` of these optimisers: the share of their running sums that each step keeps."""
ADAM_RATE = 0.01
FREQUENCY, SPREAD = 3, 0.2
"""The steering's first guess of ω over the energy of a site, and its `spread` over ω √N."""
PRETRAINING_STEPS = 100
"""The steps of a pre-training, in which SR at the rate of `SMALL` finds a broken symmetry."""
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
"""The most sites on which chains follow |ψ| itself. On more, the weights would be too uneven."""
ESTIMATES_WIDEST, ESTIMATES_SITES, ESTIMATES_NARROWING = 1.6, 20, 0.4
"""An estimate's power of |ψ| lies below 2 by at most the first number, or the second over N.

Beyond `WIDE_SITES` that shrinks further, down to the third number's share of it.
"""

# The size of an RBM.

WORK = 6e5
"""The allowed cost of one sample, counted as real hidden units times amplitude ratios."""
COMPLEX_COST, CONSTRAINED_COST = 3, 4
"""The factors on that cost for complex weights, and for chains that cannot run in the kernels."""
LONG_WORK = 4
"""The factor on that work in a long run, whose steps are cheaper by `LONG`."""
MOST_PARAMETERS = 6000
"""The most real parameters, times `Budget.room`. With more, the solve is the slowest phase."""
PARAMETERS_A_STATE, USEFUL_UNITS, FEWEST_FILTERS = 16, 1000, 8
"""The limits on the size of a small system's RBM.

They are the most parameters for each state of the sector, the most hidden units that are useful in
all terms together, and the fewest filters.
"""
SHARED_WEIGHTS = 175
"""The most shared complex weights, times `Budget.growth`.

This limits the RBM of a one-dimensional lattice, whose sweeps are cheap.
"""
MODULI_FILTERS = 1.5
"""The factor on the filters that count by their modulus. They need not cancel a phase."""
FEWEST_UNITS = 0.5
"""The hidden units a site below which a sum over translations loses against shared weights."""
SYMMETRIES_A_SITE = 24
"""The most symmetries a site that "auto" takes.

No plane lattice has more, with the spin flip. A larger group would take all of a step.
"""
MOST_SYMMETRIC_SITES = 2560
"""The most sites whose translations are listed. That table grows as the square of the sites."""
PAIRS_FROM = 48
"""A pair product beats an RBM without shared weights on lattices of at least this many sites."""
ORDER_FROM = 72
"""The fewest sites on which a Pfaffian's spiral can gain more than a pair product's singlet."""
MOST_PAIRED_SITES = 400
"""The most sites on which a pair product or Pfaffian is tried. On more, a step takes too long."""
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
"""The most samples that a step gets from the work that the model leaves over."""
OVERRUN = 4
"""The factor by which a pair product's larger cell may exceed the budget.

A larger cell gains so much that it pays even with fewer steps.
"""
SAMPLES_A_PARAMETER, LONGEST_FIRST_SHARE = 32, 0.5
"""The samples for each added parameter before the point group joins, and the most time for them.

Steps without the point group are several times cheaper, and teach a larger model nearly as much.
"""

# The trials.

TRIAL_STEPS = 40, 120, 240
"""The total steps of every start, of the best start of each kind, and of the finalists."""
OVERDUE = 3
"""The multiple of their share of `max_time` at which trials make no further step."""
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
"""The number of values of the total Sz that are tried first, spread so that no jump is missed."""
PHASE_WINDOW, MOST_PHASES = 0.25, 3
"""A phase gets a trial if its mean field lies within so many Σ of the lowest, and among so many.

Fluctuations lower one phase against another by less than that.
"""
LONGEST_PERIOD = 4
"""The most unit cells along a direction after which the start of a mean field repeats."""
IMAGES, MOST_DRAWS = 130, 8
"""The limits on the cost of choosing a sector.

It evaluates the local energies of every image of each draw. It makes as many draws as keep the
images within `IMAGES`, but at least one and at most `MOST_DRAWS`.
"""
KEPT_SECTORS = 6
"""The number of sectors that this choice keeps as it enlarges the group."""
LEAST_WEIGHT = 0.1
"""The least norm of a projection, over that for orthogonal images. Below, it is only noise."""
