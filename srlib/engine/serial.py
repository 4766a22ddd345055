"""The sandwich for rows that are a series in time.

Each row's gradient is its covariates times a score residual u. An autoregression turns the u into
innovations e, so that Σ x u = Σ z e, where z is x filtered backwards. Those terms are uncorrelated,
and their squares give a J that allows for unequal spread too.
"""

from __future__ import annotations

import numpy as np
from scipy import fft

from srlib.engine import linalg, moments
from srlib.engine.objective import Objective
from srlib.errors import fixed_stream

_MAX_ORDER = 24
_SIMULATED = 400_000  # values in all
_PERSISTENCE = 0.995  # the largest root that a corrected autoregression may have
_BINS = 512


def stretches(steps: np.ndarray) -> np.ndarray:
    """Group rows, ranked in time, into about √n stretches that are nearly independent."""
    return steps * max(int(np.sqrt(len(steps))), 2) // len(steps)


def _filtered(numerator: np.ndarray, denominator: np.ndarray, series: np.ndarray) -> np.ndarray:
    from scipy.signal import lfilter

    return lfilter(numerator, denominator, series)


def _autoregressions(series: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Burg's filters (batch, order + 1), and the innovations' variance at every order from 1."""
    ahead, behind = series[:, 1:], series[:, :-1]
    filters, variances = np.ones((len(series), 1)), [np.square(series).mean(axis=1)]
    for _ in range(order):
        size = np.einsum("bt,bt->b", ahead, ahead) + np.einsum("bt,bt->b", behind, behind)
        partial = np.nan_to_num(2 * np.einsum("bt,bt->b", ahead, behind) / size)[:, None]
        ahead, behind = (ahead - partial * behind)[:, 1:], (behind - partial * ahead)[:, :-1]
        filters = np.pad(filters, ((0, 0), (0, 1)))
        filters = filters - partial * filters[:, ::-1]
        variances.append(variances[-1] * (1 - partial[:, 0] ** 2))
    return filters, np.array(variances[1:])


def _stationary(filter_: np.ndarray) -> np.ndarray:
    return filter_ * (_PERSISTENCE / max(_largest_root(filter_), _PERSISTENCE)) ** np.arange(
        len(filter_)
    )


def _largest_root(filter_: np.ndarray) -> float:
    return float(np.abs(np.roots(filter_)).max(initial=0))


def _refitted(filter_: np.ndarray, Q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What is estimated from simulated series, once the orthonormal columns ``Q`` are fitted."""
    n = len(Q)
    noise = fixed_stream().standard_normal((int(np.clip(_SIMULATED // n, 8, 400)), n + 300))
    series = _filtered(np.ones(1), filter_, noise)[:, 300:]
    filters, variances = _autoregressions(series - series @ Q @ Q.T, len(filter_) - 1)
    return filters, variances[-1]


def _whitened(u: np.ndarray, X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms z e (n, p); and how the estimated spectrum varies, (simulations, frequencies)."""
    n, Q = len(u), np.linalg.qr(X)[0]
    most = int(np.clip((n - X.shape[1]) // 10, 1, _MAX_ORDER))
    penalty = 2 * np.log(np.log(n)) * np.arange(most)  # Hannan and Quinn's
    order = 1 + int(np.argmin(n * np.log(_autoregressions(u[None], most)[1][:, 0]) + penalty))
    filter_ = estimate = _autoregressions(u[None], order)[0][0]
    for _ in range(2):  # fitting the coefficients leaves residuals with too little correlation
        filters, variances = _refitted(filter_, Q)
        if _largest_root(estimate) < _PERSISTENCE:
            filter_ = _stationary(estimate + filter_ - np.median(filters, axis=0))
    innovations = _filtered(estimate, np.ones(1), u) / np.sqrt(np.median(variances))
    Z = _filtered(np.ones(1), filter_, X.T[:, ::-1])[:, ::-1].T
    return Z * innovations[:, None], filters, variances


def _noise(weights: np.ndarray, filters: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Half the variance of the log variance of each sum with ``weights`` (m, n), over filters."""
    n = weights.shape[1]
    power = np.abs(fft.rfft(weights, 2 * n)) ** 2
    starts = np.unique(np.geomspace(1, n + 1, _BINS, endpoint=False).astype(int)) - 1
    frequencies = np.pi * (starts + np.r_[starts[1:], n + 1] - 1) / (2 * n)
    gains = filters @ np.exp(-1j * np.outer(np.arange(filters.shape[1]), frequencies))
    spectra = variances[:, None] / np.abs(gains) ** 2
    return np.log(spectra @ np.add.reduceat(power, starts, axis=1).T).var(axis=0) / 2


@np.errstate(all="ignore")
def serial(
    objective: Objective, theta: np.ndarray, steps: np.ndarray
) -> tuple[moments.Sandwich, np.ndarray]:
    """The sandwich and the degrees of freedom (batch, k). ``steps`` ranks the rows in time."""
    K, order = objective.totals(theta).hessian, np.argsort(steps)
    J, df = np.full(K.shape, np.nan), np.full(theta.shape, np.nan)
    for j in np.flatnonzero(np.isfinite(linalg.inverse(K)).all(axis=(1, 2))):
        J[j], df[j] = _of_one(objective.take(slice(j, j + 1)), theta[j, None], K[j], order)
    return moments.Sandwich(K, J), df


def _of_one(
    objective: Objective, theta: np.ndarray, K: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    n, rows = objective.n, objective.row_derivatives(theta, 1)
    (variances,) = moments.expect(objective, theta, 1, lambda g, w: [(g[0] ** 2 * w).sum(axis=2)])
    spreads = np.broadcast_to(np.sqrt(variances[0]) + 1e-150, (n, len(objective.variables)))
    pull = objective.basis @ linalg.inverse(K[None])[0]
    terms, noise = np.zeros((n, len(K))), np.zeros(len(K))
    blocks = zip(objective.jacobian(theta).blocks, objective.slices, strict=True)
    for a, (block, place) in enumerate(blocks):
        if place.start < place.stop:
            X = (spreads[:, a, None] * block.matrix.reshape(-1, place.stop - place.start))[order]
            u = (rows[a,] / spreads[:, a]).ravel()[order]
            terms[:, place], *simulated = _whitened(u, X)
            noise[place] = _noise(pull[place, place] @ X.T, *simulated)
    squares = np.square(terms @ pull.T)
    # The innovations' own variance is in the noise already, as far as the rows count equally.
    noise += np.maximum(np.square(squares).sum(axis=0) / squares.sum(axis=0) ** 2 / 3 - 1 / n, 0)
    return terms.T @ terms, np.minimum(1 + 1 / noise, max(n - objective.p, 1))
