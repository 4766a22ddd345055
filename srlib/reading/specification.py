"""From the arguments that users give to the engine's `Objective`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from srlib.engine.design import Design
from srlib.engine.objective import Objective
from srlib.engine.record import Start
from srlib.errors import InferenceError, check_choice, check_count, check_names, listing
from srlib.models.domains import REAL
from srlib.models.model import Model
from srlib.models.sphere import Directional, frame_at
from srlib.reading.parameters import as_vector, read_direction, read_values
from srlib.reading.samples import read_known, varying
from srlib.reading.tables import MAX_ROWS, as_numbers, as_table, by_row, refuse_rows
from srlib.scores.base import Hyvarinen, Score, Tsallis, check_score
from srlib.scores.composite import Pairwise


def check_model(model: Any) -> Model:
    """Return ``model`` if it is one."""
    if not isinstance(model, Model):
        raise InferenceError(
            f"The model must be an object such as Normal(), with its brackets, or a Model(...), "
            f"not this {type(model).__name__}."
        )
    return model


def default_score(model: Model) -> Score:
    """Hyvärinen without a normalising constant, pairwise for clusters, and otherwise Tsallis."""
    if not model.normalised:
        return Hyvarinen()
    return Pairwise() if model.margin else Tsallis()


def specify(
    model: Model,
    score: Score | None,
    x: np.ndarray,
    fixed: Any = None,
    columns: Sequence[str] | None = None,
    X: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    known: dict[str, np.ndarray] | None = None,
) -> Objective:
    """Set up samples ``x`` (batch, n, ...), in a regression on ``X`` if that is given."""
    score = default_score(model) if score is None else check_score(score)
    domains, design = dict(model.params), None
    if X is not None and columns is not None:
        driven = model.linked.linear
        domains = {name: domain for name, domain in domains.items() if (name, "identity") != driven}
        if clash := [name for name in columns if name in domains]:
            raise InferenceError(
                f"{listing(clash)} names both a column and a parameter of {model.name}. Rename "
                "the column."
            )
        domains = dict.fromkeys(columns, REAL) | domains
    held = read_values("fixed", fixed, domains)
    if X is not None and columns is not None:
        coefficients = {name: held.pop(name) for name in columns if name in held}
        design = Design.of(columns, X, offset, coefficients)
    known = read_known(model) if known is None else known
    objective = Objective(model, score, x, design, held, known=known).scored_by(score)
    if not objective.names:
        raise InferenceError("Every parameter is fixed, so nothing is left to estimate. Free one.")
    return objective


def specify_at(
    model: Any, score: Score, theta: Any, fixed: Any, design: Any, n: int = 1
) -> tuple[Objective, np.ndarray]:
    """Set up an objective without data, and return it with ``theta`` in the engine's basis.

    A direction is turned to the first axis, which changes no frequency property.
    """
    model, columns, X, known = check_model(model), None, None, None
    if isinstance(model, Directional):
        theta, fixed, _ = turned(model, theta, fixed)
        model = model.charted
    if design is not None:
        table = as_table("design", design)
        by_name = [given for given in model.known.values() if isinstance(given, str)]
        known = read_known(model, {k: by_row(k, v, table) for k, v in varying(model).items()})
        table = table.drop(columns=[name for name in by_name if name not in theta])
        columns = [str(name) for name in table.columns]
        X = np.stack([as_numbers(f"Column {name!r} of design", c) for name, c in table.items()], 1)
        refuse_rows(~np.isfinite(X), table.index, "design is not finite in {rows}. Drop them.")
        n = len(X)
    shape = (1, n, model.dim) if model.dim else (1, n)
    objective = specify(model, score, np.zeros(shape), fixed, columns, X, known=known)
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
        return as_vector(read_values("start", start, objective.domains), objective.names)
    check_choice("start, unless it is a dict or None,", start, ["likelihood"])
    if not objective.family.normalised:
        raise InferenceError("An unnormalised model has no likelihood to start from. Omit start=.")
    return start


def read_n(n: int | None, design: Any) -> int:
    """The sample size, which a design gives by itself."""
    if (n is None) == (design is None):
        raise InferenceError("Give either n, the number of rows, or a design, but not both.")
    return 1 if n is None else check_count("n", n, 1, MAX_ROWS)
