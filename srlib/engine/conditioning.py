"""A basis that suits the rows that count, when a row of no weight has a huge covariate.

A design is orthonormal on all its rows. A code such as 999999 then takes a whole direction for
itself, and once a robust score has set it aside, K and J are singular to working precision.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from srlib.engine.record import Estimate
from srlib.engine.spreads import Spreads
from srlib.engine.weights import row_weights

_LEAST = 1e-4  # of the design's sum of squares in any direction; above it no useful digit is lost


def reconditioned(fitted: Estimate) -> Estimate:
    """One sample's estimate, in a basis that is orthonormal under its rows' weights if need be."""
    objective, design = fitted.objective, fitted.objective.design
    if not (design and objective.p and objective.loss.bounded and fitted.regular[0]):
        return fitted
    weights = objective.weights if fitted.ladder else row_weights(objective, fitted.theta)[None]
    if weights is None:
        return fitted
    light = np.flatnonzero(weights[0] < 1)
    lost = design.rows(light).gram(1 - weights[:, light])[0] / objective.n
    if np.linalg.eigvalsh(lost)[-1] < 1 - _LEAST:
        return fitted
    R = np.asarray(np.linalg.qr(np.sqrt(weights.T / objective.n) * design.matrix, mode="r"))
    if np.linalg.matrix_rank(R) < objective.p:
        return fitted
    undo, change = np.linalg.inv(R), np.eye(len(objective.names))
    change[: objective.p, : objective.p] = R.T
    rebased = replace(design, matrix=design.matrix @ undo, basis=design.basis @ undo)
    solution, rival = (m._replace(theta=m.theta @ change) for m in (fitted.solution, fitted.rival))
    spreads = fitted.spreads and Spreads(fitted.spreads.coefficients @ R.T)
    moved = {"start": fitted.start @ change, "solution": solution, "rival": rival}
    return replace(fitted, objective=objective.driven_by(rebased), spreads=spreads, **moved)
