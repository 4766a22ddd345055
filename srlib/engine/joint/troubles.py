"""Why the score of a `Multivariate` model has no minimum, in terms of the user's columns."""

from __future__ import annotations

import numpy as np

from srlib.engine.joint.vectors import Vectors
from srlib.engine.linalg import equilibrate
from srlib.errors import listing
from srlib.models.domains import BINARY


def why_no_minimum(objective: Vectors, start: np.ndarray, end: np.ndarray) -> str:
    """The first cause that fits, with its cure. The search went from ``start`` to ``end``."""
    x, model = objective.x[0], objective.family
    labels, (n, d) = np.array(model.labels, dtype=object), x.shape
    if n <= d and model.matrices():
        return f"There are {d} columns but only {n} usable rows. Use fewer columns, or add rows."
    if model.support == BINARY:
        if cause := _empty_cell(objective):
            return cause
    elif (related := _collinear(x)).any():
        return (
            f"One of the columns {listing(labels[related])} is a linear function of the others, so "
            "the rows have no density. Drop one of them."
        )
    elif (remote := np.abs(x.mean(axis=0)) > 1e4 * x.std(axis=0)).any() and not model.elliptical:
        return (
            f"The mean of {listing(labels[remote])} is over 10,000 times its spread, which leaves "
            "the score too few digits. Subtract the mean."
        )
    if objective.loss.bounded:
        return (
            f"{objective.tuned_score} has no regular minimum: it closes in on some of the rows and "
            "ignores the rest. That happens with few rows, or with many tied values. Use "
            f"score={objective.score.with_gamma(1.0)}, which keeps every row."
        )
    K = objective.totals(start).hessian
    values, axes = np.linalg.eigh(np.nan_to_num(equilibrate(K)[0][0]))
    if abs(values[0]) < 1e-10:
        names = np.array(objective.names)[np.abs(axes[:, 0]) > 1e-3]
        return (
            f"These rows cannot tell {listing(names)} apart: some change in them leaves the score "
            "as it was. Hold one with fixed=, or take it out of the model."
        )
    travel = np.nan_to_num(np.abs(objective.chart.to_line(end) - objective.chart.to_line(start)))[0]
    names = np.array(objective.names)[travel >= travel.max() / 2]
    separated = ", as it does when other columns predict one perfectly" * (BINARY in model.supports)
    return (
        f"No regular minimum was found: the score is flat or keeps falling in {listing(names)}"
        f"{separated}. Hold such a parameter with fixed=, use fewer columns, or give start=."
    )


def _empty_cell(objective: Vectors) -> str | None:
    x, model = objective.x[0], objective.family
    for name in model.matrices(diagonal="zero"):
        free = np.isin(model.positions[name], objective.free) & ~np.eye(x.shape[1], dtype=bool)
        for u, v in np.ndindex(2, 2):
            if len(pairs := np.argwhere(free & ((x == u).T @ (x == v) == 0))):
                (a, b), entry = pairs[0], list(model.params)[model.positions[name][tuple(pairs[0])]]
                return (
                    f"No row has {model.labels[a]!r} = {u} and {model.labels[b]!r} = {v}, so "
                    f"{entry!r} runs to infinity. Drop one of those columns, or hold it, as in "
                    f"fixed={{{entry!r}: 0}}."
                )
    return None


@np.errstate(all="ignore")
def _collinear(x: np.ndarray) -> np.ndarray:
    """Which columns take part in an exact linear relation."""
    values, axes = np.linalg.eigh(np.nan_to_num(np.atleast_2d(np.corrcoef(x.T))))
    return (np.abs(axes[:, 0]) > 1e-3) & (values[0] < 1e-11)
