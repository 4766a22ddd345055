"""What a summary adds to its table of estimates and limits: p-values, and ratios."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.assembled import Assembled
from srlib.engine.record import Estimate
from srlib.errors import InferenceError
from srlib.inference.intervals import pvalues_beside
from srlib.inference.profile import Null


def pvalues_at_zero(fitted: Estimate, table: pd.DataFrame, alpha: float, method: str) -> pd.Series:
    """For each row of ``table`` whose parameter could as well be negative as positive."""
    objective = fitted.objective
    tested = {
        name: j
        for j, (name, domain) in enumerate(objective.domains.items())
        if name in table.index
        and not objective.positive[j]
        and domain.high > 0
        and not domain.period
    }
    pvalues = pd.Series(np.nan, table.index)
    if tested:
        null = Null(fitted, np.c_[list(tested.values())], np.zeros((len(tested), 1)))
        pvalues[list(tested)] = pvalues_beside(null, table.loc[list(tested)], alpha, method)
    return pvalues


def moved_inside(fitted: Estimate, table: pd.DataFrame) -> list[str]:
    """Restore the lost degrees of freedom of any estimate outside its interval, and say so."""
    outside, notes = ~table["estimate"].between(table["lower"], table["upper"]), []
    if isinstance(fitted.objective, Assembled) and outside.any():
        table["estimate"] = fitted.restored[0]
        return ["The table shows the estimates less their bias; params holds the score's minimum."]
    for name, value in zip(fitted.objective.names, fitted.restored[0], strict=True):
        if outside.get(name, False) and value != table.loc[name, "estimate"]:
            notes.append(
                f"The score is least at {name} = {table.loc[name, 'estimate']:.4g}. The table "
                f"allows for the {fitted.objective.p} degrees of freedom that the coefficients use."
            )
            table.loc[name, "estimate"] = value
    return notes


@np.errstate(over="ignore")
def exponentiate(fitted: Estimate, table: pd.DataFrame, formula: Any) -> str:
    """Turn the coefficients in ``table`` into ratios, and give the note that says of what."""
    objective = fitted.objective
    odds = objective.family.name == "Ising"
    if not (odds or (formula and objective.design)):
        raise InferenceError("exp=True is for the coefficients of a linear formula. Leave it out.")
    rows = table.index[: None if odds else objective.q]
    values = table.columns.intersection(["estimate", "lower", "upper", "rival"])
    table.loc[rows, values] = np.exp(table.loc[rows, values])
    if "se" in table:
        table.loc[rows, "se"] *= table.loc[rows, "estimate"]
    if odds:
        return "The estimates are exponentiated, so a coupling is an odds ratio given the rest."
    assert objective.family.linear
    name, link = objective.family.linear
    meaning = {"logit": ", so they are odds ratios", "log": f", so they are ratios of the {name}"}
    return (
        f"The coefficients are exponentiated{meaning.get(link, '')}. An intercept is the baseline, "
        "and each p-value tests the value 1."
    )
