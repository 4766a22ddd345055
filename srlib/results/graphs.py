"""The arrays of a vector model, and the edges of its graph."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.joint.vectors import Vectors
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_choice
from srlib.models.arrays import Array
from srlib.results.report import Summary

_WHOLE, _EDGES = 40, 20  # rows of a printed summary


def labelled_array(fitted: Estimate, name: str) -> Any:
    """The result of `Fit.array`."""
    objective = fitted.objective
    kinds = objective.family.kinds if isinstance(objective, Vectors) else {}
    if not (names := [each for each, kind in kinds.items() if isinstance(kind, Array)]):
        raise InferenceError(f"{fitted.model.name} has no arrays. Its estimates are in params.")
    assert isinstance(objective, Vectors)
    values = objective.arrays(fitted.theta)[check_choice("name", name, names)][0]
    labels = pd.Index(objective.family.labels)
    return (
        pd.Series(values, labels, name=name)
        if values.ndim == 1
        else pd.DataFrame(values, labels, labels)
    )


def edges_of(objective: Vectors) -> pd.DataFrame:
    """The columns ``a`` and ``b`` that each free entry off a matrix's diagonal joins, by its name.

    ``sign`` turns the entry into one that is positive when the columns rise together, if the
    model is one of srlib's.
    """
    model, tables = objective.family, []
    names, (a, b) = np.array(list(model.params)), np.triu_indices(len(model.labels), 1)
    for name in model.matrices()[:1]:
        sign = -1 if model.name == "GaussianGraph" else 1
        tables.append(
            pd.DataFrame({"a": a, "b": b, "sign": sign}, names[model.positions[name][a, b]])
        )
    edges = pd.concat(tables) if tables else pd.DataFrame(columns=["a", "b", "sign"])
    return edges[edges.index.isin(objective.names)]


def discoveries(pvalues: pd.Series, alpha: float) -> pd.Series:
    """Which of the tests Benjamini and Hochberg's (1995) rule rejects."""
    passes = pvalues <= alpha * pvalues.rank(method="max") / len(pvalues)
    return pvalues <= pvalues[passes].max()


def shortened(summary: Summary, objective: Vectors, alpha: float) -> Summary:
    """Print only the strongest edges of a long table."""
    table, edges = summary.table, edges_of(objective).index
    if len(table) <= _WHOLE or not len(edges):
        return summary
    rows = table.loc[edges]
    size = (rows.iloc[:, 0] / rows.iloc[:, min(1, rows.shape[1] - 1)]).abs()
    shown = size.nlargest(_EDGES).index
    notes = [
        (
            f"Of the {len(table):,} rows of this summary's table, only some are printed: "
            f"the {len(shown)} pairs that are most standard errors from zero."
        )
    ]
    if "pvalue" in rows and (pvalues := rows["pvalue"]).notna().all():
        notes.append(
            f"{(pvalues < alpha).sum():,} of the {len(rows):,} pairs have intervals that exclude "
            f"zero; if all were zero, about {alpha * len(rows):,.0f} would. At a false discovery "
            f"rate of {100 * alpha:g}%, {discoveries(pvalues, alpha).sum():,} remain."
        )
    return replace(summary, notes=(*notes, *summary.notes), shown=tuple(shown))
