"""Normal responses that are correlated: in clusters, along a series, or over a field of sites."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from srlib.errors import InferenceError
from srlib.models.catalogue import Normal
from srlib.models.model import Model, built_in


class Dependent(Model):
    """A normal margin, and the ``correlation(distance, **params)`` of two rows.

    The log density is the margin's, which is what residuals and predictions need. The rows'
    ``structure`` is "clusters", "series" or "field"; a field has ``coordinates``.
    """

    def __init__(
        self,
        correlation: Callable[..., sp.Expr],
        params: dict[str, Any],
        structure: str,
        name: str,
        coordinates: dict[str, Any] | None = None,
    ) -> None:
        normal = Normal()

        def marginal(hook: Any) -> Callable[..., Any]:
            return lambda *args, mu, sigma, **_: hook(*args, mu=mu, sigma=sigma)

        shortcuts = ("sample", "power_integral", "peak", "quadrature")
        hooks: dict[str, Any] = {name: marginal(getattr(normal, name)) for name in shortcuts}
        super().__init__(
            lambda x, **_: normal.log_density,
            params=normal.params | params,
            linear=normal.linear,
            name=name,
            **hooks,
        )
        self.correlation, self.structure = correlation, structure
        self.coordinates = coordinates or {}

    def _express(self, log_density: Callable[..., sp.Expr], arguments: dict) -> sp.Expr:
        return log_density(self.x[0], **arguments)


@built_in
@cache
def RandomIntercept() -> Model:
    """Normal rows that share an intercept within each of the ``groups=`` of `fit` or `regress`.

    ``sigma`` is the total standard deviation of a row, and ``rho`` the correlation of two rows of
    one group. So the groups' intercepts have the variance rho sigma², and the rows about them
    (1 - rho) sigma². The default score is pairwise Tsallis, and a pair in a group of m rows has the
    weight 1 / (m - 1). A group of one row enters by its margin. There may be 10,000,000 pairs.

    Examples
    --------
    >>> import srlib as sr
    >>> rails = sr.datasets.rail()
    >>> fit = sr.regress("travel ~ 1", rails, model=sr.RandomIntercept(), groups="Rail")
    >>> fit.params.round(1).index.tolist(), round(float(fit.params["rho"]), 2)
    (['Intercept', 'sigma', 'rho'], 0.97)
    """
    return Dependent(lambda _, rho: rho, {"rho": (-1, 1)}, "clusters", "RandomIntercept")


@built_in
@cache
def AR1() -> Model:
    """One stationary normal series, whose values h steps apart have the correlation rho**h.

    ``sigma`` is the standard deviation of one value, not of an innovation. Rows are in order of
    time, unless `regress` has ``time=``; a missing value leaves a gap. The default score is the
    log score of consecutive pairs, and `Hyvarinen` serves too. J is simulated from the fitted
    model.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.fit(sr.AR1(), sr.datasets.lh()["lh"]).params.round(2).to_dict()
    {'mu': 2.39, 'sigma': 0.55, 'rho': 0.58}
    """
    return Dependent(lambda lag, rho: rho**lag, {"rho": (-1, 1)}, "series", "AR1")


@built_in
def GaussianField(coordinates: Any) -> Model:
    """One normal field, in which sites h apart have the correlation (1 - nugget) exp(-h / range).

    ``coordinates`` has a row for each site or, for `regress`, lists the names of columns. Distance
    is Euclidean. ``sigma`` is the standard deviation at one site, and ``nugget`` the share of its
    square that even the nearest sites do not have in common. The default score is the log score of
    the pairs that are no further apart than a typical site's tenth neighbour; see `Pairwise`. J is
    simulated from the fitted model, which limits a field to 5,000 sites.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> soil = sr.datasets.meuse()
    >>> fit = sr.fit(sr.GaussianField(soil[["x", "y"]]), np.log(soil["zinc"]))
    >>> fit.params.index.tolist()
    ['mu', 'sigma', 'range', 'nugget']
    """
    return Dependent(
        lambda distance, range, nugget: (1 - nugget) * sp.exp(-distance / range),
        {"range": "positive", "nugget": (0, 1)},
        "field",
        "GaussianField",
        {f"coordinates (column {j})": column for j, column in enumerate(_columns(coordinates), 1)},
    )


def _columns(coordinates: Any) -> list[Any]:
    """Names of columns, or their values."""
    names = [coordinates] if isinstance(coordinates, str) else coordinates
    if isinstance(names, list | tuple) and names and all(isinstance(each, str) for each in names):
        return list(names)
    if isinstance(coordinates, pd.DataFrame | pd.Series):
        return [column.copy() for _, column in pd.DataFrame(coordinates).items()]
    array = np.array(coordinates, dtype=object)
    if array.ndim not in (1, 2) or not array.size:
        raise InferenceError(
            "coordinates must be a table with a row for each site, or the names of its columns."
        )
    return list(array.reshape(len(array), -1).T)
