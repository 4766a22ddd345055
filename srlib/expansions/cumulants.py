"""Joint cumulants of a total score's derivatives, and the corrections that are built from them.

The notation is that of Mameli and Ventura (2015), who maximise: their score is minus our loss.
With s its gradient, and H and H3 its centred second and third derivatives,

    n3 = E s_rst      k21 = E H s      k111 = E s s s
    n4 = E s_rstu     k22 = E H H      k211 = E H s s      k31 = E H3 s.

Each row has its own arrays in the model's few parameters. Those with four indices are contracted
row by row, so none is ever formed over the coefficients of a regression.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from srlib.engine import moments
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.errors import InferenceError

MAX_PARAMETERS = 150  # R needs arrays of this number cubed
INDICES = {"K": 2, "J": 2, "n3": 3, "k21": 3, "k111": 3, "n4": 4, "k22": 4, "k211": 4, "k31": 4}
_FACTORS = {"K": 1, "J": 2, "n3": 1, "k21": 2, "k111": 3, "n4": 1, "k22": 2, "k211": 3, "k31": 2}


class RootTerms(NamedTuple):
    """The signed root has mean ``m``, variance ``mu1 + v`` and third cumulant ``kappa3``."""

    mu1: np.ndarray
    m: np.ndarray
    v: np.ndarray
    kappa3: np.ndarray

    @property
    def rho3(self) -> np.ndarray:
        """The skewness."""
        return self.kappa3 / self.mu1**1.5


def _summarise(tensors: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    def mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return first @ second.swapaxes(1, 2)

    gradient, hessian, third = tensors[:3]
    K, n3 = mean(hessian, weights), -mean(third, weights)
    centred, weighted = hessian - K, gradient * weights
    squares = _outer(gradient, weighted)
    arrays = [K, mean(gradient, weighted), n3, mean(centred, weighted), -mean(squares, gradient)]
    if len(tensors) > 3:
        arrays += [-mean(tensors[3], weights), mean(centred, centred * weights)]
        arrays += [-mean(centred, squares), mean(third + n3, weighted)]
    return arrays


def _outer(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Outer products of (batch, a, rows) and (batch, b, rows), as (batch, a * b, rows)."""
    result = first[:, :, None] * second[:, None]
    return result.reshape(len(result), -1, result.shape[-1])


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return (matrix @ vector[..., None])[..., 0]


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The sum of the products of corresponding entries, for each member of a batch."""
    first, second = (array.reshape(len(array), -1) for array in (first, second))
    return np.einsum("...j,...j->...", first, second)


class Cumulants:
    """The arrays at ``theta`` (batch, k). ``order`` 3 gives all but R and v, and is cheaper."""

    def __init__(self, objective: Objective, theta: np.ndarray, order: int = 4) -> None:
        objective.require_expansions("higher-order terms")
        m = len(objective.variables)
        self.objective, self.jacobian = objective, objective.jacobian(theta)
        arrays = moments.expect(objective, theta, order, _summarise)
        self.local = {
            name: objective.weighted(
                array.reshape(*array.shape[:2], *(m,) * INDICES[name]), _FACTORS[name]
            )
            for name, array in zip(INDICES, arrays, strict=False)
        }
        self.sandwich = moments.Sandwich(*(self.array(name) for name in "KJ"))

    def _matrix_at_rows(self, matrix: np.ndarray) -> np.ndarray:
        at_rows = self.jacobian.matrix_at_rows(matrix)
        return at_rows.reshape(len(matrix), -1, at_rows.shape[-1])

    def _contract(self, local: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Sum over rows of an array contracted with ``first`` and then with ``second``."""
        local = local.reshape(*local.shape[:2], first.shape[1], second.shape[1])
        if local.shape[1] == 1:
            repeats = self.objective.n if first.shape[-1] == 1 else 1
            return repeats * dot(local, first @ second.swapaxes(1, 2))
        return np.einsum("...nab,...an,...bn->...n", local, first, second).sum(axis=-1)

    def array(self, name: str) -> np.ndarray:
        """One array of the total score over all k parameters, (batch, k, ..., k)."""
        return self.jacobian.summed(self.local[name])

    @cached_property
    def _A_and_V_at_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self._matrix_at_rows(self.sandwich.A), self._matrix_at_rows(self.sandwich.V)

    def _trace(self, name: str, matrix: np.ndarray) -> np.ndarray:
        """Contract the last two indices of a three-index array, leaving (batch, k)."""
        local = self.local[name]
        local = local.reshape(*local.shape[:3], -1)
        if local.shape[1] == 1:
            return self.jacobian.summed((local[:, 0] @ matrix).mT)
        return self.jacobian.summed(np.einsum("...nab,...bn->...na", local, matrix))

    @cached_property
    def traces(self) -> tuple[np.ndarray, np.ndarray]:
        """E[H z] and E[n3(z, z)], with z = A s: the two sources of bias."""
        A, V = self._A_and_V_at_rows
        return self._trace("k21", A), self._trace("n3", V)

    @cached_property
    def bias(self) -> np.ndarray:
        """The first-order bias of the estimator, equation (19)."""
        return _times(self.sandwich.A, self.traces[0] + self.traces[1] / 2)

    def along(self, name: str, *directions: np.ndarray) -> np.ndarray:
        """Contract a three-index array with three vectors that are already at the rows."""
        return self._contract(self.local[name], directions[0], _outer(*directions[1:]))

    @cached_property
    def _three_index(self) -> list[np.ndarray]:
        if (k := len(self.objective.names)) > MAX_PARAMETERS:
            raise InferenceError(
                f"The variance correction takes at most {MAX_PARAMETERS} parameters, not {k}. Use "
                'method="adjusted" or "bootstrap".'
            )
        return [self.array(name) for name in ("k21", "n3", "k111")]

    def excess(self, A: np.ndarray) -> np.ndarray:
        """R of (24) to (26), for the fit whose inverse sensitivity is ``A``: E W = tr(AJ) + R."""
        V, k = A @ self.sandwich.J @ A, A.shape[-1]
        k21, n3, k111 = self._three_index

        def on_last(array: np.ndarray, matrix: np.ndarray) -> np.ndarray:
            return (array.reshape(len(array), -1, k) @ matrix).reshape(-1, k, k, k)

        def on_first(array: np.ndarray) -> np.ndarray:
            return (A @ array.reshape(len(array), k, -1)).reshape(-1, k, k, k)

        C, N = on_last(k21, A), on_last(n3, V)
        D, raised = C + N / 2, on_first(N)
        g = np.einsum("brss->br", D)
        # These three terms are E[g'Ag] for g = Hz + n3(z, z) / 2, by Isserlis' theorem.
        R = dot(g, _times(A, g)) + dot(on_first(D), D.swapaxes(2, 3))
        R += dot(C + N / 4, raised.swapaxes(2, 3))
        R += dot(on_first(on_last(n3, A)).swapaxes(2, 3), on_last(k111, A)) / 3
        rows_A, rows_V = self._matrix_at_rows(A), self._matrix_at_rows(V)
        R += self._contract(self.local["k211"].swapaxes(3, 4), rows_A, rows_A)
        R += self._contract(self.local["k22"].swapaxes(3, 4), rows_A, rows_V)
        R += self._contract(self.local["k31"], rows_V, rows_A)
        return R + self._contract(self.local["n4"], rows_V, rows_V) / 4

    def directions(self, interest: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the parameter ``interest @ theta``: c, with root c·s to first order; AJc; and mu1."""
        c = _times(self.sandwich.A, interest)
        c = c / np.sqrt(dot(c, interest))[:, None]
        Jc = _times(self.sandwich.J, c)
        return c, _times(self.sandwich.A, Jc), dot(c, Jc)

    def root(self, interest: np.ndarray) -> RootTerms:
        """The cumulants of the signed profile root; with no nuisance parameter, (31) to (45).

        The constrained fit is an ordinary fit with A - cc' in place of A, so every term is a
        difference between two uses of the same formula.
        """
        direction, pulled, mu1 = self.directions(interest)
        c, d = map(self.jacobian.vector_at_rows, (direction, pulled))
        w = d - mu1[:, None, None] * c
        m = dot(direction, self.traces[0] + self.traces[1] / 2) - self.along("k21", c, c, c) / 2
        m -= (3 * self.along("n3", c, c, d) - mu1 * self.along("n3", c, c, c)) / 6
        kappa3 = self.along("k111", c, c, c) + 3 * self.along("k21", c, d + w, c)
        kappa3 += self.along("n3", c, d, d + w) + self.along("n3", c, w, w)
        if "n4" not in self.local:
            return RootTerms(mu1, m, np.full_like(m, np.nan), kappa3)
        R = self.excess(A := self.sandwich.A)
        if A.shape[-1] > 1:
            R = R - self.excess(A - direction[:, :, None] * direction[:, None, :])
        return RootTerms(mu1, m, R - m**2, kappa3)


@np.errstate(all="ignore")
def bias_of(fitted: Estimate) -> np.ndarray:
    """The first-order bias of the user's parameters under the fitted model."""
    fitted.require_interior("bias corrections")
    return fitted.objective.to_named(Cumulants(fitted.objective, fitted.theta, order=3).bias[0])
