"""Priors, as log densities of the unconstrained coordinates in which the sampler works."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from srlib.engine.assembled import Assembled
from srlib.engine.objective import Objective
from srlib.engine.record import Estimate
from srlib.errors import InferenceError, check_choice, check_names, listing
from srlib.models.domains import Domain
from srlib.priors.chi_square import chi_square
from srlib.priors.godambe import Function, Piece, godambe, reference
from srlib.priors.sequential import Sequential

Factor = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes parameters (batch, k) and their unconstrained coordinates; returns a log density."""

NAMED = ("reference", "godambe", "chi2", "flat")
_KNOTS = np.sinh(np.linspace(-3, 3, 97)) / np.sinh(3)


@dataclass(frozen=True)
class Prior:
    """A product of ``factors``, keyed by the parameter or the block that each belongs to.

    ``supports`` holds the ranges outside which it vanishes, and ``given`` the user's own
    distributions. The parameters in ``replaceable`` have the reference prior, and may take a
    proper one in its place; ``repairs`` says how, for each that did.
    """

    name: str
    factors: dict[Any, Factor]
    replaceable: frozenset[str] = frozenset()
    supports: dict[str, tuple[float, float]] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)
    repairs: dict[str, str] = field(default_factory=dict)
    informative: bool = False

    @property
    def notes(self) -> tuple[str, ...]:
        """The repairs, in sentences."""
        return tuple(dict.fromkeys(self.repairs.values()))

    def __call__(self, theta: np.ndarray, point: np.ndarray) -> np.ndarray:
        """The log density, up to a constant."""
        return sum((factor(theta, point) for factor in self.factors.values()), np.zeros(len(theta)))

    @np.errstate(all="ignore")
    def in_parameters(self, objective: Objective, theta: np.ndarray) -> np.ndarray:
        """The log density of the parameters themselves; minus infinity outside its support."""
        point, named = objective.chart.to_line(theta), objective.to_named(theta)
        inside = np.isfinite(point).all(axis=1)
        for name, (low, high) in self.supports.items():
            values = named[:, objective.names.index(name)]
            inside &= (values >= low) & (values <= high)
        result = np.full(len(theta), -np.inf)
        if inside.any():
            log_slope = np.log(objective.chart.slope(point[inside])).sum(axis=1)
            result[inside] = self(theta[inside], point[inside]) - log_slope
        return result


def build_prior(fitted: Estimate, prior: Any) -> Prior:
    """Read a prior, and tabulate its costly factors about the estimate."""
    anchor = fitted.objective.chart.off_edges(fitted.theta)
    return read_prior(fitted.objective, anchor, prior, fitted.errors[0])


def read_prior(
    objective: Objective, anchor: np.ndarray, prior: Any, errors: np.ndarray | None = None
) -> Prior:
    """Read a prior's name, a `Sequential`, a dict of frozen SciPy distributions or a log density.

    Given the standard ``errors``, factors of one parameter become splines.
    """

    def factors(pieces: list[Piece]) -> dict[Any, Factor]:
        return dict(_factor(objective, anchor, piece, errors) for piece in pieces)

    if isinstance(prior, Mapping):
        given = check_names("prior", prior, objective.names)
        rest = [name for name in objective.names if name not in given]
        return _independent(objective, given, factors(reference(objective, anchor, rest)))
    if isinstance(objective, Assembled) and (isinstance(prior, Sequential) or prior in NAMED[1:3]):
        raise InferenceError(
            f"That prior needs the Godambe information at every value, which srlib does not have "
            f"for {objective.family.name}. Use the default prior, or give your own."
        )
    if isinstance(prior, Sequential):
        supports = prior.supports(objective)
        return Prior(str(prior), factors(prior.pieces(objective, anchor)), supports=supports)
    if callable(prior):
        factor = in_named(objective, lambda theta: _call(prior, objective, theta))
        return Prior("given", {None: factor}, informative=True)
    check_choice("prior, unless it is a Sequential, a dict or a function,", prior, NAMED)
    if prior == "reference":
        pieces = reference(objective, anchor, objective.names)
        return Prior(prior, factors(pieces), frozenset(objective.names))
    if prior == "flat":
        return Prior(prior, {None: in_named(objective, lambda theta: np.zeros(len(theta)))})
    return Prior(prior, factors((godambe if prior == "godambe" else chi_square)(objective, anchor)))


def in_named(objective: Objective, log_density: Function, block: Any = slice(None)) -> Factor:
    """Turn a density of the named parameters in ``block`` into one of their coordinates."""
    return lambda theta, point: (
        log_density(theta) + np.log(objective.chart.slope(point)[:, block]).sum(axis=1)
    )


def _factor(
    objective: Objective, anchor: np.ndarray, piece: Piece, errors: np.ndarray | None
) -> tuple[Any, Factor]:
    """A piece as a factor, with its key."""
    j, alone = piece.block[0], len(piece.block) == 1 and piece.block[0] >= objective.q
    if alone and errors is not None:
        return objective.names[j], _tabulated(objective, anchor, piece, errors[j])
    key = objective.names[j] if alone else tuple(piece.block)
    return key, in_named(objective, piece.log_density, piece.block)


@np.errstate(all="ignore")
def _tabulated(objective: Objective, estimate: np.ndarray, piece: Piece, error: float) -> Factor:
    """A piece of one parameter as a spline, straight beyond its knots."""
    (j,) = piece.block
    domain = objective.chart.domains[j]
    centre = domain.to_line(estimate[0, j] + error * (estimate[0, j] - domain.low < error / 100))
    if domain.edges == 2:
        centre = np.nan_to_num(centre) if abs(centre) < 8 else np.sign(centre) * 8.0
    reach = domain.period / 2 if domain.period else 12.0 if domain.edges else 300 * error
    knots = centre + reach * _KNOTS
    theta = np.repeat(estimate, len(knots), axis=0)
    theta[:, j] = domain.from_line(knots)
    heights = piece.log_density(theta) + np.log(domain.slope(knots))
    usable = np.isfinite(heights)
    if usable.sum() < len(knots) / 4:
        raise InferenceError(
            f"The Godambe information of {objective.names[j]!r} is not finite near the estimate, "
            "so it has no objective prior. Give it a prior of your own."
        )
    knots, heights = knots[usable], heights[usable]
    below, above = np.diff(heights)[[0, -1]] / np.diff(knots)[[0, -1]]
    if np.allclose(heights, heights[0] + below * (knots - knots[0]), rtol=0, atol=1e-8):
        return lambda _, point: round(below, 9) * (point[:, j] - centre)
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, heights)

    def factor(_: np.ndarray, point: np.ndarray) -> np.ndarray:
        inside = np.clip(point[:, j], knots[0], knots[-1])
        beyond = point[:, j] - inside
        return spline(inside) + beyond * np.where(beyond < 0, below, above)

    return factor


def marginal(objective: Objective, j: int, logpdf: Callable[[np.ndarray], np.ndarray]) -> Factor:
    """A density of the user's parameter ``j`` as a factor."""
    return in_named(
        objective, lambda theta: logpdf(theta @ objective.named_rows(j)), slice(j, j + 1)
    )


def _independent(objective: Objective, given: dict[str, Any], factors: dict[Any, Factor]) -> Prior:
    rest = tuple(name for name in objective.names if name not in given)
    supports = {}
    for name, distribution in given.items():
        if not (
            _is_continuous(distribution)
            and np.shape(distribution.median()) == ()
            and np.isfinite(distribution.median())
        ):
            raise InferenceError(
                f"The prior of {name!r} must be a continuous SciPy distribution with valid "
                f"parameters, such as scipy.stats.norm(0, 10), not {distribution!r}."
            )
        j = objective.names.index(name)
        if (domain := objective.circles.domains[j]).period:
            factors[name] = marginal(objective, j, _wrapped(distribution, domain))
        else:
            factors[name] = marginal(objective, j, distribution.logpdf)
            supports[name] = distribution.support()
    label = "given" if not rest else f"given for {listing(given)} and otherwise reference"
    return Prior(label, factors, frozenset(rest), supports, given, informative=True)


def _is_continuous(distribution: Any) -> bool:
    """Whether this is a frozen distribution with a density, or one of SciPy's newer kind."""
    if hasattr(distribution, "dist"):
        return hasattr(distribution.dist, "pdf")
    newer = hasattr(distribution, "icdf") and not isinstance(distribution, type)
    return newer and np.isfinite(distribution.logpdf(distribution.median())).all()


def _wrapped(distribution: Any, circle: Domain) -> Callable[[np.ndarray], np.ndarray]:
    """An angle's prior is read within half a turn of its own median."""
    median = distribution.median()
    return lambda angle: distribution.logpdf(circle.wrap(angle, median))


def _call(log_density: Callable[..., Any], objective: Objective, theta: np.ndarray) -> np.ndarray:
    arguments = dict(zip(objective.names, objective.to_named(theta).T, strict=True))
    try:
        return np.broadcast_to(np.asarray(log_density(**arguments), dtype=float), len(theta))
    except (TypeError, ValueError, KeyError) as error:
        raise InferenceError(
            f"A prior function must take {listing(objective.names)} as keyword arrays and return "
            f"an array of log densities. It raised {type(error).__name__}: {error}"
        ) from error
