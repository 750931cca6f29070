"""Means with honest error bars, from Markov chains of any length in constant memory."""

import math
from dataclasses import dataclass

import numpy as np

# From this many chains on, their spread alone fixes the error to better than a fifth.
ENOUGH_CHAINS = 16


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo average.

    `tau` is in samples, and is defined by error² = variance · (1 + 2τ) / samples. `r_hat` is the
    split-chain statistic of Gelman and Rubin. Both are None if chains are too short to tell.
    """

    mean: float | complex
    error: float
    variance: float
    r_hat: float | None
    tau: float | None
    samples: int

    def __str__(self) -> str:
        digits = 1 - math.floor(math.log10(self.error)) if 0 < self.error < math.inf else 8
        digits = min(max(digits, 0), 12)
        notes = [f"variance {self.variance:.3g}"]
        notes += [] if self.tau is None else [f"τ {self.tau:.2f}"]
        notes += [] if self.r_hat is None else [f"R̂ {self.r_hat:.3f}"]
        notes += [f"{self.samples:,} samples"]
        return f"{self.mean:.{digits}f} ± {self.error:.{digits}f} ({', '.join(notes)})"


class Accumulator:
    """Takes the chains' values piece by piece, and keeps sums over a bounded number of bins.

    For a Hermitian operator the imaginary part of the local values averages to zero. It is left
    out of the mean and its error, but it is part of the variance ⟨O²⟩ − ⟨O⟩².
    """

    def __init__(self, chains: int, hermitian: bool = True) -> None:
        self.hermitian = hermitian
        self.length = 0
        self._width = 1
        self._origin = 0j
        self._sums = np.zeros((chains, 4 if chains >= ENOUGH_CHAINS else 2048), complex)
        self._squares = np.zeros(2)

    @property
    def samples(self) -> int:
        return self.length * len(self._sums)

    def add(self, values: np.ndarray) -> None:
        """Appends values (chains, samples) to the chains."""
        if not self.length:
            self._origin = complex(values.mean())
        values = values - self._origin
        self._squares += [np.sum(values.real**2), np.sum(values.imag**2)]
        end = self.length + values.shape[1]
        while end > self._width * self._sums.shape[1]:
            merged = self._sums[:, ::2] + self._sums[:, 1::2]
            self._sums = np.concatenate([merged, np.zeros_like(merged)], axis=1)
            self._width *= 2
        bins, starts = np.unique(np.arange(self.length, end) // self._width, return_index=True)
        self._sums[:, bins] += np.add.reduceat(values, starts, axis=1)
        self.length = end

    def estimate(self) -> Estimate:
        offset = self._sums.sum() / self.samples
        variances = np.maximum(self._squares / self.samples - [offset.real**2, offset.imag**2], 0)
        variance, mean = float(variances.sum()), complex(self._origin + offset)
        parts = [self._sums.real] if self.hermitian else [self._sums.real, self._sums.imag]
        squared_error = sum(self._squared_error(part) for part in parts)
        tau = r_hat = None
        if self.length > 1:
            # A noisy estimate must not claim more than independent samples would give.
            squared_error = max(squared_error, variance / self.samples)
            tau = max(squared_error * self.samples / variance - 1, 0) / 2 if variance else 0.0
            r_hat = self._r_hat(float(variances[0]))
        return Estimate(
            mean.real if self.hermitian else mean,
            math.sqrt(squared_error),
            variance,
            r_hat,
            tau,
            self.samples,
        )

    def _squared_error(self, sums: np.ndarray) -> float:
        chains = len(sums)
        between = math.nan
        if chains > 1:
            between = float(np.var(sums.sum(axis=1) / self.length, ddof=1) / chains)
        full = self.length // self._width
        if chains >= ENOUGH_CHAINS or full < 4:
            return between
        return _geyer(sums[:, :full] / self._width) * full * self._width / self.length

    def _r_hat(self, variance: float) -> float | None:
        half = self.length // self._width // 2
        length = half * self._width
        if length < 2:
            return None
        if variance == 0:
            return 1.0
        means = self._sums.real[:, : 2 * half].reshape(-1, half).sum(axis=1) / length
        within = max(variance - np.var(means), 1e-12 * variance) * length / (length - 1)
        return math.sqrt((length - 1) / length + np.var(means, ddof=1) / within)


def _geyer(series: np.ndarray) -> float:
    """The squared error of the mean of a few series (chains, n), from their autocovariance.

    The covariance is taken about the common mean, so chains that disagree count as correlated.
    It is summed in pairs of lags while these stay positive (Geyer's initial sequence).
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
