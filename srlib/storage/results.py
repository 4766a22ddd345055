"""Records of fits and posteriors: the call, the columns that it read, and what it found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from srlib.bayes.preparation import prepare
from srlib.engine.plain import CHANGED, to_plain
from srlib.engine.record import Estimate
from srlib.errors import InferenceError
from srlib.fitting import fit_formula, fit_rows
from srlib.results.direction_fit import DirectionFit
from srlib.results.direction_posterior import DirectionPosterior, TurnedPosterior
from srlib.results.fit import Fit
from srlib.results.posterior import Posterior


def _fit(fit: Fit) -> tuple[str, dict[str, Any]]:
    (data, extras), estimate = fit._sample.given, to_plain(fit._fitted)
    if isinstance(fit, DirectionFit):
        estimate["frame"] = fit._frame
    record = {"model": fit.model, "data": data, "by_row": extras, "options": fit._options}
    record["estimate"] = estimate
    if regression := fit._regression:
        record |= {"names": regression.context, "columns": regression.sources, "sums": _sums(fit)}
        if any(map(callable, regression.context.values())):
            _read_fit(record)  # fail now, while the fit still exists
    return "fit", record


def _sums(fit: Fit) -> np.ndarray:
    """For the response and each column of the design, a weighted sum and one of absolute values."""
    assert fit._regression
    X = np.column_stack([fit._sample.x, *(side.X for side in fit._regression.sides)])
    return np.stack([np.linspace(1, 2, len(X)) @ X, np.abs(X).sum(axis=0)])


def _read_fit(record: dict[str, Any]) -> Fit:
    call = record["model"], record["data"], record["by_row"], record["options"]
    if "names" not in record:
        return fit_rows(*call, record["estimate"])
    fit = fit_formula(*call, record["names"], record["estimate"])
    assert fit._regression
    if (np.abs(_sums(fit) - record["sums"]) > 1e-9 * record["sums"][1]).any():
        raise InferenceError(CHANGED)
    return replace(fit, _regression=replace(fit._regression, sources=record["columns"]))


def _posterior(posterior: Posterior) -> tuple[str, dict[str, Any]]:
    fit, options = posterior._origin
    inner = posterior._inner if isinstance(posterior, TurnedPosterior) else posterior
    kernel = inner._target.calibration
    record = {"fit": fit, "options": options, "chain": dict(vars(inner._chain))}
    record |= {"weight": kernel.weight, "spread": kernel.spread, "shift": kernel.shift}
    return "posterior", record | {"C": kernel.named_C, "region": inner._target.box}


def _read_posterior(record: dict[str, Any]) -> Posterior:
    from srlib.bayes.sampler import Chain

    def sample(fitted: Estimate, options: dict[str, Any]) -> tuple[Any, Chain]:
        target = prepare(fitted, **{k: v for k, v in options.items() if k != "ess"})[0]
        objective, stored = fitted.objective, {k: record[k] for k in ("weight", "spread", "shift")}
        C = objective.from_named((record["C"] @ objective.basis).T).T
        target = replace(target, calibration=replace(target.calibration, C=C, **stored))
        return replace(target, box=record["region"]), Chain(**record["chain"])

    return record["fit"]._posterior(record["options"], sample)


CLASSES = (Fit, DirectionFit, Posterior, TurnedPosterior, DirectionPosterior)
WRITERS: dict[Any, Callable] = {Fit: _fit, Posterior: _posterior}
READERS: dict[str, Callable] = {"fit": _read_fit, "posterior": _read_posterior}
