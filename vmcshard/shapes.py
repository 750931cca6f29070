"""The sizes of a problem, from which its costs in time and memory follow."""

from dataclasses import dataclass

PROPOSALS_A_LAUNCH = 4096
"""The most proposals that a chain makes in one launch of a GPU's kernel, unless a sweep is longer.

Its cache is then computed anew, so that rounding does not pile up. This also bounds the memory for
the random bits.
"""


@dataclass(frozen=True)
class Shapes:
    """The sizes of one step on its devices, from which its time and memory are estimated."""

    sites: int
    samples: int
    """The number of samples per step, on all devices together."""
    own: int
    """The number of samples on one device, padding included."""
    own_chains: int
    """The number of chains on one device, padding included."""
    sweep: int
    """The number of proposals in one sweep."""
    devices: int
    on_cpu: bool
    compiled: bool
    """Whether the fast updates run in the compiled kernels, which need no batches to be fast."""
    slow_double: bool
    """Whether single precision is much faster than double on any of the devices."""
    changes: int
    """The number of distinct off-diagonal changes that the operators make to a configuration."""
    pieces: int
    """The number of weights in the tables of the Hamiltonian and of any operator that blurs."""
    size: int
    """The number of columns of the Jacobian."""
    parts: int
    """The number of rows that the Jacobian has per sample."""
    itemsize: int
    """The bytes of one entry of the Jacobian."""
    double: bool
    """Whether the Jacobian is in double precision."""
    cache: int
    """The count of numbers that a fast update caches per configuration and term, or 0 without."""
    ratio: int
    """The count of cached numbers that one amplitude ratio works on."""
    terms: int
    """The number of terms in the projection, each of which evaluates the model once."""
    structured: bool
    """Whether products with the Jacobian can be formed without its dense rows."""
    factored: bool
    """Whether the Gram matrix, too, can be formed without the Jacobian's dense rows."""
    activations: int
    """An estimate of the most bytes that a forward pass holds at once, per configuration."""
    tape: int
    """The bytes of all the intermediate arrays that a forward pass makes, per configuration."""
    metric: int = 0
    """The number of entries of S that the optimiser keeps from step to step."""

    @property
    def row_bytes(self) -> int:
        """Return the bytes of one sample's dense rows of the Jacobian."""
        return self.parts * self.size * self.itemsize

    @property
    def cache_bytes(self) -> int:
        """Return the bytes that one chain needs while it is sampled.

        They count as 0 for compiled kernels, which hold the cache of only one chain per thread.
        """
        ahead = min(self.sweep * self.own // self.own_chains, PROPOSALS_A_LAUNCH)
        bits = 16 * (self.sweep if self.on_cpu else max(self.sweep, 2 * ahead))
        return (3 * self.cache * self.terms * self.itemsize + bits) * (not self.compiled)

    @property
    def connection_bytes(self) -> int:
        """Return the bytes that one sample needs while its local value is computed."""
        if self.compiled:
            return 32 * self.changes + 4 * self.pieces
        numbers = self.changes * self.ratio + 3 * self.cache
        factors = numbers * self.terms * max(self.itemsize, 8)
        if self.cache and not self.on_cpu:  # a GPU's compiler never stores a ratio's factors
            factors = self.terms * (8 * self.cache * self.itemsize + 48 * self.changes)
        return factors + 4 * max(self.itemsize, 8) * self.changes + 4 * self.pieces
