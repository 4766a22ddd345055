"""Effective sample size and R-hat, for chains of shape (k, walkers, steps).

Both split each walker in two and compare the halves, as in Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021), so a walker that is stuck or drifting cannot pass for a good one.
"""

from __future__ import annotations

import numpy as np
from scipy import fft


@np.errstate(all="ignore")
def diagnose(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's effective size, and the larger R-hat of its draws and of their spread."""
    k, walkers, steps = chains.shape
    halves = chains[:, :, steps % 2 :] - chains[:, :, -1].mean(axis=1)[:, None, None]
    halves /= np.sqrt(np.einsum("kws,kws->k", halves, halves) / halves[0].size)[:, None, None]
    # Standardised draws need no more than single precision, which halves the work.
    halves = halves.astype(np.float32).reshape(k, 2 * walkers, steps // 2)
    (centred, ratio), (_, spread_ratio) = _compare(halves), _compare(np.abs(halves))
    return halves[0].size / _time(centred, ratio), np.minimum(ratio, spread_ratio) ** -0.5


def tail_size(chains: np.ndarray) -> np.ndarray:
    """The lesser effective size of the indicators of each parameter's 5% and 95% points."""
    ends = np.quantile(chains, [0.05, 0.95], axis=(1, 2), keepdims=True)
    return np.minimum(*(diagnose(1.0 * (chains <= end))[0] for end in ends))


def _compare(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centre each half-walker; give the share of the variance that lies within half-walkers."""
    _, count, steps = halves.shape
    means = halves @ np.full(steps, 1 / steps, dtype=np.float32)
    centred = halves - means[..., None]
    within = np.einsum("kws,kws->kw", centred, centred).sum(axis=1, dtype=float) / (count * steps)
    return centred, within * steps / (steps - 1) / (within + means.var(axis=1, ddof=1))


def _time(centred: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """The integrated autocorrelation time, by Geyer's rule.

    Pairs of lags are summed while they stay positive, and are never allowed to rise.
    """
    k, _, steps = centred.shape
    length = fft.next_fast_len(2 * steps, real=True)
    spectrum = fft.rfft(centred, length).view(np.float32)
    power = np.einsum("kwf,kwf->kf", spectrum, spectrum).astype(float)
    covariance = fft.irfft(power[:, ::2] + power[:, 1::2], length)[:, : steps - steps % 2]
    correlation = 1 - ratio[:, None] * (1 - covariance / covariance[:, :1])
    pairs = correlation.reshape(k, -1, 2).sum(axis=2)
    return np.maximum(2 * np.maximum(np.minimum.accumulate(pairs, axis=1), 0).sum(axis=1) - 1, 1)
