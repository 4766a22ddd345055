"""The result of a fit, labelled with the user's names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from srlib.engine.dispersion import mean_ratio
from srlib.engine.joint.paired import Paired
from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.engine.weights import row_weights
from srlib.errors import Seed, check_number, check_rng, listing
from srlib.expansions.cumulants import bias_of
from srlib.inference.hypotheses import Test, run_test
from srlib.inference.intervals import confidence_curve, confidence_intervals
from srlib.models.model import Model
from srlib.reading.expressions import read_functions
from srlib.reading.samples import Sample
from srlib.results.coefficients import exponentiate, moved_inside, pvalues_at_zero
from srlib.results.graphs import labelled_array, shortened
from srlib.results.monitoring import Monitor, monitor
from srlib.results.posterior import Posterior, sampled
from srlib.results.prediction import Predictor
from srlib.results.region import Region, confidence_region
from srlib.results.remarks import competes, diagnose, outlying, remarks, source
from srlib.results.report import Summary, Table, noted
from srlib.scores.base import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from srlib.reading.formulas import Regression


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A minimum of a total score, as returned by `fit` and `regress`.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.regress("Y ~ X1 + X2 + X3", sr.datasets.salinity())
    >>> fit.model, fit.score, fit.information
    (Normal(mu, sigma), Tsallis(gamma=1.2245), 'moderated')
    >>> fit.nobs, fit.dropped, fit.at_boundary, round(fit.total_score, 2), fit.dispersion
    (28, 0, False, -19.82, 1.0)
    >>> fit.params.round(2).to_dict()
    {'Intercept': 18.03, 'X1': 0.71, 'X2': -0.17, 'X3': -0.61, 'sigma': 1.06}
    >>> round(float(fit.bse["X3"]), 3), round(float(fit.bias["sigma"]), 3)
    (0.219, 0.011)
    >>> int(fit.weights.idxmin()), fit.influence.shape, len(fit.rivals)
    (15, (28, 5), 0)
    """

    _fitted: Estimate
    _sample: Sample
    formula: str | list[str] | None = None
    """The formula of a regression, or the list of them."""
    _regression: Regression | None = None
    _options: dict[str, Any] = field(default_factory=dict)  # of the call, but for those by row

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.params.to_string()}"

    def _repr_html_(self) -> str:
        return Summary(self._title(), self.params.to_frame("estimate"))._repr_html_()

    @property
    def _names(self) -> list[str]:
        return list(self._fitted.objective.names)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._fitted.model

    @property
    def score(self) -> Score:
        """The score that was minimised; ``score.gamma`` is the Tsallis exponent in use."""
        return self._fitted.objective.tuned_score

    @property
    def information(self) -> str:
        """The kind of information behind the standard errors and the posterior."""
        return self._fitted.information

    @property
    def nobs(self) -> int:
        """The number of rows used, counting the repeats that ``freq_weights`` stand for."""
        return len(self._sample.labels)

    @property
    def dropped(self) -> int:
        """The number of rows left out because of a missing value."""
        return self._sample.dropped

    @property
    def at_boundary(self) -> bool:
        """Whether the estimate is on an edge of the parameter space, where Wald is refused."""
        return self._fitted.at_boundary

    @property
    def total_score(self) -> float:
        """The total score at the minimum. It counts remote rows, as a rival's does."""
        fitted = self._fitted
        if not (fitted.ladder and fitted.choice):
            return float(fitted.solution.total[0])
        weights = fitted.ladder.scored(fitted.choice.alpha, fitted.choice.height).weights
        return float(replace(fitted.objective, weights=weights).total(fitted.theta)[0])

    @property
    def dispersion(self) -> float:
        """The mean ratio of the fitted variance to the model's own; 1 unless counts need more."""
        return float(mean_ratio(self._fitted.objective, self._fitted.theta)[0])

    @property
    def params(self) -> pd.Series:
        """The estimates of the free parameters.

        Under the default score, a regression's scale allows for the degrees of freedom that its
        coefficients use, as the divisor n - p does in least squares.
        """
        estimates = self._fitted.reported if self.formula else self._fitted.named
        return pd.Series(estimates[0], self._names, copy=True)

    def array(self, name: str) -> pd.Series | pd.DataFrame:
        """An array parameter, labelled by the data's columns, with any fixed entries in place.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.MultivariateNormal(), sr.datasets.marks(), score=sr.LogScore())
        >>> fit.array("mean").round().to_dict()
        {'MECH': 39.0, 'VECT': 51.0, 'ALG': 51.0, 'ANL': 47.0, 'STAT': 42.0}
        """
        return labelled_array(self._fitted, name)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), self._names)

    @property
    def bias(self) -> pd.Series:
        """The bias of the estimates to order 1/n, under the model."""
        fitted = self._fitted
        return self.params - fitted.named[0] + bias_of(fitted)

    def cov_params(self) -> pd.DataFrame:
        """The variance of the estimates, the sandwich K⁻¹JK⁻¹ / n; see `srlib.information`.

        Under the moderated information each variance is moderated by itself, and the correlations
        lie between the model's and the data's.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> fit.cov_params().abs().round(2)
                 mu  sigma
        mu     0.41   0.06
        sigma  0.06   0.28
        """
        self._fitted.require_interior("standard errors")
        return pd.DataFrame(self._fitted.covariance[0], self._names, self._names, copy=True)

    @property
    def weights(self) -> pd.Series:
        """How much each row counts, from 1 if it fits perfectly to near 0 if it is set aside."""
        weights = row_weights(self._fitted.objective, self._fitted.theta)
        return pd.Series(weights, self._sample.labels, name="weight").iloc[self._sample.first]

    @property
    def influence(self) -> pd.DataFrame:
        """The influence function at each row, which is n times that row's pull on each estimate."""
        fitted = self._fitted
        gradients = fitted.objective.row_gradients(fitted.theta)[0]
        pulls = -self.nobs * fitted.objective.to_named(gradients @ fitted.joint.A[0])
        table = pd.DataFrame(pulls, self._sample.labels, self._names)
        return table.iloc[self._sample.first]

    @property
    def rivals(self) -> pd.DataFrame:
        """Other local minima that were found, one in each row, with their ``total_score``."""
        rival = self._fitted.rival
        table = np.c_[self._fitted.objective.to_named(rival.theta), rival.total][rival.found]
        return pd.DataFrame(table, columns=[*self._names, "total_score"])

    def conf_int(
        self,
        alpha: float = 0.05,
        *,
        method: str = "auto",
        names: Sequence[str] | str | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """Confidence intervals of level 1 - ``alpha``, as ``lower``, ``upper`` and ``method``.

        Parameters
        ----------
        method
            ``"auto"`` takes the cheapest method that is accurate for these data, and names it.
            Where that one has no answer, r_adj serves, and then Wald.
            ``"wald"`` uses the standard error, and ``"score"`` the gradient at each value.
            ``"adjusted"`` (r_adj) uses the rise in the total score, as a likelihood ratio would.
            ``"modified"`` (r_M) corrects that statistic's mean and variance, ``"skew"`` (r_S) its
            skewness too, and ``"bootstrap"`` simulates its law. ``"rstar"`` is the likelihood's
            own correction, for the log score only.
        names
            One parameter or a list; by default all.
        rng
            Seeds the bootstrap.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> fit.conf_int(method="skew").round(2)
               lower  upper method
        mu     26.39  28.94   skew
        sigma   4.12   6.32   skew
        """
        return confidence_intervals(self._fitted, alpha, method, names, rng)

    def confidence_curve(
        self, name: str, values: Any = None, *, method: str = "auto", rng: Seed = 0
    ) -> pd.DataFrame:
        """Test each of ``values`` of one parameter, by default 81 within four standard errors.

        The columns are ``statistic``, ``pvalue``, ``method`` and ``confidence``, the level of the
        interval that ends at that value. `conf_int` lists the methods.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> curve = fit.confidence_curve("mu", [26, 27, 28])
        >>> curve["pvalue"].round(2).tolist()
        [0.01, 0.31, 0.59]
        """
        return confidence_curve(self._fitted, name, values, method, rng)

    def test(self, null: Mapping[str, float], *, method: str = "auto", rng: Seed = 0) -> Test:
        """Test that the parameters named in ``null`` have those values, by a `conf_int` method.

        A name may also be a contrast of the first formula's coefficients, as in ``{"x1 - x2": 0}``.
        Within a contrast, a name with brackets or spaces goes in backticks.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> round(fit.test({"mu": 26}).pvalue, 3)
        0.012
        """
        return run_test(self._fitted, null, method, rng)

    def posterior(
        self,
        *,
        prior: Any = "reference",
        calibration: str = "normalised",
        root: str = "principal",
        coordinates: Mapping[str, str] | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        ess: int = 4000,
        rng: Seed = None,
    ) -> Posterior:
        """Sample the SR-posterior with emcee; `Posterior` gives its formula.

        K is the curvature of the total score, J the variance of its gradient, G = K J⁻¹ K the
        Godambe information, and k the number of parameters. From 10,000 rows, a cubic stands in for
        the score if it is within 0.05 of the log density in every parameter's tails.

        Parameters
        ----------
        prior
            ``"reference"`` is a product over the coefficients and each other parameter of √det of
            that block of G. It is flat in the coefficients of a later formula, and in a real
            parameter of a model whose support moves, such as the ``xi`` of `GEV`.
            Under a score that levels off, such as Tsallis, it is tapered far from
            the estimate so as to be proper. Where it still leaves the posterior improper, the
            parameter at fault takes a proper prior. The summary states either change.

            ``"godambe"`` is √det G and ``"flat"`` is constant. ``"chi2"`` has the log-gradient
            `chi2_gradient`, and is refused where no prior does. `Sequential` treats the parameters
            in a given order.

            A dict gives frozen SciPy distributions to some parameters and the reference prior to
            the rest. A function takes the parameters as keyword arrays and returns a log density.
            Every prior is a density in the named parameters.
        calibration
            ``"normalised"`` sets w = k / tr(K⁻¹J) and then C'(wK)C = G. ``"curvature"`` keeps w =
            1, as in equation (8) of Giummolè et al.; ``"magnitude"`` keeps C = I; ``"none"`` keeps
            both.

            ``"bootstrap"`` starts from ``"normalised"`` and gives each parameter a
            `Posterior.spread` and a `Posterior.shift`, so that under the reference prior each tail
            of its 95% interval misses 2.5% of 999 samples from the fitted model. Near an edge it
            only widens, and under a robust score it narrows by at most 15%. It needs the expected
            or the moderated information, and at most 20,000 values times parameters.

            Under the moderated or the corrected information, ``"normalised"`` is tuned to the
            confidence intervals, so that it covers in small samples too. For the parameters of a
            nonlinear mean it keeps C = I and sets w by their variances, so that the draws follow
            the curve.
        root
            The solution for C: ``"principal"``, ``"cholesky"`` or ``"symmetric"``.
        coordinates
            Maps names to ``"identity"``, ``"log"`` or ``"logit"``, the scale on which θ* is formed.
            ``"curvature"`` defaults to the identity. ``"normalised"`` defaults to the log or logit,
            unless the estimate is within 1.5 standard errors of an edge towards which the standard
            error does not shrink.
        bounds
            Maps names to ``(low, high)``. Elsewhere the region is chosen so that tripling it moves
            no 95% limit by more than 2% of the interval's width.
        ess
            The effective draws that every parameter must reach, from 100 to 1,000,000; times the
            number of parameters, at most 25,000,000.
        rng
            A seed or a NumPy ``Generator``. The same seed gives the same draws.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> post = fit.posterior(bounds={"mu": (27, 40)}, rng=1)
        >>> post.region.loc["mu"].tolist()
        [27.0, 40.0]
        """
        options = {"prior": prior, "calibration": calibration, "root": root, "ess": ess}
        options |= {"coordinates": coordinates, "bounds": bounds, "rng": check_rng(rng)}
        return self._posterior(options, sampled)

    def _posterior(self, options: dict[str, Any], sample: Callable) -> Posterior:
        """``sample(fitted, options)`` gives a density and its draws, new or stored."""
        origin = self, {name: copy(given) for name, given in options.items()}
        origin[1]["rng"] = deepcopy(options["rng"])
        target, chain = sample(self._fitted, options)
        return Posterior(self._fitted, target, chain, self._predictor, origin)

    def summary(self, alpha: float = 0.05, *, method: str = "auto", exp: bool = False) -> Summary:
        """The estimates with their intervals, and what a reader of them should know.

        A ``pvalue`` tests that its parameter is zero, and is below ``alpha`` just when the interval
        excludes zero. A scale, or an angle without a formula, has none. With ``exp``, the formula's
        coefficients are exponentiated: under a logit link they are then odds ratios, and under a
        log link, ratios of rates or of means.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> print(fit.summary())
        Normal model, Tsallis(gamma=1.2245), 66 rows
        <BLANKLINE>
              estimate     se   lower   upper   pvalue method
        mu      27.655  0.640  26.376  28.934  <0.0001   wald
        sigma    4.991  0.527   4.116   6.321            skew
        <BLANKLINE>
        95% intervals, from the moderated information, with 24 to 61 degrees of freedom.
        Weight below 0.25: rows 1 (0.00), 53 (0.00).
        """
        fitted, table = self._fitted, self.params.to_frame("estimate")
        alpha = check_number("alpha", alpha, 0, 1)
        notes = [source(fitted, alpha), *remarks(fitted, self._sample)]
        if not self.at_boundary:
            table = table.assign(se=self.bse).join(self.conf_int(alpha, method=method))
            table.insert(4, "pvalue", pvalues_at_zero(fitted, table, alpha, method))
            notes += moved_inside(fitted, table)
        if competes(fitted):
            table["rival"] = self.rivals.iloc[0]
        if exp:
            notes.insert(1, exponentiate(fitted, table, self.formula))
        summary, objective = Summary(self._title(), table, tuple(notes)), fitted.objective
        return shortened(summary, objective, alpha) if isinstance(objective, Vectors) else summary

    def anova(self, *, method: str = "auto") -> Table:
        """Test each term of the formula, after all the terms that do not contain it (type II).

        The columns are ``df``, ``statistic`` and ``pvalue``. The statistic is that of `test` on
        the scale of an F, near 1 if the term does nothing. For least squares with the expected
        information, it is the classical F. ``method`` is as in `test`.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("len ~ supp * C(dose)", sr.datasets.toothgrowth())
        >>> fit.anova()["df"].to_dict()
        {'supp': 1, 'C(dose)': 2, 'supp:C(dose)': 2}
        """
        from srlib.results.effects import anova

        return anova(self._fitted, self._regression, method)

    def means(
        self,
        factor: str | Sequence[str],
        pairs: bool = False,
        *,
        by: str | None = None,
        alpha: float = 0.05,
    ) -> Table:
        """The marginal mean of each level of a column, or of each combination of several.

        Means are on the scale of the link, without any offset. The levels of other factors are
        weighted equally, and covariates are at their means. The columns are those of `derive`.

        With ``pairs``, the rows are the differences ``"b - a"`` of each later level from each
        earlier one. Their limits then hold for all the pairs at once, by Tukey's method, and their
        p-values allow for the number of pairs too. With ``by``, there is one such block of rows for
        each level of that column.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("len ~ supp * C(dose)", sr.datasets.toothgrowth())
        >>> fit.means("dose", pairs=True).index.tolist()
        ['1.0 - 0.5', '2.0 - 0.5', '2.0 - 1.0']
        """
        from srlib.results.effects import means

        return means(self._fitted, self._regression, factor, pairs, by, alpha)

    def derive(self, expressions: Any, *, alpha: float = 0.05) -> Table:
        """Estimate functions of the parameters, given as ``{"ED50": "-Intercept / dose"}``.

        A list of expressions, or one, labels itself. Backticks quote a name, and the functions are
        those of a nonlinear mean in `regress`. The columns are ``estimate``, ``se``, ``lower``,
        ``upper`` and ``pvalue``, which tests that the function is zero, if it can be.

        A contrast gets the interval that it would get as a coefficient, and a monotone function of
        one gets that interval's image. A ratio gets Fieller's interval, which is the whole line if
        the divisor may be zero. A limit is also infinite where the function ceases to be defined.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> fit.derive({"year of no calls": "-Intercept / Year"}).iloc[0, :4].round(1).tolist()
        [47.7, 0.6, 46.2, 48.9]
        """
        from srlib.inference.derived import derive

        functions = read_functions(expressions, self._names)
        table = derive(self._fitted, self.params.to_numpy(), functions, alpha)
        endless = table.index[np.isinf(table[["lower", "upper"]]).all(axis=1)]
        note = (
            f"The data allow {listing(endless)} to be as large as you like, of either sign. Values "
            "near zero may still be rejected."
        )
        return noted(table, note * (len(endless) > 0))

    def conf_region(
        self, names: Sequence[str], alpha: float = 0.05, *, method: str = "auto"
    ) -> Region:
        """The pairs of values of two parameters, or contrasts, that their joint `test` accepts.

        ``method`` is ``"auto"``, ``"wald"``, ``"score"`` or ``"adjusted"``; here ``"auto"`` takes
        the last in place of a bootstrap. The result is a table of points round the edge, with its
        own ``plot()``.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> fit.conf_region(["mu", "sigma"]).max().round().tolist()
        [29.0, 7.0]
        """
        return confidence_region(self._fitted, self.params, names, alpha, method)

    def predict(
        self,
        new: Any = None,
        *,
        alpha: float = 0.05,
        offset: Any = None,
        trials: Any = None,
        var_weights: Any = None,
    ) -> pd.DataFrame:
        """Predict the response on ``new`` rows, or by default on those that were fitted.

        Parameters
        ----------
        new
            A DataFrame, or a dict of columns, with the formula's covariates. Its index is kept.
        alpha
            One minus the level of the intervals.
        offset, trials
            A number, one for each row, or a column name. By default they come from the column
            that the fit used.
        var_weights
            The same, for a fit that had them. New rows without that column have the weight 1.

        Returns
        -------
        DataFrame
            The ``mean`` response with ``mean_se``, ``mean_ci_lower`` and ``mean_ci_upper``; and
            ``obs_ci_lower`` and ``obs_ci_upper`` for a new observation that is not an outlier.
            A binomial regression also has ``p``. For an angle, or where the limits reach tails too
            heavy to have a mean, the median stands in for it in every column. Unless the
            information is ``"expected"``, the limits for an observation follow the residuals' own
            spread, and hold on average over rows like the data's.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> fit.predict({"Year": [60, 75]})["mean"].round(1).tolist()
        [1.3, 3.0]
        """
        given = {"offset": offset, "trials": trials, "var_weights": var_weights}
        return self._predictor.from_estimate(new, alpha, given)

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self._fitted, self._sample, self._regression)

    def monitor(self, gammas: Any = None, *, alpha: float = 0.05) -> Monitor:
        """Refit with the Tsallis score at each of ``gammas``.

        By default they are 1, 1.05, ..., 2, or up to this fit's own gamma if that is higher, less
        any at which there is no minimum. Every fit starts from the robust start and keeps this
        fit's kind of information. Under the default score they are rungs of the ladder that chose
        its gamma. The limits are Wald's, on the log or logit scale for a bounded parameter. The
        result is a table that has its own ``plot()``.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> fit.monitor([1, 1.5])["Year"].round(2)
               estimate  lower  upper
        gamma
        1.0        0.50   0.11   0.89
        1.5        0.11   0.09   0.13
        """
        return monitor(self._fitted, gammas, alpha, self._names)

    def diagnostics(self) -> pd.DataFrame:
        """Each row's quantile ``residual``, ``weight`` and ``influence``.

        A regression adds the linear ``predictor`` and the ``leverage``. Under any model the
        residuals are near standard normal: a count's is drawn at random from the range that it
        stands for, the same at every call, and a vector's says how unlikely it is. ``influence`` is
        how far the row moves the estimate, in standard errors.

        `MultivariateNormal` adds each row's Mahalanobis ``distance``. Other models of many
        variables have no residual, and in all of them ``influence`` is the largest move of any one
        estimate.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> fit.diagnostics().loc[1].round(1).to_dict()
        {'residual': -14.4, 'weight': 0.0, 'influence': 0.0}
        """
        return diagnose(self._fitted, self._sample.labels).iloc[self._sample.first]

    def plot(self) -> Figure:
        """Draw the `diagnostics`, and label the ten most outlying rows where there is room.

        A model of many variables shows its graph instead: two columns are joined if their 95%
        interval excludes zero, and faintly if they do not survive a false discovery rate of 5%.
        `MultivariateNormal` shows the rows' distances, and dependent rows their correlation.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
        >>> len(fit.plot().axes)
        4
        """
        from srlib.results.fit_plots import plot_rows
        from srlib.results.joint_plots import plot_dependence, plot_vectors

        fitted, rows, sample = self._fitted, self.diagnostics(), self._sample
        if isinstance(fitted.objective, Vectors):
            return plot_vectors(fitted, sample.x[sample.first], rows, self.summary().table)
        if isinstance(fitted.objective, Paired):
            return plot_dependence(fitted, rows)
        return plot_rows(rows, outlying(rows))

    def plot_effect(self, name: str, by: str | None = None, *, alpha: float = 0.05) -> Figure:
        """Draw the fitted mean against one column, with its confidence band, over the data.

        A covariate gives a curve, and a factor gives its marginal means. Other columns are
        averaged as in `means`, but for the factor ``by``, each of whose levels gets its own colour.
        The scale is the response's: for counts, per trial or per unit of exposure. Rows of weight
        below 0.25 are drawn as open circles.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.regress("len ~ supp * C(dose)", sr.datasets.toothgrowth())
        >>> fit.plot_effect("dose", by="supp").axes[0].get_ylabel()
        'len'
        """
        from srlib.results.effect_plots import plot_effect

        return plot_effect(self._predictor, name, by, alpha)

    def _title(self) -> str:
        formulas = [self.formula] if isinstance(self.formula, str) else self.formula
        subject = f"{'; '.join(formulas)}, " if formulas else ""
        name = "own" if self.model.name == "Model" else self.model.name
        return f"{subject}{name} model, {self.score}, {self.nobs:,} rows"
