"""The von Mises-Fisher distribution, and the coordinates in which its direction is estimated.

A unit vector is not a list of free parameters. The engine therefore sees a longitude and some
heights, in a frame turned so that the direction of interest is the first axis, where these
coordinates are regular. `srlib.results.direction_fit` turns the answers back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp
from scipy.special import gammaincinv, roots_legendre

from srlib.errors import check_count
from srlib.models import quadrature
from srlib.models.model import Model, Values, built_in
from srlib.models.special import LogBessel

MAX_SPHERE = 16
UNIT_SLACK = 0.02  # allows for unit vectors whose components were rounded to two decimals
Direction = Callable[..., Sequence[Any]]
"""``direction(library, **params)`` gives the unit vector's components, in SymPy or NumPy."""


class Directional(Model):
    """A model whose parameters are ``kappa`` and the components of a unit vector."""

    @cached_property
    def charted(self) -> Model:
        """The same family in free parameters: ``kappa``, a ``longitude`` and some heights."""
        dim = len(self.x)
        domains = {"longitude": "angle"} | dict.fromkeys(heights(dim), (-1, 1))
        return _declare(Model, dim, domains, from_chart)

    @property
    def components(self) -> list[str]:
        """The names of the unit vector's components."""
        return list(self.params)[1:]

    @property
    def centre(self) -> dict[str, float]:
        """The coordinates of a frame's first axis."""
        return dict.fromkeys(["longitude", *heights(len(self.x))], 0.0)

    def named(self, frame: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
        """Replace a table's columns of coordinates in ``frame`` by the vector's components."""
        if "longitude" not in table:
            return table
        chart = {name: table[name].to_numpy(float) for name in self.centre}
        mu = pd.DataFrame((frame @ from_chart(np, **chart)).T, table.index, self.components)
        place = list(table).index("longitude")
        return pd.concat([table.iloc[:, :place], mu, table.iloc[:, place + len(chart) :]], axis=1)

    def tangent(self, frame: np.ndarray, free: Sequence[str]) -> pd.DataFrame:
        """The named parameters' derivatives in the ``free`` coordinates, at the first axis."""
        matrix = pd.DataFrame(0.0, list(self.params), list(self.charted.params))
        matrix.iloc[0, 0], matrix.iloc[1:, 1:] = 1.0, frame[:, 1:]
        moving = ["kappa"] * ("kappa" in free) + self.components * ("longitude" in free)
        return matrix.loc[moving, list(free)]


@built_in
@cache
def VonMisesFisher(dim: int) -> Model:
    """Unit vectors of length ``dim``, with mean direction ``mu_1`` … and concentration ``kappa``.

    ``dim`` runs from 2 to 16; compiling the first fit takes a second or two at 9 and about ten
    at 16. To hold the direction, give all its components in ``fixed``.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> lat, long = np.radians(sr.datasets.polar().to_numpy().T)
    >>> x, y = np.cos(lat) * [np.cos(long), np.sin(long)]
    >>> poles = np.c_[x, y, np.sin(lat)]
    >>> fit = sr.fit(sr.VonMisesFisher(3), poles, score=sr.Hyvarinen())
    >>> fit.params.round(3).to_dict()
    {'kappa': 4.731, 'mu_1': 0.019, 'mu_2': 0.221, 'mu_3': -0.975}
    """
    dim = check_count("dim", dim, 2, MAX_SPHERE)
    domains = {f"mu_{j + 1}": (-1, 1) for j in range(dim)}
    return _declare(Directional, dim, domains, lambda _, **mu: [mu[m] for m in domains])


def heights(dim: int) -> list[str]:
    """The names of the coordinates that follow the longitude."""
    return [f"height_{j}" for j in range(3, dim + 1)]


def from_chart(library: Any, longitude: Any, **height: Any) -> list[Any]:
    """The unit vector: each height adds an axis, and shrinks the sphere of the earlier ones."""
    mu = [library.cos(longitude), library.sin(longitude)]
    for name in heights(len(height) + 2):
        mu = [part * library.sqrt(1 - height[name] ** 2) for part in mu] + [height[name]]
    return mu


def to_chart(mu: np.ndarray) -> Values:
    """Invert `from_chart` for vectors on the last axis."""
    length = np.sqrt(np.cumsum(mu**2, axis=-1))
    rise = np.divide(mu, length, out=np.zeros_like(length), where=length > 0)
    chart = {name: rise[..., j] for j, name in enumerate(heights(mu.shape[-1]), 2)}
    return {"longitude": np.arctan2(mu[..., 1], mu[..., 0]), **chart}


def log_area(chart: Values) -> Any:
    """The log of the sphere's area for each unit volume of the coordinates."""
    names = heights(len(chart) + 1)[1:]
    return sum(j / 2 * np.log1p(-(chart[name] ** 2)) for j, name in enumerate(names, 1))


def frame_at(mu: np.ndarray, x: np.ndarray | None = None, *, towards: Any = None) -> np.ndarray:
    """Axes that start with ``mu``. The second leans ``towards`` a vector, or the rest follow the
    principal axes of the rows ``x``, so that turning the data only turns the answers."""
    columns = np.c_[mu, np.eye(len(mu)) if towards is None else towards]
    frame, triangle = np.linalg.qr(columns, mode="complete")
    frame[:, :2] *= np.copysign(1.0, np.diag(triangle)[:2])
    if x is not None:
        across = x @ frame[:, 1:]
        axes = np.linalg.eigh(across.T @ across)[1][:, ::-1]
        frame[:, 1:] = frame[:, 1:] @ (axes * np.copysign(1.0, ((across @ axes) ** 3).sum(axis=0)))
    return frame


def median_direction(x: np.ndarray) -> np.ndarray:
    """The direction (batch, dim) with the least total chord to the rows (batch, n, dim)."""
    weights = np.ones((*x.shape[:2], 1))
    for _ in range(12):
        pull = (weights * x).sum(axis=1, keepdims=True)
        pull = np.where(np.abs(pull).max(axis=2, keepdims=True) > 0, pull, x[:, :1])
        mu = pull / np.linalg.norm(pull, axis=2, keepdims=True)
        chord = np.linalg.norm(x - mu, axis=2, keepdims=True)
        weights = 1 / np.maximum(chord, 0.1 * np.median(chord, axis=1, keepdims=True) + 1e-100)
    return mu[:, 0]


@np.errstate(divide="ignore")
def _start(x: np.ndarray) -> Values:
    mu = median_direction(x)
    square = np.median(((x - mu[:, None]) ** 2).sum(axis=2), axis=1)
    return {"kappa": 2 * gammaincinv((x.shape[2] - 1) / 2, 0.5) / square, **to_chart(mu)}


def _declare(kind: type[Model], dim: int, domains: dict[str, Any], direction: Direction) -> Model:
    def log_peak(kappa: sp.Expr) -> sp.Expr:
        return -LogBessel(sp.Rational(dim - 2, 2), 0, kappa) - dim * sp.log(2 * sp.pi) / 2

    def log_density(x: tuple[sp.Symbol, ...], kappa: sp.Expr, **at: sp.Expr) -> sp.Expr:
        # Half the squared chord is 1 - mu'x, in a form that keeps its digits when kappa is large.
        square = sp.Add(*((a - b) ** 2 for a, b in zip(x, direction(sp, **at), strict=True)))
        return log_peak(kappa) - kappa * (square / 2)

    def place(angle: np.ndarray, tangent: np.ndarray, at: Values) -> np.ndarray:
        return _away_from(np.stack(np.broadcast_arrays(*direction(np, **at)), -1), angle, tangent)

    def rule(loss: quadrature.Shape, kappa: np.ndarray, **at: np.ndarray) -> tuple[Any, Any]:
        (angle, radial), (tangents, around) = _angle_rule(dim, kappa), _tangent_rule(dim - 1)
        angles, count = np.repeat(angle, len(around), axis=1), angle.shape[1]
        weights = (radial[..., None] * around).reshape(len(radial), -1)
        return place(angles, np.tile(tangents, (count, 1)), at), weights

    def sample(rng: np.random.Generator, size: tuple, kappa: np.ndarray, **at: np.ndarray) -> Any:
        angle = quadrature.draw(_angle_model(dim), {"kappa": kappa}, size, rng)
        tangent = rng.standard_normal((*size, dim - 1))
        return place(angle, tangent / np.linalg.norm(tangent, axis=-1, keepdims=True), at)

    return kind(
        log_density,
        params={"kappa": "positive", **domains},
        support="sphere",
        dim=dim,
        sample=sample,
        start=_start,
        power_integral=lambda gamma, kappa, **_: sp.exp(
            gamma * log_peak(kappa) - log_peak(gamma * kappa)
        ),
        peak=lambda kappa, **_: log_peak(kappa),
        quadrature=rule,
        name="VonMisesFisher",
    )


def _away_from(mu: np.ndarray, angle: np.ndarray, tangent: np.ndarray) -> np.ndarray:
    """Go ``angle`` from ``mu``, along a unit ``tangent`` that has one component fewer."""
    # A reflection swaps the first axis with ±mu, and so carries the other axes to its tangents.
    mirror = mu + np.copysign(np.eye(mu.shape[-1])[0], mu[..., :1])
    along = (tangent * mirror[..., 1:]).sum(axis=-1, keepdims=True) / np.abs(mirror[..., :1])
    sideways = np.insert(tangent, 0, 0.0, axis=-1) - along * mirror
    return np.cos(angle)[..., None] * mu + np.sin(angle)[..., None] * sideways


@cache
def _angle_model(dim: int) -> Model:
    """The distribution of the angle between a draw and the mean direction."""
    return Model(
        lambda x, kappa: (dim - 2) * sp.log(sp.sin(x)) - 2 * kappa * sp.sin(x / 2) ** 2,
        params={"kappa": "positive"},
        support=(0, np.pi),
        normalised=False,
    )


@np.errstate(all="ignore")
def _angle_rule(dim: int, kappa: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = _legendre()
    reach = 2 * np.arcsin(np.sqrt(np.minimum((45 + 1.5 * dim) / (2 * kappa), 1)))
    angle = reach * (nodes + 1) / 2
    height = _angle_model(dim).logpdf(angle, {"kappa": kappa})
    weights = weights * np.exp(height - height.max(axis=1, keepdims=True))
    return angle, weights / weights.sum(axis=1, keepdims=True)


@cache
def _legendre() -> tuple[np.ndarray, np.ndarray]:
    return roots_legendre(64)


@cache
def _tangent_rule(m: int) -> tuple[np.ndarray, np.ndarray]:
    """A rule on the unit sphere in m dimensions, exact to degree 5 if m <= 4 and otherwise to 3.

    A derivative of order j of any score is a polynomial of degree j in the tangent, so degree 3
    serves K, J and the third-order cumulants.
    """
    axes = np.r_[np.eye(m), -np.eye(m)]
    if not 1 < m <= 4:
        return axes, np.full(2 * m, 1 / (2 * m))
    pairs = [
        (a * axes[i] + b * axes[j]) / np.sqrt(2)
        for (i, j), a, b in product(combinations(range(m), 2), (1, -1), (1, -1))
    ]
    weights = np.r_[np.full(2 * m, (4 - m) / 2), np.ones(len(pairs))] / (m * (m + 2))
    return np.r_[axes, pairs], weights
