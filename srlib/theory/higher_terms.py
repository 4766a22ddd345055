"""The expansions of Mameli and Ventura (2015) at given parameters, in the user's names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from srlib.errors import InferenceError, check_choice
from srlib.expansions.cumulants import INDICES, Cumulants
from srlib.models.model import Model
from srlib.reading.samples import read_sample
from srlib.reading.specification import read_n
from srlib.scores.base import Score
from srlib.theory.setting import at_theta, check_determined

_MAX_ENTRIES = 10**6


@dataclass(frozen=True, eq=False, repr=False)
class HigherOrder:
    """Cumulants of a total score under the model, and what follows from them; see `higher_order`.

    Signs follow Mameli and Ventura, who maximise minus the loss.

    Examples
    --------
    >>> import srlib as sr
    >>> model, score = sr.Exponential(), sr.LogScore()
    >>> terms = sr.higher_order(model, score, {"rate": 1}, n=4)
    >>> terms.bias.round(6).to_dict()
    {'rate': 0.25}
    >>> round(terms.R, 6), round(terms.mean_ratio, 6)
    (0.041667, 1.041667)
    """

    _cumulants: Cumulants
    _theta: np.ndarray

    def __repr__(self) -> str:
        objective = self._cumulants.objective
        table = pd.DataFrame({name: self.root(name) for name in objective.names}).T
        heading = f"{objective.tuned_score}, n = {objective.n}: E W = {self.mean_ratio:.6g}"
        return f"{heading}\n{table.assign(bias=self.bias)}"

    def array(self, name: str) -> np.ndarray:
        """One array, with an axis for each index, in the order of the parameters.

        With s the gradient and H, H3 the centred second and third derivatives, the names are
        ``"K"``, ``"J"``, ``"n3"`` (E s_rst), ``"n4"``, ``"k21"`` (E H s), ``"k111"``, ``"k22"``,
        ``"k211"`` and ``"k31"`` (E H3 s).

        Examples
        --------
        >>> import srlib as sr
        >>> model, score = sr.Exponential(), sr.LogScore()
        >>> terms = sr.higher_order(model, score, {"rate": 1}, n=4)
        >>> terms.array("k111").round(6)
        array([[[-8.]]])
        """
        objective, count = self._cumulants.objective, INDICES[check_choice("name", name, INDICES)]
        if len(objective.names) ** count > _MAX_ENTRIES:
            raise InferenceError(
                f"{name} would have over {_MAX_ENTRIES:,} entries. Use bias, R, root() and "
                "expand(), which never form it."
            )
        return objective.named_derivative(self._cumulants.array(name)[0])

    @property
    def bias(self) -> pd.Series:
        """The bias of the estimator to order 1/n, equation (19)."""
        objective = self._cumulants.objective
        return pd.Series(objective.to_named(self._cumulants.bias[0]), objective.names, name="bias")

    @property
    def R(self) -> float:
        """The term of order 1/n in the mean of the ratio W, equations (25) and (26)."""
        return float(self._cumulants.excess(self._cumulants.sandwich.A)[0])

    @property
    def mean_ratio(self) -> float:
        """E W = tr(K⁻¹J) + R, equation (24)."""
        return self._theta.shape[1] / float(self._cumulants.sandwich.weight[0]) + self.R

    def root(self, interest: str) -> pd.Series:
        """``mu1``, ``m``, ``v``, ``R``, ``kappa3`` and ``rho3`` of the root for ``interest``.

        The signed profile root has mean ``m``, variance ``mu1 + v``, third cumulant ``kappa3`` and
        skewness ``rho3``; its square has mean ``mu1 + R``.

        Examples
        --------
        >>> import srlib as sr
        >>> model, score = sr.Exponential(), sr.LogScore()
        >>> terms = sr.higher_order(model, score, {"rate": 1}, n=4)
        >>> terms.root("rate")[["m", "v"]].round(4).to_dict()
        {'m': 0.1667, 'v': 0.0139}
        """
        objective = self._cumulants.objective
        j = objective.names.index(check_choice("interest", interest, objective.names))
        terms = self._cumulants.root(objective.named_rows([j]))
        found = {**terms._asdict(), "R": terms.v + terms.m**2, "rho3": terms.rho3}
        return pd.Series({name: float(value[0]) for name, value in found.items()}, name=interest)

    def expand(self, x: Any) -> dict[str, Any]:
        """The stochastic expansions for one sample ``x`` (the response, in a regression).

        Each has three terms, in rows 1 to 3, that fall by a factor √n in turn: ``"estimate"`` for
        the estimate less theta (17), ``"ratio"`` for W (23), and ``"root"`` for the vector w with
        W = w'K⁻¹w (27).

        Examples
        --------
        >>> import srlib as sr
        >>> model, score = sr.Exponential(), sr.LogScore()
        >>> terms = sr.higher_order(model, score, {"rate": 1}, n=4)
        >>> terms.expand([0.5, 1, 1, 2])["ratio"].round(5).tolist()
        [0.0625, -0.00521, 0.00049]
        """
        cumulants, objective = self._cumulants, self._cumulants.objective
        rows = read_sample(objective.family, x, {})[0]
        if len(rows) != objective.n:
            raise InferenceError(f"x needs {objective.n} complete rows, not {len(rows)}.")
        observed = replace(objective, x=rows[None]).row_derivatives(self._theta, 3)
        m, A = len(objective.variables), cumulants.sandwich.A[0]

        def by_row(order: int) -> np.ndarray:
            entries = [observed[tuple(sorted(index))] for index in np.ndindex((m,) * order)]
            stacked = np.stack([np.broadcast_to(e, (1, objective.n))[0] for e in entries], axis=1)
            return -stacked.reshape(-1, *(m,) * order)

        def apply(array: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
            for vector in vectors:
                local = cumulants.jacobian.vector_at_rows(vector[None])[0].T
                array = (array * local.reshape(-1, *(1,) * (array.ndim - 2), m)).sum(axis=-1)
            return cumulants.jacobian.summed(array[None])[0]

        n3, n4 = cumulants.local["n3"][0], cumulants.local["n4"][0]
        H, H3 = by_row(2) + cumulants.local["K"][0], by_row(3) - n3
        s = apply(by_row(1))
        z = A @ s
        Hz, N = apply(H, z), apply(n3, z, z)
        H3zz, n4zzz, g = apply(H3, z, z), apply(n4, z, z, z), Hz + N / 2
        last = apply(H, A @ g) + apply(n3, z, A @ g) + H3zz / 2 + n4zzz / 6
        ratio = [s @ z, z @ (Hz + N / 3), g @ A @ g + z @ (H3zz / 3 + n4zzz / 12)]
        third = 27 * apply(H, A @ Hz) + apply(n3, z, A @ (8 * N + 30 * Hz)) + 12 * H3zz + 3 * n4zzz
        terms = pd.RangeIndex(1, 4, name="term")
        estimate = objective.to_named(np.array([z, A @ g, A @ last]))
        root = [objective.named_derivative(term) for term in (s, Hz / 2 + N / 6, third / 72)]
        return {
            "estimate": pd.DataFrame(estimate, terms, objective.names),
            "ratio": pd.Series(ratio, terms),
            "root": pd.DataFrame(root, terms, objective.names),
        }


def higher_order(
    model: Model,
    score: Score,
    theta: Mapping[str, float],
    *,
    n: int | None = None,
    design: Any = None,
    fixed: Mapping[str, float] | None = None,
) -> HigherOrder:
    """Compute the higher-order terms at ``theta``, for ``n`` rows or for a regression's ``design``.

    These are the expansions of Mameli and Ventura (2015), whose equation numbers `HigherOrder`
    quotes. ``design`` and ``fixed`` are as in `information`.

    Examples
    --------
    The Bartlett factor of the exponential likelihood is 1 + 1 / (6 n).

    >>> import srlib as sr
    >>> model, score = sr.Exponential(), sr.LogScore()
    >>> round(sr.higher_order(model, score, {"rate": 3}, n=10).mean_ratio, 6)
    1.016667
    """
    objective, point = at_theta(model, score, theta, fixed, design, read_n(n, design))
    with np.errstate(all="ignore"):
        cumulants = Cumulants(objective, point)
    check_determined(objective, cumulants.sandwich)
    return HigherOrder(cumulants, point)
