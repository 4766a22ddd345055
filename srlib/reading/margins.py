"""Rows of a design that stand for a level or a value, averaged over the other columns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from formulaic.parser.types import Term

from srlib.errors import InferenceError, listing
from srlib.reading import factors
from srlib.reading.formulas import Regression
from srlib.reading.new_design import check_row_by_row, coded
from srlib.reading.parsing import factors_of, mentions, named_in
from srlib.reading.sides import Side

_MAX_CELLS = 200_000


def factor_levels(regression: Regression) -> dict[str, pd.Series]:
    """The levels of each column that holds labels, or whose values a formula makes levels."""
    used, whole = regression.used, set()
    for side in regression.sides:
        for factor, contrasts in side.spec.factor_contrasts.items():
            names = named_in([Term([factor])], used)
            if len(names) == 1 and used[names[0]].nunique() == len(contrasts.levels):
                whole |= set(names)
    right = regression.covariates
    return {n: distinct(used[n]) for n in right if n in whole or used[n].dtype.kind in "bO"}


def distinct(column: pd.Series) -> pd.Series:
    """A column's values, each once and in order."""
    return pd.Series(column.factorize(sort=True)[1], name=column.name)


def crossed(columns: dict[str, pd.Series]) -> pd.DataFrame:
    """Every combination of the values of some columns; the last varies fastest."""
    sizes = [len(column) for column in columns.values()]
    if math.prod(sizes) > _MAX_CELLS:
        raise InferenceError(
            f"{listing(columns)} have {math.prod(sizes):,} combinations, and srlib averages over "
            f"at most {_MAX_CELLS:,}. Merge levels."
        )
    places = np.array(list(product(*map(range, sizes)))).T
    pairs = zip(columns.items(), places, strict=True)
    return pd.DataFrame({n: c.array[at] for (n, c), at in pairs}, pd.RangeIndex(math.prod(sizes)))


def marginal_rows(regression: Regression, side: Side, cells: pd.DataFrame) -> np.ndarray:
    """The columns for each row of ``cells``, with other factors' levels weighted equally and other
    covariates at their means. Each term is averaged over its own factors alone."""
    check_row_by_row(regression, side)
    used, levels = regression.used, factor_levels(regression)
    rows = np.empty((len(cells), len(side.columns)))
    for term, place in side.spec.term_slices.items():
        rest = [name for name in named_in([term], used) if name not in cells]
        grid = cells
        for made in _made_levels(regression, term, [name for name in rest if name not in levels]):
            grid = grid.merge(made[made.columns.difference(grid.columns)], how="cross")
        others = {n: levels[n] if n in levels else pd.Series([used[n].mean()]) for n in rest}
        others = {name: values for name, values in others.items() if name not in grid}
        grid = grid.merge(crossed(others), how="cross") if others else grid
        X = coded(regression, side.spec.subset([term]), grid)
        rows[:, place] = X.reshape(len(cells), -1, X.shape[1]).mean(axis=1)
        if not np.isfinite(rows[:, place]).all():
            raise InferenceError(
                f"The term {str(term)!r} has no value at the means of the covariates. Add it to "
                "the table as a column, and use that."
            )
    return rows


def _made_levels(regression: Regression, term: Term, names: list[str]) -> Iterator[pd.DataFrame]:
    """A middling row for each level of each factor or condition that a term makes of covariates."""
    used = regression.used
    for call in factors_of([term], "python"):
        if inputs := [name for name in names if mentions(call, name)]:
            values = factors.evaluated([call], used, regression.names, used)[call]
            if factors.is_factor(values) or values.isin([0, 1]).all(axis=None):
                by_level = (
                    used[inputs].sort_values(inputs).groupby(values.iloc[:, 0], observed=True)
                )
                yield pd.concat([rows.iloc[[len(rows) // 2]] for _, rows in by_level])
