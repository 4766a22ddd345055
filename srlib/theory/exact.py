"""The SR-posterior of one parameter, by quadrature."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from srlib.bayes.preparation import prepare
from srlib.bayes.target import Target
from srlib.errors import InferenceError, Seed, check_number, check_rng, listing
from srlib.models.domains import Domain
from srlib.reading.parameters import read_array
from srlib.results.fit import Fit
from srlib.results.posterior import mean_of, title_of
from srlib.results.report import Summarised, Summary
from srlib.theory.setting import fitted_of

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_TOLERANCE = 1e-12  # of the total mass, for each panel


@dataclass(frozen=True, eq=False, repr=False)
class ExactPosterior(Summarised):
    """A posterior of one parameter with no Monte Carlo error, as `exact_posterior` returns it.

    Examples
    --------
    >>> import srlib as sr
    >>> options = {"score": sr.LogScore(), "information": "expected"}
    >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
    >>> post = sr.exact_posterior(fit)
    >>> round(post.mean, 8), round(post.sd**2 * 12, 8)
    (0.5, 1.0)
    >>> post.region.columns.tolist(), post.notes
    (['lower', 'upper'], ())
    """

    _target: Target
    _edges: np.ndarray  # of the panels, in the unconstrained coordinate
    _log_scale: float

    @property
    def _names(self) -> list[str]:
        return list(self._target.calibration.objective.names)

    @property
    def _domain(self) -> Domain:
        return self._target.calibration.objective.chart.domains[0]

    def _height(self, point: np.ndarray) -> np.ndarray:
        return np.exp(_log_height(self._target, point) - self._log_scale)

    def _masses(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gauss-Legendre nodes of each panel on a new last axis, and the mass that each holds."""
        half = (right - left)[..., None] / 2
        nodes = left[..., None] + half * (1 + _NODES)
        return nodes, half * _WEIGHTS * self._height(nodes)

    @cached_property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        return self._masses(self._edges[:-1], self._edges[1:])

    @cached_property
    def _below(self) -> np.ndarray:
        return np.r_[0, np.cumsum(self._rule[1].sum(axis=1))]

    def _share_below(self, point: np.ndarray) -> np.ndarray:
        point = np.clip(point, self._edges[0], self._edges[-1])
        panel = np.searchsorted(self._edges, point, side="right") - 1
        rest = self._masses(self._edges[panel], point)[1].sum(axis=-1)
        return (self._below[panel] + rest) / self._below[-1]

    def _point(self, x: Any) -> np.ndarray:
        domain = self._domain
        return np.asarray(domain.to_line(np.clip(read_array("x", x), domain.low, domain.high)))

    @np.errstate(all="ignore")
    def pdf(self, x: Any) -> Any:
        """The density; zero outside the region and on an edge of the parameter space.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> post = sr.exact_posterior(fit)
        >>> post.pdf([0.25, 0.5]).round(4)
        array([1.5061, 1.3443])
        """
        point = self._domain.wrap(self._point(x), self._target.box.mean())
        height = self._height(point) / self._below[-1]
        return np.where(height > 0, height / self._domain.slope(point), 0.0)[()]

    def cdf(self, x: Any) -> Any:
        """The probability below ``x``. For an angle it counts from the region's lower end.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> post = sr.exact_posterior(fit)
        >>> round(float(post.cdf(0.5)), 4)
        0.5768
        """
        return self._share_below(self._point(x))[()]

    def ppf(self, q: Any) -> Any:
        """The quantiles of probabilities ``q``.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> post = sr.exact_posterior(fit)
        >>> post.ppf([0.1, 0.9]).round(4)
        array([0.1837, 0.8871])
        """
        q = read_array("q", q)
        if ((q < 0) | (q > 1)).any():
            raise InferenceError("q must hold probabilities, from 0 to 1.")
        panel = np.searchsorted(self._below[1:-1], q * self._below[-1])
        low, high = self._edges[panel], self._edges[panel + 1]
        for _ in range(40):
            middle = (low + high) / 2
            short = self._share_below(np.asarray(middle)) < q
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return self._domain.from_line((low + high) / 2)[()]

    @property
    def mean(self) -> float:
        """The posterior mean; for an angle, the mean direction."""
        nodes, masses = self._rule
        return mean_of(self._domain, self._domain.from_line(nodes), masses, self._target.box.mean())

    @property
    def sd(self) -> float:
        """The root mean square distance from the mean, along the circle for an angle."""
        nodes, masses = self._rule
        gaps = self._domain.wrap(self._domain.from_line(nodes) - self.mean)
        return float(np.sqrt(np.average(gaps**2, weights=masses)))

    @property
    def region(self) -> pd.DataFrame:
        """The ``lower`` and ``upper`` ends of the range that was integrated."""
        ends = self._domain.from_line(self._target.box.T)
        return pd.DataFrame(ends, self._names, ["lower", "upper"], copy=True)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to make the posterior proper, if anything."""
        return self._target.notes

    def interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """The equal-tailed credible interval of probability 1 - ``alpha``.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> post = sr.exact_posterior(fit)
        >>> post.interval().round(4)
               lower   upper
        rate  0.1031  1.2041
        """
        tail = check_number("alpha", alpha, 0, 1) / 2
        return pd.DataFrame([self.ppf([tail, 1 - tail])], self._names, ["lower", "upper"])

    def summary(self, alpha: float = 0.05) -> Summary:
        """The mean, the standard deviation, the median and an interval.

        Examples
        --------
        >>> import srlib as sr
        >>> options = {"score": sr.LogScore(), "information": "expected"}
        >>> fit = sr.fit(sr.Exponential(), [1, 2, 3], **options)
        >>> post = sr.exact_posterior(fit)
        >>> post.summary().table.round(3)
              mean     sd  median  lower  upper
        rate   0.5  0.289   0.446  0.103  1.204
        """
        table = pd.DataFrame(
            {"mean": self.mean, "sd": self.sd, "median": self.ppf(0.5)}, self._names
        )
        table = table.join(self.interval(alpha))
        basis = f"{100 * (1 - alpha):g}% equal-tailed interval, by quadrature."
        return Summary(title_of(self._target), table, (basis, *self.notes))


def exact_posterior(
    fit: Fit,
    *,
    prior: Any = "reference",
    calibration: str = "normalised",
    coordinates: Mapping[str, str] | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    rng: Seed = 0,
) -> ExactPosterior:
    """Integrate the SR-posterior of a fit with one free parameter.

    The arguments are those of `Fit.posterior`, and ``rng`` serves only to choose the region and any
    tuning. The region is that of `Fit.posterior`, but a tail that dies away is followed to its end.

    Examples
    --------
    >>> import srlib as sr
    >>> wind = sr.datasets.wind()["radians"]
    >>> options = {"fixed": {"mu": 0}, "information": "expected"}
    >>> fit = sr.fit(sr.VonMises(), wind, score=sr.Hyvarinen(), **options)
    >>> sr.exact_posterior(fit, prior="godambe").interval().round(2)
           lower  upper
    kappa   1.96   2.74
    """
    fitted = fitted_of(fit)
    names = fitted.objective.names
    if len(names) > 1:
        raise InferenceError(
            f"Quadrature needs one free parameter, but this fit has {listing(names)}. Hold the "
            "others with fixed=, or use posterior()."
        )
    target, pilot = prepare(
        fitted, check_rng(rng), prior, calibration, "principal", coordinates, bounds, exact=True
    )
    assert pilot
    # The pilot's quantiles show the quadrature where the mass is, however narrow its modes.
    seen = np.quantile(
        target.locate(pilot.v)[:, 0], np.linspace(0.001, 0.999, 41), weights=pilot.weights,
        method="inverted_cdf",
    )  # fmt: skip
    ranges = [each.get(names[0], ()) for each in (dict(bounds or {}), target.prior.supports)]
    return _integrated(_with_tails(target, seen, [end for pair in ranges for end in pair]), seen)


def _log_height(target: Target, point: np.ndarray) -> np.ndarray:
    flat = target.calibration.objective.from_named(point.reshape(-1, 1))
    return target.at_point(flat).reshape(point.shape)


def _with_tails(target: Target, seen: np.ndarray, stated: list[float]) -> Target:
    """Move out each end that the user did not set, if the density there falls to nothing."""
    domain, box = target.calibration.objective.chart.domains[0], target.box.copy()
    if domain.period:
        return target
    centre, top = np.median(seen), _log_height(target, seen).max()
    ends = domain.to_line(np.clip(stated, domain.low, domain.high))
    everywhere = replace(target, box=np.array([[-np.inf], [np.inf]]))
    for side, end in enumerate(box[:, 0]):
        if not np.isclose(ends, end, rtol=1e-12, atol=0).any():
            trials = centre + (end - centre) * 2.0 ** np.arange(8)
            faded = np.flatnonzero(_log_height(everywhere, trials) < top - 36)
            box[side] = trials[faded[0]] if faded.size else end
    return replace(target, box=box)


def _integrated(target: Target, seen: np.ndarray) -> ExactPosterior:
    """Halve panels until none of them matters."""
    low, high = target.box[:, 0]
    outwards = (seen[-1] - seen[0]) * 1.5 ** np.arange(-6, 60)
    edges = np.r_[low, seen[0] - outwards, seen, seen[-1] + outwards, high]
    posterior = ExactPosterior(
        target, np.unique(np.clip(edges, low, high)), _log_height(target, seen).max()
    )
    edges, (left, right) = [posterior._edges], (posterior._edges[:-1], posterior._edges[1:])
    while 0 < len(left) < 1000 and len(edges) < 40:
        middle = (left + right) / 2
        _, masses = posterior._masses(
            np.stack([left, left, middle]), np.stack([right, middle, right])
        )
        rough = np.abs([1, -1, -1] @ masses.sum(axis=2)) > _TOLERANCE * posterior._below[-1]
        # The nodes can all miss a sliver between a panel's end and a place where θ* leaves.
        rough |= (posterior._height(left) > 0) != (posterior._height(right) > 0)
        edges.append(middle[rough])
        left, right = np.r_[left[rough], middle[rough]], np.r_[middle[rough], right[rough]]
    return replace(posterior, _edges=np.unique(np.concatenate(edges)))
