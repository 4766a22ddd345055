"""The posterior of a direction: sampled in a longitude and heights, reported as a unit vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from srlib.bayes.diagnostics import diagnose
from srlib.errors import InferenceError, check_choice, check_names, listing
from srlib.models.sphere import Directional, from_chart, heights, log_area, to_chart
from srlib.results.fit import Fit
from srlib.results.posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class TurnedPosterior(Posterior):
    """A `Posterior` that was sampled with the rows turned into another frame."""

    _inner: Posterior = field(kw_only=True)
    _frame: np.ndarray = field(kw_only=True)

    def _replicates(self, chosen: np.ndarray, rng: Any) -> np.ndarray:
        return self._inner._replicates(chosen, rng) @ self._frame.T


@dataclass(frozen=True, eq=False, repr=False)
class DirectionPosterior(TurnedPosterior):
    """A `Posterior` whose draws include the components of a unit vector."""

    _model: Directional = field(kw_only=True)

    @property
    def _names(self) -> list[str]:
        return list(self._model.tangent(self._frame, self._inner._names).index)

    @property
    def region(self) -> pd.DataFrame:
        """See `Posterior.region`. The direction may lie anywhere on the sphere."""
        return self._inner.region.reindex(self._names).fillna({"lower": -1.0, "upper": 1.0})

    @property
    def C(self) -> pd.DataFrame:
        """See `Posterior.C`. It acts on the tangent space at the estimate."""
        tangent = self._model.tangent(self._frame, self._inner._names)
        return tangent @ self._inner.C @ tangent.T

    def logpdf(self, theta: Any = None, /, **values: Any) -> Any:
        """See `Posterior.logpdf`. It is a density in ``kappa`` and in area on the sphere."""
        values = check_names("theta", values if theta is None else theta, self._names)
        if missing := [name for name in self._names if name not in values]:
            raise InferenceError(f"logpdf needs a value for {listing(missing)}.")
        parts = np.broadcast_arrays(*(values.pop(name) for name in self._model.components))
        mu = np.stack(parts, axis=-1)
        chart = to_chart(mu @ self._frame)
        density = self._inner.logpdf(values | chart) - log_area(chart)
        return np.where(np.isclose(np.linalg.norm(mu, axis=-1), 1, atol=1e-3), density, -np.inf)[()]


def direction_posterior(
    fit: Fit, model: Directional, frame: np.ndarray, options: dict[str, Any], sample: Callable
) -> Posterior:
    """Sample the posterior of ``fit``, which was made in ``frame``."""
    if "longitude" not in fit.params:
        inner = fit._posterior(options, sample)
        parts = {part.name: getattr(inner, part.name) for part in fields(inner)}
        return TurnedPosterior(**parts, _inner=inner, _frame=frame)
    prior = options["prior"]
    inner = fit._posterior(options | {"prior": _charted(prior, model, frame)}, sample)
    draws = model.named(frame, inner.draws).to_numpy().T
    values = draws.reshape(len(draws), *inner._chain.values.shape[1:])
    ess, rhat = diagnose(values)
    chain = replace(inner._chain, values=values, ess=ess, rhat=rhat)
    label = prior if isinstance(prior, str) else "given"
    target = replace(inner._target, prior=replace(inner._target.prior, name=label))
    parts = {part.name: getattr(inner, part.name) for part in fields(inner)}
    parts |= {"_chain": chain, "_target": target}
    return DirectionPosterior(**parts, _model=model, _inner=inner, _frame=frame)


def _charted(prior: Any, model: Directional, frame: np.ndarray) -> Any:
    """The same prior, as a density of the coordinates."""
    from scipy import stats

    if hasattr(prior, "items") or prior == "reference":
        # On a sphere, a uniform direction has independent heights with these distributions.
        uniform = {
            name: stats.beta((j - 1) / 2, (j - 1) / 2, loc=-1, scale=2)
            for j, name in enumerate(heights(len(frame)), 3)
        }
        return ({} if isinstance(prior, str) else dict(prior)) | uniform or "reference"
    if not callable(prior):
        check_choice("A direction's prior", prior, ("reference", "godambe", "chi2", "flat"))
        if prior != "flat":
            return prior

    def log_density(**at: np.ndarray) -> np.ndarray:
        chart = {name: at.pop(name) for name in model.centre}
        mu = dict(zip(model.components, frame @ from_chart(np, **chart), strict=True))
        return log_area(chart) + (prior(**at, **mu) if callable(prior) else 0.0)

    return log_density
