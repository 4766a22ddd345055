"""The SR-posterior as users see it: labelled draws, intervals, diagnostics and a density."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from srlib.bayes.diagnostics import tail_size
from srlib.bayes.preparation import prepare
from srlib.bayes.target import Target
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, Seed, check_count, check_number, check_rng, listing
from srlib.models.domains import REAL, Domain
from srlib.reading.parameters import read_arrays, stacked
from srlib.results.prediction import Predictor
from srlib.results.remarks import competes
from srlib.results.report import Summarised, Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from srlib.bayes.sampler import Chain

MAX_ESS = 1_000_000
_MAX_VALUES = 2 * 10**7  # effective draws times parameters


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Summarised):
    """Draws from the density proportional to prior(θ) exp(-w S(θ*)), where θ* = θ̃ + C(θ - θ̃).

    Here S is the total score and θ̃ its minimum. The calibration sets the weight w and the matrix C.
    `Fit.posterior` makes one.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
    >>> post = fit.posterior(rng=1)
    >>> post.draws.median().round().to_dict(), post.chain.ndim
    ({'mu': 28.0, 'sigma': 5.0}, 3)
    >>> bool(post.ess.min() >= 4000 and post.rhat.max() <= 1.01)
    True
    >>> bool(post.tail_ess.min() > 3000)
    True
    >>> post.acceptance > 0.5, round(post.weight, 2)
    (True, 8.79)
    >>> post.C.abs().round(1)
             mu  sigma
    mu      1.0    0.5
    sigma   0.0    0.9
    >>> post.region.round()
           lower  upper
    mu      22.0   33.0
    sigma    2.0   12.0
    >>> post.spread.round(1).tolist(), post.shift.abs().round(1).tolist()
    ([1.0, 1.0], [0.0, 0.0])
    """

    _fitted: Estimate
    _target: Target
    _chain: Chain
    _predictor: Predictor

    @property
    def _names(self) -> list[str]:
        return list(self._fitted.objective.names)

    @property
    def _domains(self) -> list[Domain]:
        return [self._fitted.objective.domains.get(name, REAL) for name in self._names]

    @property
    def chain(self) -> np.ndarray:
        """The draws as emcee lays them out, (steps, walkers, parameters), after burn-in."""
        return self._chain.values.T.copy()

    @property
    def draws(self) -> pd.DataFrame:
        """One column for each parameter, walker after walker."""
        flat = self._chain.values.reshape(len(self._names), -1)
        return pd.DataFrame(flat.T, columns=self._names, copy=True)

    @property
    def ess(self) -> pd.Series:
        """The effective number of draws for each parameter's bulk, on its unconstrained scale."""
        return pd.Series(self._chain.ess, self._names, name="ess", copy=True)

    @property
    def tail_ess(self) -> pd.Series:
        """The same for its 5% and 95% points, whichever is less. Intervals rest on this."""
        return pd.Series(tail_size(self._chain.values), self._names, name="tail_ess")

    @property
    def rhat(self) -> pd.Series:
        """Split R-hat over the walkers; at most 1.01, or the posterior would have been refused."""
        return pd.Series(self._chain.rhat, self._names, name="rhat", copy=True)

    @property
    def acceptance(self) -> float:
        """The share of the points scored for the chain that a walker moved to."""
        return self._chain.acceptance

    @property
    def region(self) -> pd.DataFrame:
        """The ``lower`` and ``upper`` ends of the box on which the posterior lives."""
        ends = self._fitted.objective.chart.from_line(self._target.box)
        return pd.DataFrame(ends.T, self._names, ["lower", "upper"])

    @property
    def C(self) -> pd.DataFrame:
        """The matrix that forms θ*, in the calibration's coordinates."""
        return pd.DataFrame(self._target.calibration.named_C, self._names, self._names)

    @property
    def spread(self) -> pd.Series:
        """How much tuning widened each parameter, in the calibration's coordinates; else 1."""
        names = self._fitted.objective.names
        return pd.Series(self._target.calibration.spread, names, name="spread", copy=True)

    @property
    def shift(self) -> pd.Series:
        """How far tuning moved each parameter, in the calibration's coordinates; else 0."""
        names = self._fitted.objective.names
        return pd.Series(self._target.calibration.shift, names, name="shift", copy=True)

    @property
    def weight(self) -> float:
        """The multiplier w of the total score."""
        return self._target.calibration.weight

    def interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed credible intervals of probability 1 - ``alpha``.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> post.interval(0.1).loc["mu"].round().tolist()
        [27.0, 29.0]
        """
        tail = check_number("alpha", alpha, 0, 1) / 2
        limits = np.quantile(self._chain.values, [tail, 1 - tail], axis=(1, 2))
        return pd.DataFrame(limits.T, self._names, ["lower", "upper"])

    @np.errstate(all="ignore")
    def logpdf(self, theta: Any = None, /, **values: Any) -> Any:
        """The log density of the named parameters up to a constant; minus infinity off the region.

        Give ``theta`` as a dict, a DataFrame or keywords, with a number or an array for each
        parameter.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> first, second = post.logpdf(mu=[27.6, 29], sigma=5)
        >>> round(float(first - second), 2)
        2.38
        """
        objective = self._fitted.objective
        named = stacked(read_arrays(values if theta is None else theta, self._names), self._names)
        flat = objective.chart.wrap(
            named.reshape(-1, len(self._names)), self._target.box.mean(axis=0)
        )
        point = objective.chart.to_line(objective.from_named(flat))
        density = self._target.at_point(point) - np.log(objective.chart.slope(point)).sum(axis=1)
        return np.where(np.isnan(density), -np.inf, density).reshape(named.shape[:-1])[()]

    def summary(self, alpha: float = 0.05) -> Summary:
        """The marginal posteriors and their diagnostics.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> post.summary().table.columns.tolist()
        ['mean', 'sd', 'median', 'lower', 'upper', 'ess', 'tail_ess', 'rhat']
        """
        target, domains = self._target, self._domains
        rows = []
        for domain, values in zip(domains, self._chain.values, strict=True):
            median = np.median(values)
            mean = mean_of(domain, values, None, median)
            rows.append((mean, np.sqrt(np.mean(domain.wrap(values - mean) ** 2)), median))
        table = pd.DataFrame(rows, self._names, ["mean", "sd", "median"])
        table = pd.concat([table, self.interval(alpha), self.ess, self.tail_ess, self.rhat], axis=1)
        _, walkers, steps = self._chain.values.shape
        source = (
            f"{100 * (1 - alpha):g}% equal-tailed intervals, from {walkers} walkers of {steps:,} "
            f"steps and the {self._fitted.information} information."
        )
        notes = [source, *target.notes]
        if competes(self._fitted):
            alone = target.taper and len(target.taper.modes) == 1
            held = "describes the estimate's alone" if alone else "is free to hold both"
            notes.append(f"The score has two competing minima, and this posterior {held}.")
        if target.calibration.name == "bootstrap":
            factors = [f"{name} {value:.2f}" for name, value in self.spread.iloc[:8].items()]
            more = " and so on" * (len(self._names) > 8)
            notes.append(
                f"The spread was tuned by simulation, by factors of {', '.join(factors)}{more}. "
                "Any reference prior is stretched with it."
            )
        elif (self.spread != 1).any():
            notes.append("The spread was tuned to that of the confidence intervals.")
        if angles := [name for name, d in zip(self._names, domains, strict=True) if d.period]:
            notes.append(
                f"Angles ({listing(angles)}) have their mean direction as mean, and their sd is "
                "measured along the circle. An interval runs from lower up to upper, and may pass "
                "a half turn."
            )
        return Summary(title_of(target), table, tuple(notes))

    def predict(
        self,
        new: Any = None,
        *,
        alpha: float = 0.05,
        offset: Any = None,
        trials: Any = None,
        var_weights: Any = None,
    ) -> pd.DataFrame:
        """The posterior mean response at ``new`` rows, with equal-tailed intervals.

        There is one interval for the mean response and one for a new observation. The
        arguments are as in `Fit.predict`.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> post = fit.posterior(rng=1)
        >>> post.predict({"Year": 75})["mean"].round().tolist()
        [3.0]
        """
        given = {"offset": offset, "trials": trials, "var_weights": var_weights}
        return self._predictor.from_draws(self.draws.to_numpy(), new, alpha, given)

    def to_arviz(self) -> Any:
        """The draws as ArviZ's container, with one chain for each walker. ArviZ is an extra.

        It reserves some names, so "/" becomes "÷", and "chain" and "draw" gain an underscore.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> list(post.to_arviz().posterior.data_vars)  # doctest: +SKIP
        ['mu', 'sigma']
        """
        try:
            import arviz
        except ImportError:
            raise InferenceError(
                "to_arviz() needs ArviZ, which is optional. Install it with: pip install arviz"
            ) from None
        from emcee.backends import Backend

        # Versions 0 and 1 of ArviZ read a dict differently, but emcee's record in the same way.
        record, chain = Backend(), self.chain
        record.reset(*chain.shape[1:])
        record.chain, record.iteration = chain, len(chain)
        record.log_prob = self.logpdf(dict(zip(self._names, self._chain.values, strict=True))).T
        names = [name.replace("/", "÷") + "_" * (name in ("chain", "draw")) for name in self._names]
        return arviz.from_emcee(record, var_names=names)

    def plot(self, names: Any = None) -> Figure:
        """Draw the marginals, the pairs and some walkers' traces, for up to eight ``names``.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> len(post.plot().axes)
        5
        """
        from srlib.results.posterior_plots import plot_posterior

        return plot_posterior(self._chain.values, self._names, self._domains, names)


def title_of(target: Target) -> str:
    """Name a posterior by its score, its calibration and its prior."""
    kernel = target.calibration
    return (
        f"SR-posterior, {kernel.objective.tuned_score}, calibration: {kernel.name}, "
        f"prior: {target.prior.name}"
    )


def mean_of(domain: Domain, values: np.ndarray, weights: Any, near: float) -> float:
    """The mean, or for an angle the mean direction within half a turn of ``near``."""
    if not domain.period:
        return float(np.average(values, weights=weights))
    return float(near + domain.mean_direction(values - near, None, weights))


def sample_posterior(
    fitted: Estimate,
    prior: Any,
    calibration: str,
    root: str,
    coordinates: Any,
    bounds: Any,
    ess: int,
    rng: Seed,
    predictor: Predictor,
) -> Posterior:
    """Calibrate, choose the region and run emcee."""
    from tqdm import tqdm

    from srlib.bayes.sampler import run

    k, generator = len(fitted.objective.names), check_rng(rng)
    ess = check_count("ess", ess, 100, min(MAX_ESS, _MAX_VALUES // k))
    with tqdm(desc="Sampling", unit=" points", unit_scale=True, delay=2, leave=False) as bar:

        def expect(evaluations: int) -> None:
            bar.total = getattr(bar, "n", 0) + evaluations

        target, pilot = prepare(
            fitted, generator, prior, calibration, root, coordinates, bounds, bar.update
        )
        chain = run(target, pilot, ess, generator, expect)
    return Posterior(fitted, replace(target, progress=int), chain, predictor)
