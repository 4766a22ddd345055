"""Read the names of parameters, and the values and ranges that users give them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from srlib.errors import InferenceError, check_choice, check_names, check_number, listing
from srlib.models.domains import Domain, parse_domain
from srlib.models.sphere import UNIT_SLACK, Directional


def read_array(what: str, values: Any) -> np.ndarray:
    """Read a number or an array of numbers, none of them missing."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not array.size or np.isnan(array).any():
        raise InferenceError(f"{what} must be a number or an array of numbers, with none missing.")
    return array.astype(float)


def read_arrays(theta: Any, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Read a dict or a DataFrame whose keys are among ``names``."""
    given = check_names("theta", theta, names)
    return {name: read_array(f"{name!r} in theta", values) for name, values in given.items()}


def stacked(given: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Broadcast the arrays for ``names`` together, as (..., k)."""
    if missing := [name for name in names if name not in given]:
        raise InferenceError(f"theta needs a value for {listing(missing)}.")
    try:
        return np.stack(np.broadcast_arrays(*(given[name] for name in names)), axis=-1)
    except ValueError:
        shapes = listing(given[name].shape for name in names)
        raise InferenceError(
            f"The arrays in theta have shapes {shapes}, which do not broadcast. Give one shape."
        ) from None


def read_values(
    what: str, given: Any, domains: dict[str, Domain], *, closed: bool = False
) -> dict[str, float]:
    """Read a dict of parameter values, each inside its domain."""
    return {
        name: check_number(
            f"{name!r} in {what}", value, domains[name].low, domains[name].high, closed=closed
        )
        for name, value in check_names(what, given, domains).items()
    }


def read_direction(
    what: str, given: Any, model: Directional, *, closed: bool = False
) -> tuple[dict[str, float], np.ndarray | None]:
    """Split a dict of values into ``kappa``, if it is there, and a unit vector, if that is."""
    values = check_names(what, given, model.params)
    parts = {name: values.pop(name) for name in model.components if name in values}
    values = read_values(what, values, model.params, closed=closed)
    if not parts:
        return values, None
    if missing := [name for name in model.components if name not in parts]:
        raise InferenceError(
            f"A direction in {what} needs every component. Add {listing(missing)}."
        )
    mu = np.array([check_number(f"{name!r} in {what}", part) for name, part in parts.items()])
    if abs((length := np.linalg.norm(mu)) - 1) > UNIT_SLACK:
        raise InferenceError(f"The direction in {what} has length {length:.4g}. Scale it to 1.")
    return values, mu / length


def as_vector(values: dict[str, float], names: tuple[str, ...]) -> np.ndarray:
    """Lay values out as a batch of one, with NaN for the names that they lack."""
    return np.array([[values.get(name, math.nan) for name in names]])


def read_names(given: Any, known: Sequence[str]) -> list[str]:
    """Read one name or several; None stands for all that are ``known``."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    names = known if given is None else list(given) if several else [given]
    if not names:
        raise InferenceError(f"names is empty. Give some of {listing(known)}, or omit it.")
    return [check_choice("Each of names", name, known) for name in names]


def read_bounds(given: Any, names: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Read a dict of pairs ``(low, high)``."""
    pairs = check_names("bounds", given, names).items()
    domains = {name: parse_domain(f"The bounds of {name!r}", pair, {}) for name, pair in pairs}
    return {name: (domain.low, domain.high) for name, domain in domains.items()}
