"""From the arguments that users give to the engine's `Objective`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from srlib.engine.objective import Objective
from srlib.engine.record import Start
from srlib.errors import InferenceError, check_choice, check_count, check_names, listing
from srlib.models.dependent import Dependent
from srlib.models.dispersed import weighted_gamma
from srlib.models.domains import BINARY
from srlib.models.integrals import has_log_scale
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.models.responses import Gamma
from srlib.models.sphere import Directional, frame_at
from srlib.reading import joint
from srlib.reading.parameters import as_vector, read_direction, read_values
from srlib.reading.samples import read_known, varying
from srlib.reading.sides import Side, domains_of, driven_by, predictor_of
from srlib.reading.tables import MAX_ROWS, as_numbers, as_table, by_row, read_weights, refuse_rows
from srlib.scores.base import Score, check_score
from srlib.scores.bregman import LogScore, Tsallis
from srlib.scores.composite import Pairwise, PseudoLikelihood
from srlib.scores.hyvarinen import Hyvarinen

if TYPE_CHECKING:
    from srlib.reading.formulas import Regression

_WIDEST_OFFSET = 40.0  # a factor of 2e17 between two rows' means


def check_model(model: Any) -> Model:
    """Return ``model`` if it is one."""
    if not isinstance(model, Model):
        raise InferenceError(
            f"The model must be an object such as Normal(), with its brackets, or a Model(...), "
            f"not this {type(model).__name__}."
        )
    return model


def default_score(model: Model, x: np.ndarray) -> Score:
    """Hyvärinen without a normalising constant, pairwise for clusters, and otherwise Tsallis.

    That is on the log scale if the support has an end, unless one of ``x`` lies on it.
    """
    if isinstance(model, Multivariate) and not model.elliptical:
        return PseudoLikelihood() if model.support == BINARY else Hyvarinen()
    if isinstance(model, Dependent):
        return Pairwise(Tsallis() if model.structure == "clusters" else LogScore())
    if not model.normalised:
        return Hyvarinen()
    if model.margin:
        return Pairwise()
    return Tsallis(log_scale=has_log_scale(model) and not _on_an_end(model, x).any())


def _on_an_end(model: Model, x: np.ndarray) -> np.ndarray:
    return (x == model.support.low) | (x == model.support.high)


def specify(
    model: Model,
    score: Score | None,
    x: np.ndarray,
    fixed: Any = None,
    sides: Sequence[Side] = (),
    known: dict[str, np.ndarray] | None = None,
    extras: Mapping[str, pd.Series] | None = None,
) -> Objective:
    """Set up samples ``x`` (batch, n, ...), in a regression if there are ``sides``.

    ``extras`` may hold an offset, var_weights, and the places of dependent rows.
    """
    score, extras = default_score(model, x) if score is None else check_score(score), extras or {}
    held: dict[str, Any] = read_values(
        "fixed", joint.flattened("fixed", fixed, model), domains_of(model, sides)
    )
    known, offset, spread = read_known(model) if known is None else known, None, None
    if "offset" in extras:
        offset = as_numbers("offset", extras["offset"]).copy()
        complaint = "offset is not finite in {rows}. Drop them."
        refuse_rows(np.isinf(offset), extras["offset"].index, complaint)
        if model.linear and model.linear[1] != "identity" and np.ptp(offset) > _WIDEST_OFFSET:
            raise InferenceError(
                f"The offset runs from {offset.min():.4g} to {offset.max():.4g}, and is added on "
                f"the {model.linear[1]} scale. If it is an exposure, give its logarithm."
            )
    if "var_weights" in extras and model is Gamma():
        model, held["var_weights"] = weighted_gamma(), read_weights(extras["var_weights"])[None]
    elif "var_weights" in extras:
        # Dividing each row by its relative spread leaves errors that are alike, under any score.
        location, spread = _scalable(model), read_weights(extras["var_weights"]) ** -0.5
        x, sides = x / spread, sides or [Side([location], np.ones((len(spread), 1)))]
    if isinstance(model, Dependent):
        sides = sides or [Side(["mu"], np.ones((x.shape[1], 1)))]
    predictors = {
        driven_by(model, side): predictor_of(model, side, held, *(offset, spread) * (j == 0))
        for j, side in enumerate(sides)
    }
    taken = {name for side in sides for name in side.domains}
    held = {name: value for name, value in held.items() if name not in taken}
    objective = Objective(model, score, x, predictors, held, known=known).scored_by(score)
    if not objective.names:
        raise InferenceError("Every parameter is fixed, so nothing is left to estimate. Free one.")
    if isinstance(model, Multivariate):
        return joint.of_vectors(model, score, x, held)
    if isinstance(model, Dependent):
        return joint.of_dependent(objective, extras)
    if objective.model.log_jacobian != 0 and (ends := _on_an_end(model, x)).any():
        raise InferenceError(
            f"{ends.sum():,} of the values lie on an end of the support, where they have no "
            "logarithm. Leave out log_scale=True."
        )
    return objective


def _scalable(model: Model) -> str:
    """The location of a model whose errors can be rescaled."""
    name, plain = model.location, not (model.dim or model.support.period)
    if not (name and plain and model.linear == (name, "identity") and len(model.params) > 1):
        raise InferenceError(
            f"var_weights needs Gamma(), or a model on the line with a linear location and a "
            f"scale, and {model.name} is neither. For repeated rows use freq_weights, and for "
            "counts over unequal exposures an offset or trials."
        )
    return name


def specify_at(
    model: Any,
    score: Score | None,
    theta: Any,
    fixed: Any,
    design: Any,
    n: int = 1,
    regression: Regression | None = None,
    groups: Any = None,
) -> tuple[Objective, np.ndarray]:
    """Set up an objective without data, and return it with ``theta`` in the engine's basis.

    Its covariates are those of a ``regression``, or else the columns of any ``design``. A direction
    is turned to the first axis, which changes no frequency property.
    """
    model, sides, known, extras = joint.sized_by(check_model(model), theta), [], None, None
    theta, fixed = joint.flattened("theta", theta, model), joint.flattened("fixed", fixed, model)
    places = {"groups": groups} | getattr(model, "coordinates", {})
    places = {what: given for what, given in places.items() if given is not None}
    table = pd.DataFrame(index=range(n))
    if isinstance(model, Directional):
        theta, fixed, _ = turned(model, theta, fixed)
        model = model.charted
    if regression:
        sides, known, extras = regression.sides, regression.sample.known, regression.sample.extras
    elif design is not None:
        table = as_table("design", design)
        by_name = [given for given in model.known.values() if isinstance(given, str)]
        known = read_known(model, {k: by_row(k, v, table) for k, v in varying(model).items()})
        by_name += [given for given in places.values() if isinstance(given, str)]
        used = table.drop(columns=[name for name in by_name if name not in theta and name in table])
        X = np.stack([as_numbers(f"Column {name!r} of design", c) for name, c in used.items()], 1)
        refuse_rows(~np.isfinite(X), table.index, "design is not finite in {rows}. Drop them.")
        sides = [Side([str(name) for name in used.columns], X)]
    extras = extras if regression else {k: by_row(k, v, table) for k, v in places.items()}
    n = len(sides[0].X) if sides else n
    shape = (1, n, model.dim) if model.dim else (1, n)
    inside = model.support.from_line(0.0) if has_log_scale(model) else 0.0
    objective = specify(model, score, np.full(shape, inside), fixed, sides, known, extras)
    held = dict(fixed) if fixed is not None else {}
    given = check_names("theta", theta, [*objective.names, *held])
    if clash := [name for name in held if name in given and given.pop(name) != held[name]]:
        raise InferenceError(f"theta and fixed give {listing(clash)} different values. Drop one.")
    if missing := [name for name in objective.names if name not in given]:
        raise InferenceError(f"theta needs a value for {listing(missing)}.")
    named = as_vector(read_values("theta", given, objective.domains), objective.names)
    return objective, objective.from_named(named)


def turned(model: Directional, theta: Any, fixed: Any) -> tuple[dict, dict, np.ndarray]:
    """``theta`` and ``fixed`` in the frame whose first axis is the direction, and that frame."""
    (values, mu), (held, known) = (
        read_direction(what, given, model) for what, given in (("theta", theta), ("fixed", fixed))
    )
    if (direction := known if mu is None else mu) is None:
        raise InferenceError(f"theta needs a value for {listing(model.components)}.")
    if known is not None and not np.allclose(direction, known):
        raise InferenceError("theta and fixed give different directions. Drop one.")
    return (
        values | model.centre,
        held if known is None else held | model.centre,
        frame_at(direction),
    )


def read_start(objective: Objective, start: Any) -> Start:
    """Read a dict of values, "likelihood", or None for the high-breakdown start."""
    if start is None:
        return None
    if not isinstance(start, str):
        start = joint.flattened("start", start, objective.family)
        return as_vector(read_values("start", start, objective.domains), objective.names)
    check_choice("start, unless it is a dict or None,", start, ["likelihood"])
    if not objective.model.normalised:
        raise InferenceError("An unnormalised model has no likelihood to start from. Omit start=.")
    return start


def read_n(n: int | None, design: Any) -> int:
    """The sample size, which a design gives by itself."""
    if (n is None) == (design is None):
        raise InferenceError("Give either n, the number of rows, or a design, but not both.")
    return 1 if n is None else check_count("n", n, 1, MAX_ROWS)
