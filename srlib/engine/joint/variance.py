"""The variance of an `Assembled` estimate, with what small samples need beside the sandwich."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from srlib.engine import leverage, linalg
from srlib.engine.assembled import Assembled
from srlib.engine.joint.graphical import Graphical
from srlib.engine.joint.paired import UNITS, Paired
from srlib.engine.moments import Sandwich, expected
from srlib.engine.solver import minimise
from srlib.errors import fixed_stream

_VALUES = 2**22  # in each array of rows' gradients
_MAX_LEVERAGE = 0.9
_ENOUGH = 1.5  # units for each parameter; with fewer, their J is singular or nearly so
_REFITS, _MAX_REFITTED = 400, 200_000  # samples, and their tuples in all
_STEEPEST, _FEWEST = 0.25, 4  # the growth and the degrees of freedom of a bounded parameter
_STEPS = 4  # of Newton's method; a median needs only the nearer refits to be exact


class Variance(NamedTuple):
    """A ``sandwich``; and for the user's parameters (batch, k), what `Uncertainty` needs."""

    sandwich: Sandwich
    df: np.ndarray
    bias: np.ndarray
    growth: np.ndarray


@np.errstate(all="ignore")
def corrected(objective: Assembled, theta: np.ndarray, groups: np.ndarray | None) -> Variance:
    """The units' own sandwich, with the degrees of freedom of Satterthwaite.

    Those come from the fourth moment of the units' pulls on each estimate. Under a quadratic score
    the bias is taken off too, by the infinitesimal jackknife. That shrinks an estimate by about as
    much as fitting has shrunk the gradients. Under other scores those are scaled up, as by HC1.
    """
    size, k = theta.shape
    K = objective.totals(theta).hessian
    A, J = linalg.inverse(K), np.zeros((size, k, k))
    drift, second, fourth = np.zeros((3, size, k))
    height = objective.n if groups is not None else max(_VALUES // (size * k), 1)
    count = objective.count[:, None] if groups is None else np.full((1, 1), groups.max() + 1.0)
    for top in range(0, objective.n, height):
        part = objective if height >= objective.n else objective.rows(slice(top, top + height))
        gradients = leverage.group_sums(part.row_gradients(theta), groups)
        J += gradients.mT @ gradients
        pulls = (A @ gradients.mT).mT
        if isinstance(part, Graphical) and part.loss.quadratic:
            drift += part.curvatures_times(theta, pulls if groups is None else pulls[:, groups])
        squares = np.square(pulls, out=pulls)
        second += squares.sum(axis=1)
        fourth += np.einsum("bik,bik->bk", squares, squares)
    noise = np.maximum(fourth / second**2 - 1 / count, 0) / 2
    df = np.clip(1 / noise, 1, np.maximum(count - 1, 1))
    if isinstance(objective, Paired):
        return _of_clusters(objective, theta, groups, df)
    fitted = (
        objective.slopes_per_row * (not objective.loss.quadratic)
        if isinstance(objective, Graphical)
        else 0
    )
    gain = count / (count - 1) / (1 - min(fitted / objective.n, _MAX_LEVERAGE))
    sandwich = Sandwich(K, J * gain[..., None])
    vars(sandwich)["A"] = A
    if (share := 1 - count.min() / (_ENOUGH * k)) > 0:
        sandwich = _of_full_rank(sandwich, expected(objective, theta).J, share)
    # A scale's standard error is proportional to it, and its bias is taken off as a share.
    bias, scales = (A @ drift[..., None])[..., 0], objective.positive & (theta > 0)
    bias = np.where(scales, -theta * np.expm1(-bias / theta), bias)
    return Variance(
        sandwich, df, bias, np.where(scales, np.sqrt(second * gain) / (theta - bias), 0.0)
    )


def _variances(sandwich: Sandwich) -> np.ndarray:
    return np.einsum("bjj->bj", sandwich.V)


def _with_variances(sandwich: Sandwich, variances: np.ndarray) -> Sandwich:
    """The same K and the same correlations, with other ``variances``."""
    scaled = sandwich.K * np.sqrt(variances / _variances(sandwich))[:, None]
    return Sandwich(sandwich.K, scaled @ sandwich.V @ scaled.mT)


def _of_full_rank(sandwich: Sandwich, other: np.ndarray, share: float) -> Sandwich:
    """Keep each variance, and take a ``share`` of the correlations from an ``other`` J."""
    mixed = Sandwich(sandwich.K, (1 - share) * sandwich.J + share * other)
    return _with_variances(mixed, _variances(sandwich))


def _of_clusters(
    objective: Paired, theta: np.ndarray, groups: np.ndarray | None, df: np.ndarray
) -> Variance:
    """The coefficients' variance is the groups' own, CR2.

    That of sigma and rho rests on fourth moments, which a few groups cannot give. So it is the
    model's, raised towards the groups' own as far as that is precise, as in `Moderation`.
    """
    assert groups is not None
    data, model = leverage.corrected(objective, theta, groups), simulated(objective, theta)
    sandwich, shared = data.sandwich, np.arange(theta.shape[1]) >= objective.p
    if (share := 1 - (groups.max() + 1) / (_ENOUGH * theta.shape[1])) > 0:
        sandwich = _of_full_rank(sandwich, model.sandwich.J, share)
    excess = np.maximum(np.log(_variances(sandwich) / _variances(model.sandwich)), 0)
    trust = (1 + excess**2) / (1 + excess**2 + 2 / df)
    moderated = _variances(model.sandwich) * (1 + trust * np.expm1(excess))
    sandwich = _with_variances(sandwich, np.where(shared, moderated, _variances(sandwich)))
    df = np.minimum(1 / (1 / model.df + trust**2 * np.minimum(excess, 1) / df), groups.max())
    return model._replace(sandwich=sandwich, df=np.where(shared, df, data.df))


@np.errstate(all="ignore")
def simulated(objective: Paired, theta: np.ndarray) -> Variance:
    """K and J from the fitted model, as in §2.1 of Mameli and Ventura (2015).

    They are taken where the estimates would be without their bias, and again a little way off, to
    learn how each standard error depends on the parameters. What goes with its own estimate is its
    growth, and the rest of its uncertainty gives its degrees of freedom.
    """
    found = [_simulated(objective.sample(j), theta[j, None]) for j in range(len(theta))]
    K, J, *rest = (np.array(each) for each in zip(*found, strict=True))
    return Variance(Sandwich(K, J), *rest)


def _simulated(objective: Paired, theta: np.ndarray) -> tuple[np.ndarray, ...]:
    chart, p, k = objective.chart, objective.p, theta.size
    if not np.isfinite(theta).all():
        return *np.full((2, k, k), np.nan), *np.full((3, k), np.nan)
    centre = chart.from_line(chart.to_line(theta) - _median_bias(objective, theta))
    K, J, replicates = objective.simulated(centre, units=(units := objective.units(theta)))

    def log_errors(at: np.ndarray) -> np.ndarray:
        K, J, _ = objective.simulated(at, UNITS // 8, units)  # the same draws at every point
        return np.log(np.diag(objective.named_variance(Sandwich(K[None], J[None]).V[0]))) / 2

    V, here, slopes = Sandwich(K[None], J[None]).V[0], log_errors(centre), np.zeros((k, k))
    for j in range(p, k):
        up, down = chart.high[j] - centre[0, j], centre[0, j] - chart.low[j]
        step = np.copysign(min(np.sqrt(V[j, j]), up, max(down, up * (up < np.inf))) / 10, up - down)
        slopes[j] = (log_errors(centre + step * np.eye(k)[j]) - here) / step
    growth = np.nan_to_num(np.einsum("ij,ij->j", V, slopes) / np.sqrt(np.diag(V))) * (
        np.arange(k) >= p
    )
    rest = np.nan_to_num(np.einsum("ij,il,lj->j", slopes, V, slopes)) - growth**2
    # The logarithm of a standard error on df degrees of freedom has the variance 1 / (2 df - 2).
    df = 1 + 1 / (2 * np.maximum(rest, 0) + 1 / replicates)
    # A slope that is measured here says little of limits that would lie many times further out.
    growth = np.clip(growth, -_STEEPEST, _STEEPEST * np.where(np.isinf(chart.high), 2, 1))
    df[p:] = np.maximum(df[p:], _FEWEST)
    return K, J, df, (theta - centre)[0], growth


def _median_bias(objective: Paired, theta: np.ndarray) -> np.ndarray:
    """That of all but the coefficients, in unconstrained coordinates; none in a large sample."""
    terms = sum(each.rows.shape[1] for each in objective.arrangement.tuples)
    if (repeats := min(_REFITS, _MAX_REFITTED // terms)) < 50:
        return np.zeros(theta.shape)
    chart, samples = objective.chart, objective.simulate(theta, fixed_stream(), repeats)
    found = minimise(samples, np.repeat(theta, repeats, axis=0), trials=_STEPS + 1).theta
    bias = np.nan_to_num(chart.to_line(np.median(found, axis=0)) - chart.to_line(theta))
    return np.clip(bias, -1, 1) * (np.arange(theta.size) >= objective.p)
