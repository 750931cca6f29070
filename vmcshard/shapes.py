"""The sizes of a problem, from which its costs in time and memory follow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shapes:
    sites: int
    samples: int
    own: int
    """Samples on one device, padding included."""
    own_chains: int
    sweep: int
    devices: int
    on_cpu: bool
    compiled: bool
    """Whether the fast updates run in the compiled kernels, which need no batches to be fast."""
    slow_double: bool
    """Whether single precision is much the faster."""
    changes: int
    pieces: int
    """Of the Hamiltonian's tables."""
    size: int
    """Columns of the Jacobian."""
    parts: int
    """Its rows a sample."""
    itemsize: int
    double: bool
    cache: int
    """Numbers that a fast update keeps of one configuration and term; 0 without one."""
    ratio: int
    """Those of them that one ratio works on."""
    terms: int
    structured: bool
    """Whether products with the Jacobian need no dense rows."""
    factored: bool
    """Whether the Gram matrix needs none either."""
    activations: int
    """About the most bytes that a forward pass holds, a configuration."""
    tape: int
    """All the bytes that it makes."""
    metric: int = 0
    """The entries of S that the optimiser keeps from step to step."""

    @property
    def row_bytes(self) -> int:
        return self.parts * self.size * self.itemsize

    @property
    def cache_bytes(self) -> int:
        """Of one chain. A kernel holds the cache of only one chain a thread."""
        return (3 * self.cache * self.terms * self.itemsize + 16 * self.sweep) * (not self.compiled)

    @property
    def connection_bytes(self) -> int:
        """Of one sample, while its local value is computed."""
        if self.compiled:
            return 32 * self.changes + 4 * self.pieces
        numbers = self.changes * self.ratio + 3 * self.cache
        factors = numbers * self.terms * max(self.itemsize, 8)
        return factors + 4 * max(self.itemsize, 8) * self.changes + 4 * self.pieces
