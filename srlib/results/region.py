"""A joint confidence region, as users see it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from srlib.engine.record import Estimate
from srlib.inference.contrasts import in_terms_of
from srlib.inference.regions import boundary
from srlib.results.report import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Region(Table):
    """A DataFrame of points in order round a confidence region, with a column for each parameter.

    Its ``attrs`` hold the ``estimate``, ``alpha`` and ``method``, and ``open``: the rows at which
    the region goes on past 30 standard errors, or half a turn.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.regress("Calls ~ Year", sr.datasets.telef())
    >>> region = fit.conf_region(["Intercept", "Year"])
    >>> region.shape, region.attrs["open"]
    ((96, 2), [])
    """

    def plot(self) -> Figure:  # type: ignore[override]
        """Draw the region and the estimate. Where the region is open, it has no outline.

        Examples
        --------
        >>> import srlib as sr
        >>> fit = sr.fit(sr.Normal(), sr.datasets.newcomb()["time"])
        >>> fit.conf_region(["mu", "sigma"]).plot().axes[0].get_xlabel()
        'mu'
        """
        from srlib.results.fit_plots import plot_region

        return plot_region(self)


def confidence_region(
    fitted: Estimate, params: pd.Series, names: Sequence[str], alpha: float, method: str
) -> Region:
    """The result of `Fit.conf_region`."""
    points, closed, method = boundary(fitted, names, alpha, method)
    restated = in_terms_of(fitted, names)
    named = dict(zip(restated.objective.names, restated.named[0], strict=True)) | dict(params)
    region = Region(points, columns=list(names))
    region.attrs = {"estimate": [float(named[name]) for name in names], "alpha": alpha}
    region.attrs |= {"method": method, "open": region.index[~closed].tolist()}
    return region
