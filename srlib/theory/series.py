"""The normal limit (9) of the SR-posterior, and the expansion of Theorem 3.1."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from srlib.bayes.calibration import Calibration, calibrate
from srlib.engine.linalg import inverse, log_determinant, transformed
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_count
from srlib.models.domains import Chart
from srlib.priors.prior import Prior, build_prior
from srlib.reading.parameters import read_array, read_arrays, stacked
from srlib.results.fit import Fit
from srlib.theory.setting import fitted_of

MAX_PARAMETERS = 40  # the fourth derivatives are held in full


@dataclass(frozen=True, eq=False, repr=False)
class Expansion:
    """The density of w = √n (θ - θ̃) as φ(w; H⁻¹) {1 + A₁(w)/√n + A₂(w)/n}; see `expansion`.

    θ is measured in the calibration's coordinates. Methods take w with one entry for each
    parameter on its last axis; with one parameter, that axis may be left out.

    Examples
    --------
    >>> import srlib as sr
    >>> options = {"score": sr.LogScore(), "information": "expected"}
    >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
    >>> series = sr.expansion(fit, prior="flat", calibration="curvature")
    >>> series.estimate.round(6).to_dict()
    {'rate': 0.5}
    >>> matrices = series.C, series.H, series.covariance
    >>> [round(float(each.iloc[0, 0]), 4) for each in matrices]
    [1.0, 4.0, 0.0833]
    >>> series.T.abs().round(4).to_dict()
    {'T1': 0.0, 'T2': 0.0, 'T3': 18.0, 'T4': 60.0}
    """

    _calibration: Calibration
    _H: np.ndarray
    _tensors: tuple[np.ndarray, ...]  # the coefficients of R₁ to R₄

    def __repr__(self) -> str:
        table = self.estimate.to_frame("estimate").assign(sd=np.sqrt(np.diag(self.covariance)))
        return f"Expansion about the normal limit\n{table}\n{self.T.to_frame().T}"

    @property
    def _objective(self) -> Objective:
        return self._calibration.objective

    def _labelled(self, matrix: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(matrix, self._objective.names, self._objective.names, copy=True)

    @property
    def estimate(self) -> pd.Series:
        """The centre θ̃, in the calibration's coordinates."""
        return pd.Series(self._objective.to_named(self._calibration.mode), self._objective.names)

    @property
    def C(self) -> pd.DataFrame:
        """The matrix that forms θ*."""
        return self._labelled(self._calibration.named_C)

    @property
    def H(self) -> pd.DataFrame:
        """C' (∂²S) C / n at the estimate, where S includes the calibration's weight."""
        return self._labelled(self._H)

    @property
    def covariance(self) -> pd.DataFrame:
        """H⁻¹ / n, the variance of the normal limit."""
        return self._labelled(self._h / self._objective.n)

    @cached_property
    def _h(self) -> np.ndarray:
        return inverse(self._H[None])[0]

    @property
    def T(self) -> pd.Series:
        """The means of R₂, R₁R₃, R₄ and R₃² under the normal limit."""
        h, (first, second, third, fourth) = self._h, self._tensors
        trace = np.tensordot(third, h)
        crossed = (transformed(third, h) * third).sum()
        values = [
            (second * h).sum(),
            3 * first @ h @ trace,
            3 * (np.tensordot(fourth, h) * h).sum(),
            9 * trace @ h @ trace + 6 * crossed,
        ]
        return pd.Series(values, ["T1", "T2", "T3", "T4"], name="mean")

    def _read(self, w: Any) -> np.ndarray:
        w, k = read_array("w", w), len(self._H)
        if k == 1 and (w.ndim < 2 or w.shape[-1] != 1):
            return w[..., None]
        if w.shape[-1:] != (k,):
            raise InferenceError(f"w needs {k} entries on its last axis, one for each parameter.")
        return w

    def R(self, w: Any) -> np.ndarray:
        """R₁ to R₄ on the first axis: the Taylor terms of π (R₁, R₂) and of S / n (R₃, R₄).

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> series = sr.expansion(fit, prior="flat", calibration="curvature")
        >>> abs(series.R(1.0)).round(4)
        array([ 0.,  0., 16., 96.])
        """
        w = self._read(w)
        flat = w.reshape(-1, w.shape[-1])
        values = [_form(tensor, flat) for tensor in self._tensors]
        return np.reshape(values, (4, *w.shape[:-1]))

    def A1(self, w: Any) -> Any:
        """The term of order 1/√n, R₁ - R₃/6.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> series = sr.expansion(fit, prior="flat", calibration="curvature")
        >>> round(float(series.A1(1.0)), 4)
        2.6667
        """
        R1, _, R3, _ = self.R(w)
        return R1 - R3 / 6

    def A2(self, w: Any) -> Any:
        """The term of order 1/n. It has R₃² once, as in the theorem's proof, so its mean is 0.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> series = sr.expansion(fit, prior="flat", calibration="curvature")
        >>> round(float(series.A2(1.0)), 4)
        -0.5278
        """
        (R1, R2, R3, R4), (T1, T2, T3, T4) = self.R(w), self.T
        return (R2 - T1) / 2 - (R1 * R3 - T2) / 6 - (R4 - T3) / 24 + (R3**2 - T4) / 72

    @np.errstate(all="ignore")
    def pdf(self, theta: Any, order: int = 2) -> Any:
        """The density of the named parameters, with ``order`` corrections to the normal limit.

        ``theta`` is a dict or a DataFrame, or an array if there is one parameter. Like any such
        series, it can be negative in the tails.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> series = sr.expansion(fit, prior="flat", calibration="curvature")
        >>> [round(float(series.pdf(0.5, order)), 4) for order in (0, 2)]
        [1.382, 1.3436]
        """
        order, names, n = (
            check_count("order", order, 0, 2),
            self._objective.names,
            self._objective.n,
        )
        if len(names) == 1 and not isinstance(theta, Mapping | pd.DataFrame):
            theta = {names[0]: theta}
        named, chart = stacked(read_arrays(theta, names), names), self._calibration.coordinates
        centre = self.estimate.to_numpy()
        point = chart.to_line(self._objective.chart.wrap(named.reshape(-1, len(names)), centre))
        inside = np.isfinite(point).all(axis=1)
        w = np.sqrt(n) * np.where(inside[:, None], point - centre, 0.0)
        log_normal = (log_determinant(n * self._H / (2 * np.pi)) - _form(self._H, w)) / 2
        series = 1 + sum(A(w) / n**p for A, p in [(self.A1, 0.5), (self.A2, 1)][:order])
        density = np.exp(log_normal) * series / chart.slope(point).prod(axis=1)
        return np.where(inside, density, 0.0).reshape(named.shape[:-1])[()]


def expansion(
    fit: Fit,
    *,
    prior: Any = "reference",
    calibration: str = "normalised",
    root: str = "principal",
    coordinates: Mapping[str, str] | None = None,
) -> Expansion:
    """Expand an SR-posterior about its normal limit, without sampling; the error is O(n^(-3/2)).

    The arguments are those of `Fit.posterior`, for at most 40 parameters. The score's derivatives
    are exact, and the prior's come from differences. ``calibration="curvature"`` gives Theorem 3.1
    of Giummolè et al. The series is that of the formula itself, before any widening by simulation
    or to the confidence intervals.

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> fit = sr.fit(sr.Normal(), times, fixed={"sigma": 5}, information="expected")
    >>> series, exact = sr.expansion(fit), sr.exact_posterior(fit)
    >>> [round(float(each.pdf(27.0)), 3) for each in (series, exact)]
    [0.369, 0.369]
    """
    fitted = fitted_of(fit)
    objective = fitted.objective
    fitted.require_interior("the normal limit and its expansion")
    objective.require_expansions("expansion of the posterior")
    if len(objective.names) > MAX_PARAMETERS:
        raise InferenceError(
            f"The expansion takes at most {MAX_PARAMETERS} parameters, not {len(objective.names)}. "
            "Use posterior(), or hold some with fixed=."
        )
    if calibration == "bootstrap":
        raise InferenceError('The expansion does not simulate. Use calibration="normalised".')
    kernel = calibrate(fitted, calibration, root, coordinates)
    H, third, fourth = (
        kernel.weight / objective.n * objective.named_derivative(transformed(tensor, kernel.C))
        for tensor in _score_derivatives(objective, kernel.coordinates, fitted.theta)
    )
    first, second = _prior_derivatives(fitted, kernel, build_prior(fitted, prior))
    return Expansion(kernel, H, (first, second, third, fourth))


def _form(tensor: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Sum every index of ``tensor`` against each row of ``w``."""
    k, parts = w.shape[1], []
    for rows in np.array_split(w, -(-len(w) * tensor.size // (k * 2**21))):
        value = rows @ tensor.reshape(k, -1)
        for _ in range(tensor.ndim - 1):
            value = np.einsum("bj,bjr->br", rows, value.reshape(len(rows), k, -1))
        parts.append(value[:, 0])
    return np.concatenate(parts)


def _bell(chart: Chart, theta: np.ndarray) -> np.ndarray:
    """Faà di Bruno: [j, r, s] takes derivative s in parameter j to derivative r on the line."""
    point = chart.to_line(theta)
    d1, bend = chart.slope(point), chart.bend(point)
    # Where the bend b is -tanh(point / 2), its own derivative is (b² - 1) / 2; it is 0 elsewhere.
    turn = (bend**2 - 1) / 2 * chart.bounded
    d2, d3, d4 = d1 * bend, d1 * (bend**2 + turn), d1 * bend * (bend**2 + 4 * turn)
    bell = np.zeros((5, 5, len(theta)))
    bell[0, 0], bell[1:, 1] = 1, [d1, d2, d3, d4]
    bell[2:, 2] = [d1**2, 3 * d1 * d2, 3 * d2**2 + 4 * d1 * d3]
    bell[3:, 3], bell[4, 4] = [d1**3, 6 * d1**2 * d2], d1**4
    return bell.transpose(2, 0, 1)


def _score_derivatives(objective: Objective, chart: Chart, theta: np.ndarray) -> list[np.ndarray]:
    """The total score's derivatives of orders 2 to 4, in the coordinates of ``chart``."""
    m, rows = len(objective.variables), objective.row_derivatives(theta, 4)
    bell = np.tile(np.eye(5), (m, 1, 1))
    bell[len(objective.driven) :] = _bell(chart, theta[0])[objective.q :]
    totals = []
    for order in (2, 3, 4):
        local = np.empty((*(m,) * order, objective.n, 1))
        for index in product(range(m), repeat=order):
            wanted = np.bincount(index, minlength=m)
            local[index].T[:] = sum(
                bell[range(m), wanted, np.bincount(have, minlength=m)].prod() * value
                for have, value in rows.items()
                if have
            )
        totals.append(objective.jacobian(theta).summed(local.T)[0])
    return totals


@np.errstate(all="ignore")
def _prior_derivatives(
    fitted: Estimate, kernel: Calibration, prior: Prior
) -> tuple[np.ndarray, np.ndarray]:
    """π'/π and π''/π for the user's parameters in the calibration's coordinates."""
    objective, chart, k = fitted.objective, kernel.coordinates, len(fitted.objective.names)
    errors, own = fitted.errors[0], objective.chart
    room = np.minimum(fitted.named[0] - own.low, own.high - fitted.named[0])
    unit = 0.02 * np.minimum(errors, room) / chart.slope(kernel.mode)

    def differences(step: np.ndarray) -> np.ndarray:
        def height(gap: np.ndarray) -> np.ndarray:
            point = kernel.mode + objective.from_named(gap.reshape(-1, k))
            value = prior.in_parameters(objective, chart.from_line(point))
            return (value + np.log(chart.slope(point)).sum(axis=1)).reshape(gap.shape[:-1])

        moves = np.diag(step)
        mixed = sum(
            a * b * height(a * moves[:, None] + b * moves) for a in (1, -1) for b in (1, -1)
        )
        first = (height(moves) - height(-moves)) / (2 * step)
        return np.vstack([first, mixed / (4 * np.outer(step, step))])

    both = (4 * differences(unit / 2) - differences(unit)) / 3
    if not np.isfinite(both).all():
        raise InferenceError(
            "The expansion needs a prior that is smooth and positive around the estimate. Use "
            "posterior() for this one."
        )
    return both[0], both[1:] + np.outer(both[0], both[0])
