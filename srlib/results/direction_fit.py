"""Results for a direction: from the engine's longitude and heights to a unit vector's components.

A frame is an orthogonal matrix whose columns are the axes in which the engine sees the data. The
estimate lies on the first, and each question about it is asked in a frame that makes it regular.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chndtr, chndtrinc, ndtr, ndtri

from srlib.errors import InferenceError, Seed, check_choice, check_names, check_number, listing
from srlib.inference.hypotheses import Test
from srlib.models.model import Model
from srlib.models.sphere import Directional, frame_at, from_chart, median_direction, to_chart
from srlib.reading.expressions import read_functions
from srlib.reading.parameters import read_direction, read_names, read_values
from srlib.results.fit import Fit
from srlib.results.posterior import Posterior
from srlib.results.region import Region
from srlib.results.report import Table

Refit = Callable[..., Fit]
"""``refit(rows, fixed, start, stored)`` fits the charted model to rows given in some frame."""

_FAR = 1e3  # standard errors from an axis, beyond which its correction is nil


def fit_direction(
    model: Directional,
    x: np.ndarray,
    fixed: Any,
    start: Any,
    refit: Refit,
    stored: dict[str, Any] | None = None,
) -> Fit:
    """Fit in a frame about the median direction, and again in one about the estimate.

    A ``stored`` estimate takes the place of both.
    """
    held, known = read_direction("fixed", fixed, model)
    first, guess = (
        read_direction("start", start, model) if hasattr(start, "items") else (start, None)
    )
    if known is not None:
        held |= model.centre

    def in_frame(frame: np.ndarray, stored: dict[str, Any] | None = None) -> Fit:
        begin = first
        if guess is not None and known is None:
            begin = first | {name: float(v) for name, v in to_chart(guess @ frame).items()}
        return refit(x @ frame, held, begin, stored)

    if stored:
        frame = stored["frame"]
    else:
        if known is None:
            frame = frame_at(median_direction(x[None])[0] if guess is None else guess, x)
            known = frame @ from_chart(np, **in_frame(frame).params.drop("kappa", errors="ignore"))
        frame = frame_at(known, x)
    inner = in_frame(frame, stored)
    parts = {part.name: getattr(inner, part.name) for part in fields(inner)}
    return DirectionFit(**parts, _model=model, _inner=inner, _frame=frame, _in_frame=in_frame)


@dataclass(frozen=True, eq=False, repr=False)
class DirectionFit(Fit):
    """A `Fit` whose parameters include a unit vector, so that their covariance is singular."""

    _model: Directional = field(kw_only=True)
    _inner: Fit = field(kw_only=True)
    _frame: np.ndarray = field(kw_only=True)
    _in_frame: Callable[[np.ndarray], Fit] = field(kw_only=True)

    @property
    def model(self) -> Model:
        """The model that was fitted."""
        return self._model

    @property
    def _tangent(self) -> pd.DataFrame:
        return self._model.tangent(self._frame, self._inner._names)

    @property
    def _names(self) -> list[str]:
        return list(self._tangent.index)

    @property
    def params(self) -> pd.Series:
        """The concentration and the components of the mean direction."""
        return self._model.named(self._frame, self._inner.params.to_frame().T).iloc[0].rename(None)

    def cov_params(self) -> pd.DataFrame:
        """The sandwich variance, which has no part along the direction itself."""
        return self._tangent @ self._inner.cov_params() @ self._tangent.T

    @property
    def bias(self) -> pd.Series:
        """See `Fit.bias`. Errors on every side shorten the mean of a unit vector."""
        bias, components = self._tangent @ self._inner.bias, self._model.components
        if components[0] in bias:
            bias[components] -= self.params[components] * (self.bse[components] ** 2).sum() / 2
        return bias

    @property
    def influence(self) -> pd.DataFrame:
        """See `Fit.influence`."""
        return self._inner.influence @ self._tangent.T

    @property
    def rivals(self) -> pd.DataFrame:
        """See `Fit.rivals`."""
        return self._model.named(self._frame, self._inner.rivals)

    def conf_int(
        self,
        alpha: float = 0.05,
        *,
        method: str = "auto",
        names: Sequence[str] | str | None = None,
        rng: Seed = 0,
    ) -> pd.DataFrame:
        """See `Fit.conf_int`. A component's interval is the cosine of one for an angle."""
        z, rows = -ndtri(check_number("alpha", alpha, 0, 1) / 2), {}
        for name in read_names(names, self._names):
            if name == "kappa":
                rows[name] = self._inner.conf_int(alpha, method=method, names=name, rng=rng).iloc[0]
                continue
            fit, pole, gap, distance = self._towards_axis(name)
            row = fit.conf_int(alpha, method=method, names="longitude", rng=rng).iloc[0].copy()
            df = len(self._frame) - 1
            if chndtr(distance**2, df, 0) <= ndtr(z):
                nearest = 0.0
            else:
                widening = (distance - np.sqrt(chndtrinc(distance**2, df, ndtr(z)))) / z
                nearest = gap - row["upper"] * widening
            ends = pole * np.cos(np.clip([nearest, gap - row["lower"]], 0, np.pi))
            row["lower"], row["upper"] = sorted(ends)
            rows[name] = row
        return pd.DataFrame.from_dict(rows, orient="index").infer_objects()

    def confidence_curve(
        self, name: str, values: Any = None, *, method: str = "auto", rng: Seed = 0
    ) -> pd.DataFrame:
        """See `Fit.confidence_curve`. Only ``kappa`` has one."""
        if check_choice("name", name, self._names) != "kappa":
            raise InferenceError("A component has no confidence curve. Use test() at each value.")
        return self._inner.confidence_curve(name, values, method=method, rng=rng)

    def _towards_axis(self, name: str) -> tuple[Fit, float, float, float]:
        """The fit whose longitude runs to the nearer end of a component's axis; that end's sign,
        its angle from the estimate, and how many standard errors away it is.

        An error in any tangent direction carries the estimate away from a nearby axis, so the
        squared distance is a non-central chi-square. The limit on that side allows for this.
        """
        j, mu = self._model.components.index(name), self._frame[:, 0]
        pole = np.copysign(1.0, mu[j])
        frame = frame_at(mu, towards=pole * np.eye(len(mu))[j])
        fit, gap = self._in_frame(frame), np.arctan2(np.linalg.norm(np.delete(mu, j)), abs(mu[j]))
        return fit, pole, gap, min(np.tan(gap) / fit.bse["longitude"], _FAR)

    def test(self, null: Mapping[str, float], *, method: str = "auto", rng: Seed = 0) -> Test:
        """See `Fit.test`. ``null`` gives ``kappa``, the whole direction, both, or one component."""
        given = check_names("null", null, self._names)
        if len(given) == 1 and "kappa" not in given:
            ((name, value),) = read_values("null", given, self._model.params, closed=True).items()
            return self._test_component(name, value, method, rng)
        values, direction = read_direction("null", given, self._model, closed=True)
        if direction is None:
            return self._inner.test(values, method=method, rng=rng)
        frame = frame_at(self._frame[:, 0], towards=direction)
        ahead, aside = direction @ frame[:, :2]
        values |= self._model.centre | {"longitude": np.arctan2(aside, ahead)}
        return self._in_frame(frame).test(values, method=method, rng=rng)

    def _test_component(self, name: str, value: float, method: str, rng: Seed) -> Test:
        fit, pole, gap, distance = self._towards_axis(name)
        longitude = gap - np.arccos(pole * value)
        result = fit.test({"longitude": longitude}, method=method, rng=rng)
        size = abs(result.statistic)
        if longitude > 0 and size < 6:
            centre = max(distance - size, 0.0) if abs(value) < 1 else 0.0
            size = max(ndtri(chndtr(distance**2, len(self._frame) - 1, centre**2)), 0.0)
        statistic = float(-pole * np.sign(longitude) * size)
        return replace(result, statistic=statistic, pvalue=float(2 * ndtr(-size)))

    def derive(self, expressions: Any, *, alpha: float = 0.05) -> Table:
        """See `Fit.derive`. Only functions of ``kappa`` have limits."""
        functions = read_functions(expressions, self._names).values()
        if any(symbol.name != "kappa" for each in functions for symbol in each.free_symbols):
            raise InferenceError("For a function of a direction, use posterior().derive().")
        return self._inner.derive(expressions, alpha=alpha)

    def conf_region(
        self, names: Sequence[str], alpha: float = 0.05, *, method: str = "auto"
    ) -> Region:
        """See `Fit.conf_region`. A direction has none."""
        raise InferenceError("A direction has no region. Use test() at each one, or posterior().")

    def _posterior(self, options: dict[str, Any], sample: Callable) -> Posterior:
        """Unless a function says otherwise, the direction's prior is uniform.

        A function is a density in ``kappa`` and in area on the sphere. Dicts may name only
        ``kappa``.
        """
        from srlib.results.direction_posterior import direction_posterior

        for what in ("prior", "bounds", "coordinates"):
            if hasattr(options.get(what), "items"):
                named = check_names(what, options[what], self._names)
                if others := [name for name in named if name != "kappa"]:
                    raise InferenceError(
                        f"{what} cannot treat {listing(others)} apart from the rest of a unit "
                        "vector. Name only 'kappa', and give a direction's prior as a function."
                    )
        found = direction_posterior(self._inner, self._model, self._frame, options, sample)
        return replace(found, _origin=(self, found._origin[1] | {"prior": options["prior"]}))
