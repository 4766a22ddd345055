"""A joint confidence region for two parameters, by inverting their test along rays."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtri

from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_choice, check_number, fixed_stream
from srlib.inference.auto import first_choice
from srlib.inference.contrasts import in_terms_of
from srlib.inference.crossing import first_crossing
from srlib.inference.hypotheses import joint, joint_methods
from srlib.inference.methods import why_undefined
from srlib.inference.profile import Null

_RAYS = 96
_REACH = 30.0  # standard errors


@np.errstate(all="ignore")
def boundary(
    fitted: Estimate, names: Any, alpha: float, method: str
) -> tuple[np.ndarray, np.ndarray, str]:
    """Points (rays, 2) round the region, which of them were reached, and the method used.

    A ray on which the test rejects nothing ends at `_REACH` standard errors.
    """
    if not (isinstance(names, list | tuple) and len(set(names)) == len(names) == 2):
        raise InferenceError(f'Name two parameters, as in ["Intercept", "x"], not {names!r}.')
    fitted.require_interior("confidence regions")
    fitted = in_terms_of(fitted, names)
    objective, critical = fitted.objective, -ndtri(check_number("alpha", alpha, 0, 1) / 2)
    which = [objective.names.index(check_choice("Each name", n, objective.names)) for n in names]
    chart, strides = objective.chart, fitted.strides[0, which]
    V = fitted.covariance[0][np.ix_(which, which)] / np.outer(*[fitted.errors[0, which]] * 2)
    turns = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
    rays = np.c_[np.cos(turns), np.sin(turns)] @ np.linalg.cholesky(V).T * strides
    reach = np.minimum((0.999 * chart.half_turn[which] / np.abs(rays)).min(axis=1), _REACH)

    def null(where: np.ndarray, t: np.ndarray) -> Null:
        points = np.repeat(objective.to_named(fitted.point), len(where), axis=0)
        points[:, which] += t[:, None] * rays[where]
        return Null(fitted, np.tile(which, (len(where), 1)), chart.from_line(points)[:, which])

    check_choice("method", method, ("auto", "wald", "score", "adjusted"))
    centre = null(np.arange(1), np.zeros(1))
    alone = first_choice(Null(fitted, centre.which.T, centre.value.T))
    methods = joint_methods(
        centre, "wald" if method == "auto" and set(alone) == {"wald"} else method
    )
    for method in (name for name in methods if name != "bootstrap"):

        def curves(where: np.ndarray, t: np.ndarray, method: str = method) -> np.ndarray:
            pvalues = joint(null(where, t), method, fixed_stream())[1]
            return -ndtri(np.maximum(pvalues, 1e-300) / 2) - critical

        t = first_crossing(curves, np.c_[reach, reach], cheap=False)
        if (t > 0).all():
            return null(np.arange(_RAYS), np.minimum(t, reach)).value, np.isfinite(t), method
    raise why_undefined(method, "short of the region's edge")
