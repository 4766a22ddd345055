"""The SR-posterior as users see it: labelled draws, intervals, diagnostics and a density."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import sympy as sp

from srlib.bayes.diagnostics import tail_size
from srlib.bayes.preparation import prepare
from srlib.bayes.target import Target
from srlib.derivatives import compile_derivatives
from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, Seed, check_count, check_number, check_rng, listing
from srlib.models.domains import REAL, Domain
from srlib.progress import progress_bar
from srlib.reading.expressions import read_functions
from srlib.reading.parameters import read_arrays, stacked
from srlib.results.graphs import shortened
from srlib.results.prediction import Predictor
from srlib.results.remarks import competes
from srlib.results.replicates import MAX_VALUES, add_responses, checked, replicates
from srlib.results.report import Summarised, Summary, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from srlib.bayes.sampler import Chain

_DIMENSIONS = ("chain", "draw", "row", "column")
_EXACT_WORK = 10**9  # values of the parameters times rows
MAX_ESS = 1_000_000
_MAX_VALUES = 25 * 10**6  # effective draws times parameters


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
    _origin: Any = None  # the fit, and the arguments that it was given

    @property
    def _names(self) -> list[str]:
        return list(self._fitted.objective.names)

    @property
    def _domains(self) -> list[Domain]:
        domains = self._fitted.objective.domains
        return [domains.get(name, REAL) for name in self._names]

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
        objective, kernel = self._fitted.objective, self._target.calibration
        # A few values can afford the score itself, where a polynomial served the chain.
        named = stacked(read_arrays(values if theta is None else theta, self._names), self._names)
        few = named[..., 0].size * objective.n < _EXACT_WORK
        target = (
            replace(self._target, calibration=replace(kernel, polynomial=None))
            if few
            else self._target
        )
        flat = objective.chart.wrap(
            named.reshape(-1, len(self._names)), self._target.box.mean(axis=0)
        )
        point = objective.chart.to_line(objective.from_named(flat))
        density = target.at_point(point) - np.log(objective.chart.slope(point)).sum(axis=1)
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
        summary, objective = Summary(title_of(target), table, tuple(notes)), self._fitted.objective
        return shortened(summary, objective, alpha) if isinstance(objective, Vectors) else summary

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

    def derive(self, expressions: Any) -> pd.DataFrame:
        """Draws of functions of the parameters, written as in `Fit.derive`, in step with `draws`.

        Examples
        --------
        >>> import srlib as sr
        >>> post = sr.regress("Calls ~ Year", sr.datasets.telef()).posterior(rng=1)
        >>> post.derive({"zero": "-Intercept / Year"}).median().round().to_dict()
        {'zero': 48.0}
        """
        draws, columns = self.draws, {}
        for label, function in read_functions(expressions, self._names).items():
            symbols = tuple(sp.ordered(function.free_symbols))
            with np.errstate(all="ignore"):
                kernel = compile_derivatives(function, symbols, ())
                columns[label] = kernel(*(draws[s.name].to_numpy() for s in symbols))[()]
        return pd.DataFrame(columns)

    def simulate(self, *, draws: int = 1000, rng: Seed = None) -> pd.DataFrame:
        """Replicate the responses, once for each of so many evenly spaced ``draws``.

        Each row of the result is one replicate, labelled as in `draws`, and each column is a row of
        the data. Replicates come from the model, and so hold no outliers. There are at most
        100,000,000 values in all.

        Examples
        --------
        >>> import srlib as sr
        >>> post = sr.regress("Calls ~ Year", sr.datasets.telef()).posterior(rng=1)
        >>> post.simulate(rng=1).shape
        (1000, 24)
        """
        sample, total = self._predictor.sample, self._chain.values[0].size
        count = check_count("draws", draws, 1, max(min(total, MAX_VALUES // sample.x.size), 1))
        chosen, columns = self._evenly(count), sample.labels
        if sample.x.ndim > 1:
            columns = pd.MultiIndex.from_product([columns.to_flat_index(), sample.given[0].columns])
        return pd.DataFrame(self._replicates(chosen, rng).reshape(count, -1), chosen, columns)

    def _evenly(self, count: int) -> np.ndarray:
        """The positions of so many evenly spaced `draws`."""
        return np.arange(count) * self._chain.values[0].size // count

    def _replicates(self, chosen: np.ndarray, rng: Seed) -> np.ndarray:
        return replicates(self._fitted.objective, self.draws.to_numpy()[chosen], check_rng(rng))

    def check(self, *, alpha: float = 0.05, rng: Seed = None) -> Table:
        """Set statistics of the responses beside the same statistics of their replicates.

        Each has its ``observed`` value, the ``lower`` and ``upper`` ends of the replicates' central
        1 - ``alpha``, and a two-sided ``pvalue``. A small one shows what the model fails to
        reproduce. Rows that a robust fit has set aside count too, so they show in the extremes.

        Examples
        --------
        >>> import srlib as sr
        >>> post = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"]).posterior(rng=1)
        >>> post.check(rng=1).query("pvalue < 0.01").index.tolist()
        ['sd', 'minimum']
        """
        alpha = check_number("alpha", alpha, 0, 1)
        return Table(checked(*self._observed_and_replicated(rng), alpha))

    def plot_check(self, *, rng: Seed = None) -> Figure:
        """Draw the sorted responses against the 95% band of their sorted replicates.

        Examples
        --------
        >>> import srlib as sr
        >>> post = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"]).posterior(rng=1)
        >>> len(post.plot_check(rng=1).axes)
        2
        """
        from srlib.results.posterior_plots import plot_check

        return plot_check(*self._observed_and_replicated(rng), self._response)

    @property
    def _response(self) -> str:
        return self._predictor.regression.response if self._predictor.regression else "x"

    def _observed_and_replicated(self, rng: Seed) -> tuple[np.ndarray, np.ndarray]:
        y, support = self._predictor.sample.x, self._fitted.model.support
        if y.ndim > 1:
            raise InferenceError("A check is for one response. For vectors, use simulate().")
        draws = min(1000, self._chain.values[0].size, max(MAX_VALUES // len(y), 1))
        centre = support.mean_direction(y) if support.period else 0.0
        replicated = self.simulate(draws=draws, rng=rng).to_numpy()
        return support.wrap(y, centre), support.wrap(replicated, centre)

    def to_arviz(self, *, rng: Seed = 0) -> Any:
        """The draws as ArviZ's container, with one chain for each walker. ArviZ is an extra.

        It holds the responses too, and a replicate of them for each draw. Where those would be many
        millions of values, or slow to simulate, they are one chain of fewer draws. ArviZ
        reserves some names, so "/" becomes "÷", and "chain" and "draw" gain an underscore.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(rng=1)
        >>> list(post.to_arviz().posterior.data_vars)
        ['mu', 'sigma']
        """
        try:
            import arviz
        except ImportError:
            raise InferenceError(
                "to_arviz() needs ArviZ, which is optional. Install it with: pip install arviz"
            ) from None
        from emcee.backends import Backend

        record, chain = Backend(), self.chain
        record.reset(*chain.shape[1:])
        record.chain, record.iteration = chain, len(chain)
        record.log_prob = self.logpdf(dict(zip(self._names, self._chain.values, strict=True))).T
        names = [name.replace("/", "÷") + "_" * (name in ("chain", "draw")) for name in self._names]
        container, y = arviz.from_emcee(record, var_names=names), self._predictor.sample.x
        model, shape = self._fitted.objective.model, self._chain.values.shape[1:]
        most = (10**7 if model.sample or model.location else 10**5) // y.size
        shape = shape if math.prod(shape) <= most else (1, max(most, 1))
        copies = self._replicates(self._evenly(math.prod(shape)), rng)
        name = self._response.replace("/", "÷") + "_" * (self._response in _DIMENSIONS)
        add_responses(container, name, y, copies.reshape(*shape, *y.shape))
        return container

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


def sampled(fitted: Estimate, options: dict[str, Any]) -> tuple[Target, Chain]:
    """Calibrate, choose the region and run emcee, with the ``options`` of `Fit.posterior`."""
    from srlib.bayes.hamiltonian import run_split
    from srlib.bayes.sampler import run

    options, k = dict(options), len(fitted.objective.names)
    ess = check_count("ess", options.pop("ess"), 100, min(MAX_ESS, _MAX_VALUES // k))
    with progress_bar("Sampling", unit=" points", unit_scale=True) as bar:

        def expect(evaluations: int) -> None:
            bar.total = getattr(bar, "n", 0) + evaluations

        target, pilot = prepare(fitted, **options, progress=bar.update)
        rng = options["rng"]
        chain = run(target, pilot, ess, rng, expect) if pilot else run_split(target, ess, rng)
    return replace(target, progress=int), chain
