"""Questions about a formula's terms: whether each matters, and the means that they imply."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.design import Design
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_choice, check_number
from srlib.inference.terms import contrast_table, exact_df, term_test
from srlib.reading.formulas import Regression
from srlib.reading.margins import crossed, distinct, marginal_rows
from srlib.reading.parsing import named_in
from srlib.results.report import Table, noted

MAX_LEVELS, MAX_PAIRED = 500, 100


def _linear(fitted: Estimate, regression: Regression | None, what: str) -> Regression:
    if regression is None or fitted.objective.curve:
        raise InferenceError(
            f"{what} needs a regression whose formula is a sum of terms. For other fits, use "
            "test(), derive() or predict()."
        )
    return regression


def anova(fitted: Estimate, regression: Regression | None, method: str) -> Table:
    """The table of `Fit.anova`."""
    regression, rows = _linear(fitted, regression, "anova()"), {}
    fitted.require_interior("tests of terms")
    designs = fitted.objective.predictors.values()
    for which, (side, design) in enumerate(zip(regression.sides, designs, strict=True)):
        assert isinstance(design, Design)
        free = [j for j in range(len(side.columns)) if j not in design.held]
        places = {
            term: np.flatnonzero(np.isin(free, columns))
            for term, columns in side.spec.term_indices.items()
        }
        for term, own in places.items():
            if _variables(term) and own.size:
                higher = [places[t] for t in places if _variables(t) > _variables(term)]
                label = f"{side.parameter}_{term}" if side.parameter else str(term)
                rows[label] = term_test(fitted, which, own, np.r_[(*higher, own[:0])], method)
    if not rows:
        raise InferenceError("The formula has no free term to test. Add one.")
    return Table(rows.values(), list(rows), ["df", "statistic", "pvalue"])


def _variables(term: Any) -> set[str]:
    return {factor.expr for factor in term.factors if factor.eval_method.value != "literal"}


def cells_of(regression: Regression, given: Any) -> pd.DataFrame:
    """Every combination of the levels of one column of the first formula, or of several."""
    known = named_in(regression.sides[0].spec.formula, regression.used)
    names = list(given) if isinstance(given, list | tuple) and given else [given]
    columns = {n: distinct(regression.used[check_choice("The factor", n, known)]) for n in names}
    if (count := np.prod([len(column) for column in columns.values()], dtype=float)) > MAX_LEVELS:
        raise InferenceError(
            f"There would be {count:,.0f} means, and srlib gives at most {MAX_LEVELS}. For a "
            "continuous covariate, use plot_effect() or predict()."
        )
    return crossed(columns)


def labels_of(cells: pd.DataFrame) -> pd.Index:
    """The cells' levels, with whole numbers written as such."""
    whole = [n for n, c in cells.items() if c.dtype.kind == "f" and (c % 1 == 0).all()]
    return cells.astype(dict.fromkeys(whole, np.int64)).set_index(list(cells.columns)).index


def means(
    fitted: Estimate, regression: Regression | None, factor: Any, pairs: bool, by: Any, alpha: float
) -> Table:
    """The table of `Fit.means`."""
    regression, alpha = _linear(fitted, regression, "means()"), check_number("alpha", alpha, 0, 1)
    cells = cells_of(regression, factor)
    if pairs and not 1 < len(cells) <= MAX_PAIRED:
        raise InferenceError(f"Pairs need 2 to {MAX_PAIRED} levels, not {len(cells)}.")
    if by is None:
        table = _means(fitted, regression, cells, {}, pairs, alpha)
    else:
        if set(strata := cells_of(regression, by)) & set(cells):
            raise InferenceError("A column cannot be both the factor and by. Name it once.")
        parts = [
            _means(fitted, regression, cells, strata[j : j + 1], pairs, alpha) for j in strata.index
        ]
        table = pd.concat(parts, keys=labels_of(strata), names=list(strata))
    count, df = len(cells) * (len(cells) - 1) // 2, exact_df(fitted)
    together = (
        f"The {100 * (1 - alpha):g}% limits and the p-values hold for all {count:,} pairs at once"
        f"{'' if by is None else ', within each block'}."
    )
    exact = f"Errors and limits are those of least squares, with t on {df} degrees of freedom."
    return noted(table, together * (pairs and count > 1), exact * bool(df))


def _means(
    fitted: Estimate,
    regression: Regression,
    cells: pd.DataFrame,
    stratum: Any,
    pairs: bool,
    alpha: float,
) -> pd.DataFrame:
    design, labels = fitted.objective.design, labels_of(cells)
    assert design
    grid = cells.merge(stratum, how="cross") if len(stratum) else cells
    X = marginal_rows(regression, regression.sides[0], grid)
    if pairs:
        earlier, later = np.triu_indices(len(cells), 1)
        names = [", ".join(map(str, e)) if isinstance(e, tuple) else str(e) for e in labels]
        labels = pd.Index([f"{names[b]} - {names[a]}" for a, b in zip(earlier, later, strict=True)])
        X = np.where(np.isclose(X[later], X[earlier], 1e-12, 0), 0, X[later] - X[earlier])
    held = list(design.held)
    rows, shifts = np.delete(X, held, axis=1), X[:, held] @ list(design.held.values())
    # A row that no free coefficient moves is known exactly.
    table = pd.DataFrame({"estimate": shifts, "se": 0.0, "lower": shifts, "upper": shifts})
    table["pvalue"] = np.nan
    if (free := rows.any(axis=1)).any():
        found = contrast_table(fitted, rows[free], shifts[free], alpha, len(cells) * bool(pairs))
        table.loc[free] = found.to_numpy()
    return table.set_axis(labels)
