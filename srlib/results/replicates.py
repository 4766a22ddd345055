"""Responses simulated from posterior draws, and the predictive check that uses them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from srlib.engine.objective import Objective

MAX_VALUES = 10**8
_AT_ONCE = 2**20


def replicates(objective: Objective, named: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One sample (draws, n, ...) at each row of the user's parameters, in the data's own units."""
    theta = objective.from_named(named)
    pieces = np.array_split(theta, min(1 + len(theta) * objective.n // _AT_ONCE, len(theta)))
    x = np.concatenate([objective.simulate(piece, rng).x for piece in pieces])
    spread = objective.main.spread if objective.main else None
    if objective.model.support.discrete and np.isfinite(x).all():
        return x.astype(np.int64)
    return x if spread is None else x * spread


def checked(y: np.ndarray, replicated: np.ndarray, alpha: float) -> pd.DataFrame:
    """The table of `Posterior.check`."""
    samples = np.vstack([y, replicated])
    least, low, middle, high, most = np.quantile(samples, [0, 0.25, 0.5, 0.75, 1], axis=1)
    found = {"median": middle, "interquartile range": high - low, "sd": samples.std(axis=1, ddof=1)}
    found |= {"minimum": least, "maximum": most}
    if (replicated == 0).any():
        found["share of zeros"] = (samples == 0).mean(axis=1)
    observed, others = np.split(np.transpose(list(found.values())), [1])
    tails = 1 + np.minimum((others <= observed).sum(axis=0), (others >= observed).sum(axis=0))
    lower, upper = np.quantile(others, [alpha / 2, 1 - alpha / 2], axis=0)
    columns = {"observed": observed[0], "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"pvalue": np.minimum(2 * tails / len(samples), 1)}, list(found))


def add_responses(container: Any, name: str, y: np.ndarray, replicated: np.ndarray) -> None:
    """Put responses and their replicates (chains, draws, n, ...) into ArviZ's container."""
    import xarray

    def dataset(values: np.ndarray, dimensions: tuple[str, ...]) -> Any:
        labels = {
            each: np.arange(size) for each, size in zip(dimensions, values.shape, strict=False)
        }
        return xarray.Dataset({name: (list(labels), values)}, labels)

    groups = {"observed_data": dataset(y.copy(), ("row", "column"))}
    groups["posterior_predictive"] = dataset(replicated, ("chain", "draw", "row", "column"))
    container.update({group: xarray.DataTree(each) for group, each in groups.items()})
