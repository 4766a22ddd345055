"""Residuals whose spread grows along a continuous covariate."""

from __future__ import annotations

import numpy as np

from srlib.engine.covariates import standardiser
from srlib.engine.objective import Objective
from srlib.engine.ordering import thinned
from srlib.engine.smoothstep import taper

_FAN_EVIDENCE = (0.6, 1.6)  # normal scores


@np.errstate(all="ignore")
def fanning(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The evidence (batch,), from 0 to 1, that residuals fan out along a covariate.

    They must do so on both sides of the fit, which a group of bad leverage points does not.
    """
    objective = thinned(objective, 5000)
    assert objective.main
    design = objective.main.covariates
    X = np.clip(standardiser(design)(design), -1, 1)
    if not X.size:
        return np.zeros(len(theta))
    X = np.c_[X, np.abs(X)]  # the spread may grow towards one end, or towards both
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    residual = objective.residuals(theta)
    size = np.log(
        np.clip(np.abs(residual) / np.median(np.abs(residual), axis=1)[:, None], 0.2, 2.5)
    )
    size = size / size.std(axis=1, keepdims=True) / np.sqrt(objective.n)
    trend, lopsided = size @ X, (np.maximum(size, 0) * np.sign(residual)) @ X
    evidence = (np.abs(trend) - np.abs(lopsided) / 2).max(axis=1)
    evidence = np.nan_to_num(evidence) - np.sqrt(2 * np.log(X.shape[1] / 2)) / 2
    return 1 - taper(evidence, *_FAN_EVIDENCE)
