"""The one exception that srlib raises, and the checks on arguments that every layer shares."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

type Seed = int | np.random.Generator | None


class InferenceError(ValueError):
    """The input is bad, or no trustworthy answer exists. The message gives the cause and the cure.

    Examples
    --------
    >>> import srlib as sr
    >>> try:
    ...     sr.Tsallis(0.5)
    ... except sr.InferenceError as error:
    ...     print(error)
    gamma must be a number from 1 to 10, not 0.5.
    """


def listing(items: Iterable[Any], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def rows_named(labels: Any) -> str:
    """Name the first few of some rows' labels for a message."""
    more = f" and {len(labels) - 8:,} more" if len(labels) > 8 else ""
    return f"row{'s' * (len(labels) > 1)} {listing(labels[:8])}{more}"


def check_choice(what: str, value: Any, choices: Collection[str]) -> str:
    """Return ``value`` if it is one of ``choices``."""
    if isinstance(value, str) and value in choices:
        return value
    raise not_among(what, value, choices)


def not_among(what: str, value: Any, choices: Collection[str]) -> InferenceError:
    """The error for a ``value`` that is none of ``choices``, which suggests the nearest."""
    folded = {str(choice).casefold(): str(choice) for choice in choices}
    near = difflib.get_close_matches(str(value).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return InferenceError(f"{what} must be one of {listing(choices, 20)}, not {value!r}.{hint}")


def check_names(what: str, given: Any, names: Collection[str]) -> dict[str, Any]:
    """Return ``given``, a mapping or a Series keyed by some of ``names``, as a new dict."""
    if given is None:
        return {}
    if not (isinstance(given, Mapping) or hasattr(given, "to_dict")):
        raise InferenceError(f"{what} must be a dict whose keys are among {listing(names, 20)}.")
    return {check_choice(f"A name in {what}", name, names): item for name, item in given.items()}


def check_number(
    what: str, value: Any, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> float:
    """Return ``value`` as a finite float between ``low`` and ``high``."""
    if isinstance(value, Real) and math.isfinite(value):
        number = float(value)
        if low < number < high or (closed and number in (low, high)):
            return number
    if math.isinf(low) and math.isinf(high):
        wanted = "a finite number"
    elif math.isinf(high):
        wanted = f"a number {'of at least' if closed else 'above'} {low:g}"
    elif closed:
        wanted = f"a number from {low:g} to {high:g}"
    else:
        wanted = f"a number strictly between {low:g} and {high:g}"
    raise InferenceError(f"{what} must be {wanted}, not {listing([value])}.")


def check_count(what: str, value: Any, low: int, high: int) -> int:
    """Return ``value`` as a whole number from ``low`` to ``high``."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if whole and low <= int(value) <= high:
        return int(value)
    raise InferenceError(f"{what} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def check_rng(rng: Seed) -> np.random.Generator:
    """Turn a seed into a generator that can spawn others."""
    try:
        if isinstance(rng, np.random.RandomState):
            rng = rng.randint(2**31, size=4).tolist()
        generator = np.random.default_rng(rng)
        if generator.bit_generator.seed_seq is None:  # as for one that was given a key
            return np.random.default_rng(generator.integers(2**63, size=2))
        return generator
    except TypeError, ValueError:
        raise InferenceError(
            f"rng must be a whole number of at least 0 or a NumPy Generator, not {rng!r}."
        ) from None


def fixed_stream() -> np.random.Generator:
    """The same random numbers at every call, for choices that must not vary from run to run.

    The seed is one that nobody would pick. Were it 0, data simulated with that seed would be
    correlated with the rows that are sampled from them.
    """
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=tuple(b"srlib")))
