"""Coverage studies: how often do the intervals of each score and method hold the truth?"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from srlib.bayes.preparation import weighted_draws
from srlib.engine import efficiency
from srlib.engine.estimation import estimate, fit_one
from srlib.engine.joint.paired import Paired
from srlib.engine.objective import Objective
from srlib.engine.record import Start
from srlib.engine.regularity import check_defined
from srlib.engine.uncertainty import INFORMATION, resolved
from srlib.errors import InferenceError, Seed, check_choice, check_count, check_number, check_rng
from srlib.inference.bootstrap import POOL_PER_NULL
from srlib.inference.intervals import limits
from srlib.inference.methods import METHODS, check_method, statistics
from srlib.inference.profile import Null
from srlib.models.dependent import Dependent
from srlib.models.model import Model
from srlib.progress import progress_bar
from srlib.reading.samples import varying
from srlib.reading.specification import check_model, read_n, read_start, specify_at
from srlib.scores.base import Score

MAX_REPLICATIONS = 10_000_000
_CHUNK = 2500
_WORTH_SHARING = 4.0  # seconds of work that repay starting other processes


def coverage(
    model: Model,
    theta: Mapping[str, float],
    *,
    interest: str,
    scores: Sequence[Score | None] | Mapping[str, Score | None],
    methods: Sequence[str],
    n: int | None = None,
    design: Any = None,
    formula: str | Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    var_weights: Any = None,
    groups: Any = None,
    contamination: tuple[float, Any] | None = None,
    information: str = "auto",
    start: Mapping[str, float] | str | None = None,
    fixed: Mapping[str, float] | None = None,
    alpha: float = 0.05,
    length: bool = False,
    replications: int = 10_000,
    rng: Seed = None,
    n_jobs: int = -1,
) -> pd.DataFrame:
    """Simulate from a model, and count how often each test accepts the true value.

    Every score sees the same samples, through the same estimator and methods as `fit`.

    Parameters
    ----------
    model, theta
        The truth. With ``design``, ``theta`` has a coefficient for each of its columns. A model
        of many variables takes arrays, and ``interest`` is then an entry, such as ``"cov[0,1]"``.
    interest
        The name of the parameter to cover.
    scores
        A list of scores, or a dict that labels them. None stands for the default score.
    methods
        Methods of `Fit.conf_int`, or ``"posterior"`` for the default credible interval,
        which is found here by importance sampling.
    n, design
        The number of rows, or a DataFrame of regressors that every sample shares.
    formula, params, var_weights
        As in `regress`, with ``design`` as the data. It needs no response, and ``theta`` has the
        names that the fit would have.
    groups
        For `RandomIntercept`: a label for each row, or the name of a column of ``design``.
    contamination
        ``(fraction, SciPy distribution)``. Each observation, or each error of a regression
        with additive errors, is replaced independently with that chance.
    information, start, fixed
        As in `fit`.
    alpha
        One minus the nominal coverage.
    length
        Whether to find each interval too, and report their median length.
    replications
        The number of samples, at most 10,000,000.
    rng
        A seed or a NumPy ``Generator``. The results do not depend on ``n_jobs``.
    n_jobs
        joblib's number of workers. With -1, a study of a few seconds stays in this process. For
        many machines, call inside ``joblib.parallel_config(backend="dask")``.

    Returns
    -------
    DataFrame
        One row for each score and method. ``below`` and ``above`` are the shares with the
        statistic past the lower and the upper quantile, and ``failed`` the share with no estimate
        or no statistic; with ``coverage`` they sum to 1. ``se`` is the Monte Carlo error of
        ``coverage``.

    Examples
    --------
    >>> import srlib as sr
    >>> table = sr.coverage(
    ...     sr.Exponential(), {"rate": 1}, interest="rate", n=5,
    ...     scores=[sr.LogScore()], methods=["wald", "rstar"],
    ...     information="expected", rng=1,
    ... )  # fmt: skip
    >>> table["above"].round(2).tolist()
    [0.0, 0.03]
    """
    methods = [methods] if isinstance(methods, str) else list(methods)
    if not isinstance(scores, Mapping):
        listed = list(scores) if isinstance(scores, Sequence) else [scores]
        scores = dict(zip(_labels(listed), listed, strict=True))
    if not (scores and methods):
        raise InferenceError("Give at least one score and one method.")
    check_choice("information", information, INFORMATION)
    replications = check_count("replications", replications, 1, MAX_REPLICATIONS)
    if check_count("n_jobs", n_jobs, -(2**16), 2**16) == 0:
        raise InferenceError("n_jobs must not be 0. Use 1 for this process, or -1 for all cores.")
    if groups is not None and not isinstance(model, Dependent):
        raise InferenceError("Only RandomIntercept simulates groups. Leave groups= out.")
    objectives, regression = [], None
    if any(given is not None for given in (formula, params, var_weights)):
        from formulaic.utils.context import capture_context

        from srlib.reading.formulas import read_regression

        if formula is None or design is None:
            raise InferenceError("formula, params and var_weights need both formula and design.")
        extras, scope = (
            {"var_weights": var_weights, "groups": groups, **varying(check_model(model))},
            capture_context(1),
        )
        regression = read_regression(
            model, formula, design, params, extras, scope or {}, observed=False
        )
    for score in scores.values():
        objective, truth = specify_at(
            model, score, theta, fixed, design, read_n(n, design), regression, groups
        )
        if not objective.score.adaptive:
            check_defined(efficiency.tuned(objective, truth), truth)
        for method in methods:
            if check_choice("Each method", method, (*METHODS, "posterior")) != "posterior":
                check_method(method, objective, resolved(objective, information, None))
        objectives.append((objective, score is None))
    study = _Study(
        objectives,
        truth,
        objective.names.index(check_choice("interest", interest, objective.names)),
        methods,
        _read_contamination(contamination),
        information,
        read_start(objective, start),
        check_number("alpha", alpha, 0, 1),
        length,
    )
    values = max(objective.x[0].size, len(objective.names) ** 2 // 4)
    width = 25 if "posterior" in methods else int(np.clip(2**19 // values, 1, _CHUNK))
    sizes = np.diff([*range(0, replications, width), replications]).tolist()
    tasks = list(zip(sizes, check_rng(rng).spawn(len(sizes)), strict=True))
    parts = []
    with progress_bar("Coverage", total=replications, unit=" samples") as bar:
        for part in _run_all(study, tasks, n_jobs):
            parts.append(part)
            bar.update(part.shape[-1])
    index = pd.MultiIndex.from_product([list(scores), methods], names=["score", "method"])
    return _tabulate(np.concatenate(parts, axis=-1).reshape(len(index), 3, -1), index, study)


@dataclass(frozen=True)
class _Study:
    """Everything that a worker needs. Each objective says whether its score is the default."""

    objectives: list[tuple[Objective, bool]]
    truth: np.ndarray
    interest: int
    methods: list[str]
    contamination: tuple[float, Any] | None
    information: str
    start: Start
    alpha: float
    length: bool

    @property
    def value(self) -> float:
        return float(self.objectives[0][0].to_named(self.truth)[0, self.interest])

    @property
    def groups(self) -> np.ndarray | None:
        objective = self.objectives[0][0]
        clustered = isinstance(objective, Paired) and objective.replicated
        return objective.arrangement.places if clustered else None  # type: ignore[attr-defined]

    @np.errstate(all="ignore")
    def run(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """For each score, method and sample: the statistic, the length, and if it was simulated."""
        x = self._samples(size, rng)
        # A stream for each method, so that adding one to a study does not change the others.
        seeds = dict(
            zip((*METHODS, "posterior"), rng.integers(2**63, size=len(METHODS) + 1), strict=True)
        )
        results = np.zeros((len(self.objectives), len(self.methods), 3, size))
        for (objective, default), rows in zip(self.objectives, results, strict=True):
            objective = replace(objective, x=x)
            fits = estimate(
                objective,
                self.start,
                self.information,
                default=default,
                rivals=False,
                groups=self.groups,
            )
            null = Null(fits, np.full((size, 1), self.interest), np.full((size, 1), self.value))
            for method, row in zip(self.methods, rows, strict=True):
                stream = np.random.default_rng(seeds[method])
                if method == "posterior":
                    singles = (objective.take(slice(i, i + 1)) for i in range(size))
                    row[:2] = np.transpose(
                        [self._credible(one, default, stream) for one in singles]
                    )
                    continue
                row[0], used = statistics(null, method, stream, self.alpha)
                row[2] = used == "bootstrap"
                if self.length:
                    row[1] = np.diff(limits(fits, null.which[:, 0], self.alpha, method, stream)[0])[
                        :, 0
                    ]
        return results

    def _samples(self, size: int, rng: np.random.Generator) -> np.ndarray:
        objective = self.objectives[0][0]
        x = objective.simulate(self.truth, rng, size).x
        if self.contamination:
            fraction, distribution = self.contamination
            if hasattr(distribution, "rvs"):
                others = distribution.rvs(size=x.shape, random_state=rng)
            else:
                others = distribution.sample(x.shape, rng=rng)
            if objective.located:
                others = others + objective.predictor(self.truth)
            hit = rng.random(x.shape[:2]) < fraction
            x[hit] = others[hit]
            if not objective.model.support.contains(x).all():
                raise InferenceError(
                    f"The contamination gives values outside the support of {objective.model.name} "
                    f"({objective.model.support}). Choose a distribution on that support."
                )
        return x

    def _credible(
        self, objective: Objective, default: bool, rng: np.random.Generator
    ) -> tuple[float, float]:
        """The normal score of the posterior mass above the truth, and the interval's length."""
        try:
            fitted = fit_one(
                objective, self.start, self.information, default=default, groups=self.groups
            )
            draws = weighted_draws(fitted, rng)
        except InferenceError:
            return np.nan, np.nan
        value = objective.chart.domains[self.interest].wrap(
            np.array(self.value), fitted.named[0, self.interest]
        )
        lower, upper = draws.interval(self.alpha)[self.interest]
        above = draws.weights @ (draws.values[:, self.interest] > value)
        return ndtri(min(above, 1.0)), upper - lower


def _labels(scores: list[Score | None]) -> list[str]:
    """Each score's name, with its position if another prints alike."""
    names = ["default" if score is None else str(score) for score in scores]
    return [name if names.count(name) == 1 else f"{name} [{j}]" for j, name in enumerate(names)]


def _read_contamination(given: Any) -> tuple[float, Any] | None:
    if given is None:
        return None
    law = given[1] if isinstance(given, tuple | list) and len(given) == 2 else None
    if isinstance(law, type) or not (hasattr(law, "dist") or hasattr(law, "icdf")):
        raise InferenceError(
            "contamination must be a fraction and a SciPy distribution with its parameters, as in "
            "(0.1, scipy.stats.norm(100, 30))."
        )
    return check_number("The contaminated fraction", given[0], 0, 1, closed=True), given[1]


def _run_all(
    study: _Study, tasks: list[tuple[int, np.random.Generator]], n_jobs: int
) -> Iterator[np.ndarray]:
    """Run the pieces, in order, here for as long as that looks quicker than starting workers."""
    done, slow = 0, n_jobs not in (1, -1)
    while done < len(tasks) and not slow:
        began = time.perf_counter()
        yield study.run(*tasks[done])
        done += 1
        left = len(tasks) - done
        slow = n_jobs == -1 and left > 1 and left * (time.perf_counter() - began) > _WORTH_SHARING
    if done < len(tasks):
        from joblib import Parallel, delayed

        calls = (delayed(study.run)(*task) for task in tasks[done:])
        yield from Parallel(n_jobs=n_jobs, return_as="generator")(calls)


def _tabulate(results: np.ndarray, index: pd.Index, study: _Study) -> pd.DataFrame:
    statistic, lengths, simulated = results.swapaxes(0, 1)
    z = -ndtri(study.alpha / 2)
    outcomes = {"coverage": np.abs(statistic) <= z, "below": statistic < -z, "above": statistic > z}
    outcomes["failed"] = np.isnan(statistic)
    table = pd.DataFrame({name: hits.mean(axis=1) for name, hits in outcomes.items()}, index)
    # Samples that share a bootstrap pool share its noise too.
    inflation = 1 + simulated.mean(axis=1) ** 2 / POOL_PER_NULL
    table["se"] = np.sqrt(
        table["coverage"] * (1 - table["coverage"]) * inflation / results.shape[-1]
    )
    if study.length:
        table["length"] = pd.DataFrame(lengths, index).median(axis=1)
    return table
