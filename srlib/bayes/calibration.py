"""Give a total score the curvature of the Godambe information, for use in Bayes' rule."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from srlib.bayes.polynomial import Polynomial
from srlib.engine.linalg import inverse, matrix_root
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate, near_edge
from srlib.errors import InferenceError, check_choice, check_names
from srlib.models.domains import POSITIVE, REAL, Chart, Domain

CALIBRATIONS = ("normalised", "curvature", "magnitude", "none", "bootstrap")
ROOTS = ("principal", "cholesky", "symmetric")


@dataclass(frozen=True)
class Calibration:
    """The log kernel -weight (S(θ*) - S(θ̃)), where θ* = θ̃ + C (θ - θ̃) in ``coordinates``.

    A tuned one has θ - ``shift`` in place of θ, and a C that is divided by ``spread``. A
    ``polynomial`` may stand in for S.
    """

    name: str
    objective: Objective
    estimate: np.ndarray
    least: float
    coordinates: Chart
    C: np.ndarray
    weight: float
    spread: np.ndarray
    shift: np.ndarray
    polynomial: Polynomial | None = None

    @cached_property
    def mode(self) -> np.ndarray:
        """The coordinates at which θ* is the estimate."""
        return self.coordinates.to_line(self.estimate) + self.objective.from_named(self.shift)

    @property
    def named_C(self) -> np.ndarray:
        """C for the user's parameters."""
        return self.objective.named_map(self.C)

    def retuned(self, spread: np.ndarray, shift: np.ndarray) -> Calibration:
        """Widen the kernel of each of the user's parameters by ``spread``; move it by ``shift``."""
        C = self.C @ self.objective.scaling(self.spread / spread)
        return replace(self, C=C, spread=spread, shift=shift)

    def tempered(self, factor: float) -> Calibration:
        """Multiply the weight by ``factor``, and keep the width of all but the first predictor."""
        undone = np.where(self.objective.owners == 0, 1.0, factor**-0.5)
        return replace(self, weight=self.weight * factor, C=self.C * undone)

    def moved(self, theta: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Apply ``matrix`` to each row's distance from the kernel's mode, in its coordinates."""
        centre = self.coordinates.to_line(self.estimate)
        gap = self.coordinates.to_line(theta) - self.mode
        return centre + (matrix @ gap.T).T  # keeps columns contiguous

    def stretch(self, theta: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The same, as parameters."""
        return self.coordinates.from_line(self.moved(theta, matrix))

    @np.errstate(all="ignore")
    def log_kernel(self, theta: np.ndarray) -> np.ndarray:
        """Evaluate at (batch, k); minus infinity where θ* leaves the parameter space."""
        star = self.stretch(theta, self.C)
        rise = (
            self.polynomial.rise(star)
            if self.polynomial
            else self.objective.total(star) - self.least
        )
        result = -self.weight * rise
        for j, domain in enumerate(self.objective.chart.domains):
            if domain.period:  # a stretched angle must not come round to the mode again
                result[np.abs(star[:, j] - self.estimate[j]) > domain.period / 2] = -np.inf
            elif domain.edges:
                result[~domain.contains(star[:, j])] = -np.inf
        return result


def calibrate(fitted: Estimate, name: str, root: str, coordinates: Any) -> Calibration:
    """Set the weight, the coordinates and the matrix C at the estimate."""
    check_choice("calibration", name, CALIBRATIONS)
    check_choice("root", root, ROOTS)
    objective, sandwich, estimate = fitted.objective, fitted.joint, fitted.theta[0]
    chart = _coordinates(fitted, name, check_names("coordinates", coordinates, objective.names))
    # The weight sets the kernel's shape and C its width, so the model can keep deciding the first.
    shaping = fitted.moderation.expected if fitted.moderation and name != "magnitude" else sandwich
    weight = float(shaping.weight[0]) if name not in ("curvature", "none") else 1.0
    C = np.eye(len(estimate))
    if name not in ("magnitude", "none"):
        # The other roots depend on the basis, so they are taken in the user's.
        basis = C.copy() if root == "principal" else objective.named_rows()
        inverse_basis = np.linalg.inv(basis)
        change = chart.slope(chart.to_line(estimate))[:, None] * inverse_basis
        K, G = (change.T @ matrix[0] @ change for matrix in (weight * sandwich.K, sandwich.G))
        if not np.isfinite(inverse(np.stack([K, G]))).all():
            raise InferenceError(
                "The information is too near singular to calibrate a posterior, as when a row of "
                "little weight has a covariate a million times the others'. If such values are "
                "codes for missing ones, replace them with NaN."
            )
        if objective.curve and name != "curvature":
            # A linear map would carry the draws off a curved ridge, so the weight does its work.
            p, (A, V) = objective.p, inverse(np.stack([K, G]))
            factor = 1 / np.mean(np.diag(V)[:p] / np.diag(A)[:p])
            weight, rest = weight * factor, np.linalg.inv([A[p:, p:] / factor, V[p:, p:]])
            C[p:, p:] = matrix_root(rest[0], rest[1], root)
        else:
            C = matrix_root(K, G, root)
        C = inverse_basis @ C @ basis
    least = float(fitted.solution.total[0])
    spread, shift = np.ones(len(C)), np.zeros(len(C))
    return Calibration(name, objective, estimate, least, chart, C, weight, spread, shift)


def _coordinates(fitted: Estimate, name: str, chosen: dict[str, str]) -> Chart:
    objective, domains = fitted.objective, []
    for j, (parameter, domain) in enumerate(objective.domains.items()):
        if parameter in chosen:
            room = min(fitted.named[0, j] - domain.low, domain.high - fitted.named[0, j])
            domains.append(_chosen(parameter, chosen[parameter], domain, room))
        else:
            free = name in ("normalised", "bootstrap") and not near_edge(fitted, j)
            domains.append(domain if free else REAL)
    return Chart(tuple(domains))


def _chosen(parameter: str, scale: str, domain: Domain, room: float) -> Domain:
    check_choice(f"The coordinate of {parameter!r}", scale, ("identity", "log", "logit"))
    if scale == "identity":
        return REAL
    if room > 0 and (domain.low >= 0 if scale == "log" else domain.edges == 2):
        return POSITIVE if scale == "log" else domain
    needs = "is positive" if scale == "log" else "has two finite ends"
    raise InferenceError(
        f"The {scale} coordinate needs a parameter that {needs}, with its estimate off the edge. "
        f'Use "identity" for {parameter!r}.'
    )
