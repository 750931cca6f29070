"""Means with honest error bars, from weighted Markov chains of any length in constant memory."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# From this many chains on, their spread alone fixes the error to better than a fifth.
ENOUGH_CHAINS = 16
# Outliers are looked for only among this many bins or more. Among fewer, even a normal distribution
# can look as if a few bins dominated it.
_ENOUGH_BINS = 64
_RUNNING = ("length", "_width", "_origin", "_sums", "_squares", "_squared_weights")


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo average.

    `variance` is that of the operator in the state. `tau` is in samples: the squared error is
    1 + 2τ times that of independent samples. `r_hat` is the split-chain statistic of Gelman and
    Rubin. Both are None if chains are too short to tell.
    """

    mean: float | complex
    error: float
    variance: float
    r_hat: float | None
    tau: float | None
    samples: int

    def __str__(self) -> str:
        digits = 1 - math.floor(math.log10(self.error)) if 0 < self.error < math.inf else 8
        notes = [f"variance {self.variance:.3g}"]
        notes += [] if self.tau is None else [f"τ {self.tau:.2f}"]
        notes += [] if self.r_hat is None else [f"R̂ {self.r_hat:.3f}"]
        notes += [f"{self.samples:,} samples"]
        if digits > 15 and 0 < (size := max(abs(self.mean), self.error)) < 1e-2:
            shown = min(digits + math.floor(math.log10(size)), 15)
            return f"{self.mean:.{shown}e} ± {self.error:.1e} ({', '.join(notes)})"
        digits = min(max(digits, 0), 15)
        return f"{self.mean:.{digits}f} ± {self.error:.{digits}f} ({', '.join(notes)})"


@dataclass(frozen=True)
class Entropy(Estimate):
    """An estimate of the second Rényi entropy of a region."""

    sites: tuple[int, ...]
    """The sites of the region."""


class Support(NamedTuple):
    """The effective numbers of samples that an estimate rests on, by several measures."""

    samples: int
    by_weight: float
    """The effective number that the uneven weights leave, (Σw)² / Σw²."""
    independent: float = math.inf
    """The number of independent samples, which is that of all samples divided by 1 + 2τ."""
    outliers: float = math.inf
    """The effective number of bins, or stretches of the chains, that make up the error bar.

    It is small if a few outliers dominate, and infinite if there are too few bins to tell.
    """


class Accumulator:
    """A running estimate, which takes the chains' values in pieces and sums them in a few bins.

    The mean is Σ w x / Σ w. To first order its error is that of the plain mean of the series
    w (x − mean) / ⟨w⟩, from which τ and R̂ come too. No error is below `floor`.

    For a Hermitian operator the imaginary part of the local values averages to zero. It is left
    out of the mean and its error, but it is part of the variance ⟨O²⟩ − ⟨O⟩².
    """

    def __init__(self, chains: int, hermitian: bool = True, floor: float = 0.0) -> None:
        self.hermitian, self.floor = hermitian, floor
        self.length = 0
        self._width = 1
        self._origin = 0j
        self._sums = np.zeros((3, chains, 4 if chains >= ENOUGH_CHAINS else 2048))
        """The sums of w, Re w y and Im w y for y = x − origin, shape (3, chains, bins)."""
        self._squares = np.zeros((3, 2))
        """The sums of w y², w² y² and w² y, each for the real and the imaginary part of y."""
        self._squared_weights = 0.0

    def sums(self) -> dict[str, np.ndarray]:
        """Return the running sums as arrays, from which `restore` can continue."""
        return {name: np.array(getattr(self, name)) for name in _RUNNING}

    def restore(self, sums: dict[str, np.ndarray]) -> None:
        """Replace the running sums by those that `sums` returned earlier."""
        for name in _RUNNING:
            setattr(self, name, sums[name].copy() if sums[name].ndim else sums[name].item())

    @property
    def samples(self) -> int:
        return self.length * self._sums.shape[1]

    def add(self, values: np.ndarray, weights: np.ndarray | None = None) -> None:
        """Append values of shape (chains, samples) to the chains, with their weights if any."""
        weights = np.ones(values.shape) if weights is None else weights
        if not self._sums[0].any() and weights.any():
            self._origin = complex(np.average(np.where(weights > 0, values, 0), weights=weights))
        values = np.where(weights > 0, values - self._origin, 0)
        parts = np.stack([values.real, values.imag])
        weighted = weights * parts
        self._squares += [(weighted * a).sum(axis=(1, 2)) for a in (parts, weighted, weights)]
        self._squared_weights += np.sum(weights**2)
        end = self.length + values.shape[1]
        while end > self._width * self._sums.shape[2]:
            merged = self._sums[..., ::2] + self._sums[..., 1::2]
            self._sums = np.concatenate([merged, np.zeros_like(merged)], axis=2)
            self._width *= 2
        bins, starts = np.unique(np.arange(self.length, end) // self._width, return_index=True)
        self._sums[..., bins] += np.add.reduceat([weights, *weighted], starts, axis=2)
        self.length = end

    def _centred(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean of y, and the sums in each bin and the variance of w (y − mean) / ⟨w⟩.

        Each has a first axis for the real and the imaginary part of y.
        """
        typical = self._sums[0].sum() / self.samples
        offset = self._sums[1:].sum(axis=(1, 2)) / self._sums[0].sum()
        bins = (self._sums[1:] - offset[:, None, None] * self._sums[0]) / typical
        _, squares, cross = self._squares
        spread = squares - 2 * offset * cross + offset**2 * self._squared_weights
        return offset, bins, np.maximum(spread, 0) / typical**2 / self.samples

    def estimate(self) -> Estimate:
        """Return the mean of the values so far, with its error and diagnostics."""
        offset, bins, spread = self._centred()
        variance = float(np.maximum(self._squares[0] / self._sums[0].sum() - offset**2, 0).sum())
        mean, counted = self._origin + complex(*offset), 1 if self.hermitian else 2
        squared_error = sum(map(self._squared_error, bins[:counted]))
        tau = r_hat = None
        if self.length > 1:
            # A noisy estimate must not claim more than independent samples would give.
            independent = float(spread[:counted].sum()) / self.samples
            squared_error = max(squared_error, independent)
            tau, r_hat = 0.0, self._r_hat(bins[0], float(spread[0]))
            if independent and not squared_error <= self.floor**2:
                tau = (squared_error / independent - 1) / 2
        error = float(np.maximum(math.sqrt(squared_error), self.floor))
        return Estimate(
            mean.real if self.hermitian else mean, error, variance, r_hat, tau, self.samples
        )

    def support(self) -> Support:
        """Return the effective numbers of samples behind the current estimate."""
        estimate, bins = self.estimate(), self._centred()[1][: 1 if self.hermitian else 2]
        by_weight = self._sums[0].sum() ** 2 / self._squared_weights
        if estimate.error <= self.floor:
            return Support(self.samples, by_weight)
        squares = np.sum((bins / np.abs(bins).max(initial=1e-300)) ** 2, axis=0)
        many = np.count_nonzero(squares) >= _ENOUGH_BINS
        return Support(
            self.samples,
            by_weight,
            self.samples / (1 + 2 * (estimate.tau or 0)),
            squares.sum() ** 2 / np.sum(squares**2) if many else math.inf,
        )

    def _squared_error(self, sums: np.ndarray) -> float:
        """Return the squared error of the mean, from the centred sums of shape (chains, bins).

        It comes from the spread between the chains if these are many or very short, and otherwise
        from the autocovariance of the bins.
        """
        chains = len(sums)
        between = math.nan
        if chains > 1:
            between = float(np.var(sums.sum(axis=1) / self.length, ddof=1) / chains)
        full = self.length // self._width
        if chains >= ENOUGH_CHAINS or full < 4:
            return between
        return _geyer(sums[:, :full] / self._width) * full * self._width / self.length

    def _r_hat(self, sums: np.ndarray, variance: float) -> float | None:
        """Return the split R̂ of the binned chains, or None if they are too short.

        It follows Vehtari et al., arXiv:1903.08008, without their normalisation by ranks.
        """
        half = self.length // self._width // 2
        length = half * self._width
        if length < 2:
            return None
        if variance <= self.floor**2:
            return 1.0
        means = sums[:, : 2 * half].reshape(-1, half).sum(axis=1) / length
        within = max(variance - np.var(means), 1e-12 * variance) * length / (length - 1)
        return math.sqrt((length - 1) / length + np.var(means, ddof=1) / within)


def _geyer(series: np.ndarray) -> float:
    """Return the squared error of the mean of a few series (chains, n), by their autocovariance.

    The covariance is taken about the common mean, so chains that disagree count as correlated.
    It is summed in pairs of lags while these stay positive (Geyer, Stat. Sci. 7, 473 (1992)).
    """
    length = series.shape[1]
    spectrum = np.fft.rfft(series - series.mean(), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(axis=0) / length
    pairs = covariance[: length // 2 * 2].reshape(-1, 2).sum(axis=1)
    kept = pairs[np.logical_and.accumulate(pairs > 0)]
    total = max(2 * kept.sum() - covariance[0], covariance[0])
    # Subtracting the mean lowers each of the summed covariances by the squared error itself.
    lags = max(4 * len(kept) - 1, 1)
    window = min(lags * (1 - lags / (4 * length)), series.size / 2, length)
    return float(total / (series.size - window))
