"""Choosing among models that were fitted to the same rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.joint.paired import Paired
from srlib.engine.leverage import group_sums
from srlib.engine.serial import stretches
from srlib.errors import InferenceError, check_choice, listing
from srlib.inference import criteria
from srlib.results.fit import Fit
from srlib.results.report import Table, noted
from srlib.scores.base import Score
from srlib.scores.bregman import LogScore, Tsallis
from srlib.scores.hyvarinen import Hyvarinen

MAX_PREQUENTIAL_ROWS = 10_000


def compare(fits: Mapping[Any, Fit], criterion: str = "takeuchi") -> Table:
    """Rank fits to the same rows by how well each model should predict new ones.

    Parameters
    ----------
    fits
        A dict from labels to two or more results of `fit` or `regress`.
    criterion
        ``"takeuchi"`` is the total score plus tr(K⁻¹J), with the fits' own kind of information.
        Under the log score and the expected information, it is half of AIC. All the models are
        refitted on every row with one score: the largest gamma among the fits at which each has a
        minimum. Counts keep their fitted dispersion.

        ``"hyvarinen"`` is the prequential Hyvärinen score of Dawid and Musio (2015). Each row is
        scored under the Bayesian predictive density from the rows before it, from the first row at
        which every model has a proper posterior. That posterior is the likelihood's, whatever the
        fit's score, with a prior that is flat in coefficients and in the logarithms of scales. So
        this criterion is not robust, and depends on the order of the rows. It needs a continuous
        response, and at most 10,000 rows.

    Returns
    -------
    Table
        One row for each fit, best first, with its ``criterion``, its ``difference`` from the best,
        and the standard error ``se`` of that difference. Its ``attrs`` hold the number of ``rows``
        that were scored, and the ``score``.

    Examples
    --------
    >>> import srlib as sr
    >>> teeth = sr.datasets.toothgrowth()
    >>> line, curve = (sr.regress(f"len ~ {x}", teeth) for x in ["dose", "np.log(dose)"])
    >>> sr.compare({"line": line, "curve": curve}).index.tolist()
    ['curve', 'line']
    """
    check_choice("criterion", criterion, ("takeuchi", "hyvarinen"))
    given = list(fits.values()) if isinstance(fits, Mapping) else []
    if len(given) < 2 or not all(isinstance(fit, Fit) for fit in given):
        raise InferenceError('Give a dict of two or more fits, as in {"line": a, "curve": b}.')
    _check_same_rows(fits)
    rows, penalties, score = (_takeuchi if criterion == "takeuchi" else _hyvarinen)(fits)
    totals = rows.sum(axis=1) + penalties
    gaps = rows - rows[totals.argmin()]
    gaps -= gaps.mean(axis=1, keepdims=True)
    if (units := next((each for each in map(_units, given) if each is not None), None)) is not None:
        gaps = group_sums(gaps[..., None], pd.factorize(units[-rows.shape[1] :])[0])[..., 0]
    errors = np.sqrt((gaps**2).sum(axis=1) * gaps.shape[1] / max(gaps.shape[1] - 1, 1))
    columns = {"criterion": totals, "difference": totals - totals.min(), "se": errors}
    table = pd.DataFrame(columns, list(fits)).sort_values("criterion", kind="stable")
    table.attrs = {"rows": rows.shape[1], "score": score}
    count, total = rows.shape[1], given[0].nobs
    scored = (
        f"All {total:,} rows are" if count == total else f"The last {count:,} of {total:,} rows are"
    )
    late = "If the table is sorted, shuffling it lets more be scored." * (count < 0.75 * total)
    return noted(table, f"{scored} scored by {score}. {late}".strip())


def _units(fit: Fit) -> np.ndarray | None:
    """Sets of rows that are nearly independent: groups, stretches of time or patches of sites."""
    fitted, objective = fit._fitted, fit._fitted.objective
    if not isinstance(objective, Paired) or objective.replicated:
        serial = fitted.groups is not None and fitted.information == "serial"
        return stretches(fitted.groups) if serial else fitted.groups  # type: ignore[arg-type]
    ranks = objective.arrangement.places.reshape(objective.n, -1).argsort(axis=0).argsort(axis=0)
    cells = ranks * max(round(objective.n ** (0.5 / ranks.shape[1])), 2) // objective.n
    return np.unique(cells, axis=0, return_inverse=True)[1].ravel()


def _check_same_rows(fits: Mapping[Any, Fit]) -> None:
    (first, one), *others = fits.items()
    for label, other in others:
        pair, mine, theirs = f"{first!r} and {label!r}", one._sample, other._sample
        if not mine.labels.equals(theirs.labels):
            raise InferenceError(
                f"{pair} were not fitted to the same rows in the same order: they have "
                f"{one.nobs:,} and {other.nobs:,}. Fit both to one table, after dropping the rows "
                "that lack a value for either."
            )
        if not np.array_equal(mine.x, theirs.x):
            raise InferenceError(
                f"{pair} have different responses, so their scores are not comparable. Give both "
                "the same left side; in place of a logarithm, try model=Gamma()."
            )
        if not np.array_equal(*(s.extras.get("var_weights", 1) for s in (mine, theirs))):
            raise InferenceError(f"{pair} have different var_weights. Give both the same.")
        kinds = {(s.discrete, s.period, s.sphere) for s in (one.model.support, other.model.support)}
        if len(kinds) > 1:
            raise InferenceError(
                f"The supports of {pair} are of different kinds, such as counts and real numbers, "
                "so their densities are not comparable. Use models of one kind."
            )
        if not np.array_equal(*(_tuples(fit) for fit in (one, other))):
            raise InferenceError(
                f"{pair} do not score the same sets of rows together, so their scores are not "
                "comparable. Give both the same model, groups and within=. For independent rows, "
                "hold the correlation at zero with fixed=."
            )
        rescaled = {_is_rescaled(fit) for fit in (one, other)}
        if len(rescaled) > 1:
            raise InferenceError(f"{pair} read var_weights differently. Compare them without.")


def _tuples(fit: Fit) -> np.ndarray:
    objective = fit._fitted.objective
    tuples = objective.arrangement.tuples if isinstance(objective, Paired) else ()
    return np.concatenate([[], *(each.rows.ravel() for each in tuples)])


def _is_rescaled(fit: Fit) -> bool:
    main = fit._fitted.objective.main
    return main is not None and main.spread is not None


def _common_scores(fits: Mapping[Any, Fit]) -> list[Score]:
    """The scores that all the fits could share, the most robust first."""
    scores = [Tsallis(1) if fit.score == LogScore() else fit.score for fit in fits.values()]
    kinds = {score.with_gamma(2.0) for score in scores}
    supports = {fit.model.support for fit in fits.values()}
    if all(isinstance(kind, Tsallis) for kind in kinds) and len(kinds) + len(supports) > 2:
        kinds = {Tsallis(2.0)}  # the models have no log scale in common
    if any(isinstance(kind, Hyvarinen) for kind in kinds) and len(supports) > 1:
        raise InferenceError(
            "The Hyvarinen score takes its form from the support, so it is not the same score for "
            "these models. Compare models with one support."
        )
    if len(kinds) > 1:
        raise InferenceError(
            f"The fits have scores of different kinds: {listing(dict.fromkeys(map(str, scores)))}. "
            "Refit them with one score=."
        )
    gammas, kind = sorted({score.gamma or 1 for score in scores}, reverse=True), kinds.pop()
    return [LogScore() if s == Tsallis(1) else s for s in map(kind.with_gamma, gammas)]


def _takeuchi(fits: Mapping[Any, Fit]) -> tuple[np.ndarray, np.ndarray, str]:
    if len(kinds := {fit.information for fit in fits.values()}) > 1:
        raise InferenceError(
            f"The fits rest on different kinds of information ({listing(sorted(kinds))}), so their "
            "penalties are not comparable. Give all the same information= and groups=."
        )
    for score in _common_scores(fits):
        found = {label: criteria.takeuchi(fit._fitted, score) for label, fit in fits.items()}
        if not (failed := [label for label, each in found.items() if each is None]):
            rows, penalties = zip(*found.values(), strict=True)
            return np.array(rows), np.array(penalties), str(score)
    raise InferenceError(
        f"{listing(failed)} has no regular minimum under {score}, so it has no criterion. Leave it "
        "out, or refit all the models with a smaller gamma."
    )


def _hyvarinen(fits: Mapping[Any, Fit]) -> tuple[np.ndarray, np.ndarray, str]:
    instead = 'Use criterion="takeuchi".'
    for label, fit in fits.items():
        support, sample = fit.model.support, fit._sample
        if isinstance(fit._fitted.objective, Paired):
            raise InferenceError(f"The Hyvarinen criterion needs independent rows. {instead}")
        if support.discrete or fit.model.dim or not fit.model.smooth:
            raise InferenceError(
                f"The Hyvarinen criterion differentiates the density in the response, so it cannot "
                f"take counts, vectors or a density with corners, as in {label!r}. {instead}"
            )
        if not np.isfinite(support.to_line(sample.x)).all():
            raise InferenceError(f"Some responses lie on an end of the support. {instead}")
        if fit.nobs > MAX_PREQUENTIAL_ROWS:
            raise InferenceError(
                f"The Hyvarinen criterion refits at every row, and takes at most "
                f"{MAX_PREQUENTIAL_ROWS:,} of them, not {fit.nobs:,}. {instead}"
            )
    if len({fit.model.support for fit in fits.values()}) > 1:
        raise InferenceError(f"The Hyvarinen criterion needs models with one support. {instead}")
    rows = np.array([criteria.prequential(fit._fitted) for fit in fits.values()])
    first = np.flatnonzero(np.isnan(rows).any(axis=0))[-1] + 1
    if first > rows.shape[1] - 2:
        late = [label for label, row in zip(fits, rows, strict=True) if np.isnan(row[first - 1])]
        raise InferenceError(
            f"{listing(late)} has no proper posterior until row {first} of {rows.shape[1]}, which "
            f"leaves too few to score. If the table is sorted, shuffle it. Otherwise: {instead}"
        )
    return rows[:, first:], np.zeros(len(rows)), "Hyvarinen()"
