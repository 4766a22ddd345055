"""The information matrices of a model and a score at given parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from srlib.bayes.calibration import ROOTS, matrix_root
from srlib.engine import linalg, moments
from srlib.errors import InferenceError, check_choice
from srlib.models.model import Model
from srlib.models.sphere import Directional
from srlib.reading.specification import turned
from srlib.scores.base import Score
from srlib.theory.setting import at_theta, check_determined


@dataclass(frozen=True, eq=False)
class Information:
    """Expectations under the model, for one observation, as labelled matrices.

    Attributes
    ----------
    K, J, G
        The sensitivity, the variability and the Godambe information K J⁻¹ K.
    C
        The principal root (K⁻¹G)^½, for which C'KC = G.
    weight
        k / tr(K⁻¹J), which puts the score on the scale of a log likelihood.
    score
        The score, with its gamma set if it was given by efficiency.

    Examples
    --------
    >>> import srlib as sr
    >>> score = 4 * sr.LogScore()
    >>> round(sr.information(sr.Exponential(), score, {"rate": 2}).weight, 9)
    0.25
    """

    K: pd.DataFrame
    J: pd.DataFrame
    G: pd.DataFrame
    C: pd.DataFrame
    weight: float
    score: Score

    def root(self, kind: str = "principal") -> pd.DataFrame:
        """A C with C'KC = G, of the ``kind`` ``"principal"``, ``"cholesky"`` or ``"symmetric"``.

        Examples
        --------
        >>> import srlib as sr
        >>> found = sr.information(sr.Exponential(), sr.Brier(), {"rate": 1})
        >>> found.root("cholesky").round(4)
                rate
        rate  1.0094
        """
        if check_choice("kind", kind, ROOTS) == "principal":
            return self.C.copy()
        if np.isnan(linalg.inverse(self.K.to_numpy()[None])).any():
            raise InferenceError("K is singular along a unit vector. Use the principal root.")
        C = matrix_root(self.K.to_numpy(), self.G.to_numpy(), kind)
        return pd.DataFrame(C, self.K.index, self.K.columns)

    def __repr__(self) -> str:
        table = pd.concat({"K": self.K, "J": self.J, "G": self.G})
        return f"Information for one observation under {self.score}\n{table}"


def information(
    model: Model,
    score: Score,
    theta: Mapping[str, float],
    *,
    fixed: Mapping[str, float] | None = None,
    design: Any = None,
) -> Information:
    """Compute K, J and G for one observation from the model at ``theta``.

    K is the expected curvature of the loss, J the variance of its gradient, and G = K J⁻¹ K. The
    matrices leave out the parameters that are held in ``fixed``, as in `fit`.

    With ``design``, a DataFrame whose columns are the regressors, ``theta`` has a coefficient for
    each column and the matrices are averaged over its rows. For a unit vector they act on its
    tangent space, and are zero along the vector itself.

    Examples
    --------
    >>> import srlib as sr
    >>> theta = {"mu": 0, "sigma": 1}
    >>> G = sr.information(sr.Normal(), sr.Tsallis(1.25), theta).G
    >>> round(float(G.loc["mu", "mu"]), 4)
    0.9406
    """
    objective, point = at_theta(model, score, theta, fixed, design)
    sandwich = moments.expected(objective, point)
    check_determined(objective, sandwich)
    matrices = [
        objective.named_derivative(M[0]) / objective.n for M in (sandwich.K, sandwich.J, sandwich.G)
    ]
    matrices.append(objective.named_map(matrix_root(sandwich.K[0], sandwich.G[0])))
    K, J, G, C = (pd.DataFrame(M, objective.names, objective.names) for M in matrices)
    if isinstance(model, Directional):
        tangent = model.tangent(turned(model, theta, fixed)[2], objective.names)
        K, J, G, C = (tangent @ M @ tangent.T for M in (K, J, G, C))
    return Information(K, J, G, C, float(sandwich.weight[0]), objective.tuned_score)
