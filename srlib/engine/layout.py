"""Which parameters of a fit are free, in what order, and how they answer to the user's.

The engine's parameters are the coefficients of each predictor in turn, in that predictor's own
basis, and then the model's other free parameters.
"""

from __future__ import annotations

from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from srlib.engine import linalg
from srlib.engine.curve import Curve
from srlib.engine.design import Design
from srlib.models.domains import REAL, Chart, Domain
from srlib.models.model import Model


class Layout:
    """The part of an `Objective` that does not depend on the data."""

    family: Model
    predictors: dict[str, Design | Curve]
    fixed: dict[str, Any]

    @property
    def model(self) -> Model:
        """The family, with each driven parameter on the scale of its predictor."""
        raise NotImplementedError

    @cached_property
    def main(self) -> Design | Curve | None:
        """The first predictor, in a regression."""
        return next(iter(self.predictors.values()), None)

    @property
    def design(self) -> Design | None:
        """The first predictor, if it is linear."""
        return self.main if isinstance(self.main, Design) else None

    @property
    def curve(self) -> Curve | None:
        """The first predictor, if it is not."""
        return self.main if isinstance(self.main, Curve) else None

    @property
    def p(self) -> int:
        """The number of the first predictor's coefficients."""
        return len(self.main.names) if self.main else 0

    @property
    def q(self) -> int:
        """The number of all the predictors' coefficients."""
        return len(self.names) - len(self.others)

    @property
    def driven(self) -> tuple[str, ...]:
        """The parameters that have predictors."""
        return tuple(self.predictors)

    @cached_property
    def others(self) -> tuple[str, ...]:
        """The free parameters that all rows share."""
        taken = self.fixed.keys() | self.predictors.keys()
        return tuple(name for name in self.family.params if name not in taken)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The model's own parameters in which one row's loss is differentiated."""
        return self.driven + self.others

    @property
    def nuisance(self) -> tuple[str, ...]:
        """The `variables` but for the one that the first predictor drives."""
        return self.variables[bool(self.predictors) :]

    @property
    def shapes(self) -> int:
        """How many `variables` a continuous scalar model has beyond a location and a scale."""
        scalar = not (self.model.dim or self.model.support.discrete)
        return max(len(self.variables) - 2, 0) * scalar

    @property
    def located(self) -> bool:
        """Whether this is a regression whose first predictor only shifts each row."""
        return self.driven[:1] == (self.model.location,)

    @property
    def alike(self) -> bool:
        """Whether the predictors leave the rows with one distribution, but for a shift."""
        return self.driven in ((), (self.model.location,))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the free parameters."""
        return (*(name for each in self.predictors.values() for name in each.names), *self.others)

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each of `variables` stands among the free parameters."""
        sizes = [len(each.names) for each in self.predictors.values()] + [1] * len(self.others)
        return tuple(slice(*ends) for ends in pairwise(accumulate(sizes, initial=0)))

    @cached_property
    def linear_slices(self) -> list[slice]:
        """The `slices` of the designs, within each of which the coefficients share their units."""
        pairs = zip(self.predictors.values(), self.slices, strict=False)
        return [place for each, place in pairs if isinstance(each, Design) and each.names]

    @cached_property
    def owners(self) -> np.ndarray:
        """For each free parameter (k,), the position in `variables` of the one that it drives."""
        return np.repeat(range(len(self.slices)), [s.stop - s.start for s in self.slices])

    @cached_property
    def shifts(self) -> np.ndarray:
        """Which free parameters (k,) shift the rows in proportion, and do nothing else."""
        located = np.array(self.variables)[self.owners] == self.model.location
        return located & ~((self.owners == 0) & bool(self.curve))

    @cached_property
    def chart(self) -> Chart:
        """The domains of the free parameters."""
        coefficients = (domain for each in self.predictors.values() for domain in each.domains)
        return Chart((*coefficients, *(self.family.params[name] for name in self.others)))

    @cached_property
    def positive(self) -> np.ndarray:
        """Which free parameters (k,) cannot be negative."""
        return self.chart.low >= 0

    def admits(self, theta: np.ndarray) -> np.ndarray:
        """Which of ``theta`` (batch, k) meet the constraints that join several parameters."""
        return np.full(len(theta), True)

    @cached_property
    def circles(self) -> Chart:
        """The same, but that a coefficient is an angle if a whole turn of it moves no row."""
        if not (self.design and self.located and self.model.support.period):
            return self.chart
        turning = [self.model.support if whole else REAL for whole in self.design.whole]
        return Chart((*turning, *self.chart.domains[self.p :]))

    @property
    def domains(self) -> dict[str, Domain]:
        """The domain of each free parameter, by name."""
        return dict(zip(self.names, self.chart.domains, strict=True))

    @cached_property
    def basis(self) -> np.ndarray:
        """The matrix that takes the engine's parameters to the user's."""
        basis = np.eye(len(self.names))
        for predictor, place in zip(self.predictors.values(), self.slices, strict=False):
            basis[place, place] = predictor.basis
        return basis

    def to_named(self, theta: np.ndarray) -> np.ndarray:
        """Take the engine's parameters, (k,) or (batch, k), to the user's."""
        return (self.basis @ theta.T).T  # keeps each parameter's values contiguous

    def from_named(self, theta: np.ndarray) -> np.ndarray:
        """Take the user's parameters (..., k) to the engine's."""
        return theta @ np.linalg.inv(self.basis).T

    def named_rows(self, which: Any = slice(None)) -> np.ndarray:
        """Some of the user's parameters as linear functions (..., k) of the engine's."""
        return self.basis[which]

    def named_variance(self, V: np.ndarray) -> np.ndarray:
        """A variance (..., k, k) of the engine's parameters, as one of the user's."""
        return self.basis @ V @ self.basis.T

    def named_derivative(self, array: np.ndarray) -> np.ndarray:
        """A gradient, a curvature or a higher derivative, as one in the user's parameters."""
        return linalg.transformed(array, np.linalg.inv(self.basis))

    def named_map(self, matrix: np.ndarray) -> np.ndarray:
        """A linear map of the engine's parameters, as one of the user's."""
        return self.basis @ matrix @ np.linalg.inv(self.basis)

    def scaling(self, factors: np.ndarray) -> np.ndarray:
        """The engine's matrix that multiplies each of the user's parameters by its factor."""
        return np.linalg.solve(self.basis, factors[:, None] * self.basis)
