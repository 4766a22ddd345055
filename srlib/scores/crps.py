"""The continuous ranked probability score, which measures errors in the units of the data."""

from __future__ import annotations

from dataclasses import dataclass
from operator import mul

import numpy as np
import sympy as sp

from srlib.derivatives import Derivatives, Supplied
from srlib.errors import InferenceError
from srlib.models import quadrature
from srlib.models.integrals import Evaluator, Names, chain_rule, normalised
from srlib.models.interpolation import bracket, flatten
from srlib.models.model import Model, Values
from srlib.scores.base import Score
from srlib.scores.terms import Term

_SETTINGS = 256  # distributions tabulated at once


@dataclass(frozen=True)
class CRPS(Score):
    """The score ∫ {F(y) - 1(y ≥ x)}² dy, where F is the distribution function.

    It equals E|X - x| - E|X - X'| / 2 for independent draws X and X' (Gneiting and Raftery 2007).
    A wild row has a bounded pull, as it has on a median, but is never ignored: many on one side
    still bias the estimate. A row's weight is its pull over what it would be in the likelihood.
    The score has a closed form for normal models, and needs quadrature for any other.

    Examples
    --------
    >>> import srlib as sr
    >>> times = sr.datasets.newcomb()["time"]
    >>> sr.fit(sr.Normal(), times, score=sr.CRPS()).params.round(2).to_dict()
    {'mu': 27.37, 'sigma': 5.22}
    """

    def term(self, model: Model, given: int = 0) -> Term:
        """See `Score.term`."""
        if model.dim or model.support.period:
            raise InferenceError(
                f"The CRPS needs one value on a line, and {model.name} describes "
                f"{'a vector' if model.dim else 'an angle'}. Use another score, such as Tsallis()."
            )
        (x,), model = model.x, normalised(model)
        log_density = model.log_density
        if model.support.edges or not model.smooth or log_density.diff(x, 2).has(x):
            return Term(model, log_density, RankedProbability(log_density), log_weight=None)
        sigma = 1 / sp.sqrt(-log_density.diff(x, 2))  # the model is normal
        z = -sigma * log_density.diff(x)
        distance = z * sp.erf(z / sp.sqrt(2)) + sp.sqrt(2 / sp.pi) * sp.exp(-(z**2) / 2)
        return Term(model, log_density, sigma * (distance - 1 / sp.sqrt(sp.pi)), log_weight=None)


class RankedProbability(Supplied):
    """The CRPS of the distribution whose log density is the argument."""

    @np.errstate(all="ignore")
    def supply(
        self, evaluate: Evaluator, columns: list, values: Values, names: Names, order: int
    ) -> Derivatives:
        """The value at each observation, and its derivatives."""
        model = evaluate.model
        x = columns[0] - values[model.location] if model.location else columns[0]
        flat, shape = flatten(quadrature.centred(model, {n: values[n] for n in model.symbols}))
        x, setting = np.broadcast_arrays(x, np.arange(np.prod(shape)).reshape(shape))
        ranked = np.argsort(setting, axis=None, kind="stable")
        each = x.size // int(np.prod(shape))
        result: Derivatives = {}
        for first in range(0, int(np.prod(shape)), _SETTINGS):
            at = {name: value[first : first + _SETTINGS] for name, value in flat.items()}
            entries = ranked[first * each : (first + _SETTINGS) * each]
            parts = _on_a_grid(evaluate, at, x.flat[entries].reshape(-1, each), names, order)
            for index, part in parts.items():
                result.setdefault(index, np.empty(x.shape)).flat[entries] = part
        return result

    def written_out(self, model: Model) -> sp.Expr:
        """The same, as a named function of the log density."""
        return sp.Function("CRPS")(*self.args)


def _on_a_grid(
    evaluate: Evaluator, at: Values, x: np.ndarray, names: Names, order: int
) -> Derivatives:
    """The score of each row of ``x`` (settings, m) under its row of ``at``.

    E|X - x| is a sum over the grid, plus the Euler-Maclaurin term for the corner at x.
    """
    model, rows = evaluate.model, np.arange(len(x))[:, None]
    points, weights, _ = quadrature.grid(model, at, 257)
    nodes = quadrature.from_line(model.support, points)
    low, share = bracket(x, nodes, rows)
    step, beyond = np.gradient(nodes, axis=1), np.abs(x - np.clip(x, nodes[:, :1], nodes[:, -1:]))
    # A sum over every count is exact, so only a longer stride needs the correction.
    corner = (step - model.support.discrete / np.maximum(step, 1)) / 6 * (step > 0)

    def between(table: np.ndarray) -> np.ndarray:
        return (1 - share) * table[rows, low] + share * table[rows, low + 1]

    masses, distances, result = {}, {}, {}
    for index, ratio in evaluate.density_ratios(nodes, at, names, order).items():
        masses[index] = mass = weights * ratio
        below = np.cumsum(mass, axis=1)
        rise = np.cumsum((2 * below - below[:, -1:])[:, :-1] * np.diff(nodes), axis=1)
        start = (mass * (nodes - nodes[:, :1])).sum(axis=1, keepdims=True)
        distances[index] = start + np.pad(rise, ((0, 0), (1, 0))) + corner * mass
        result[index] = between(distances[index]) - share * (1 - share) * between(step * mass)
    result[()] += beyond
    pairs = chain_rule(mul, [masses, distances], len(names), order)
    return {index: result[index] - pairs[index].sum(axis=1, keepdims=True) / 2 for index in result}
