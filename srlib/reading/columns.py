"""Prepare a table's columns for formulaic, and refuse those that would be misread."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from srlib.errors import InferenceError, listing
from srlib.reading.parsing import mentions
from srlib.reading.tables import as_numbers, not_numbers

_NUMBER = r"\s*[-+−]?[$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*%?\s*"
_HANDLES_LABELS = r"\bC\(|(?<!Q\()['\"][^)]|astype|to_numeric|\.(str|map|isin)\b"


def tidy(name: str, column: pd.Series, calls: Sequence[str], *, bare: bool, response: bool) -> Any:
    """Give formulaic numbers, or a factor with only the levels that occur.

    The formula names the column ``bare``, or within some of the Python ``calls``.
    """
    what, kind = f"Column {name!r}", pd.api.types.infer_dtype(column)
    calls = [call for call in calls if mentions(call, name)]
    if response or kind in ("floating", "mixed-integer-float", "decimal"):
        return as_numbers(what, column)
    if kind == "boolean":
        return column.to_numpy(dtype=bool)
    if kind == "integer":
        return column.to_numpy(dtype=np.int64 if calls and column.max() < 2**63 else float)
    if column.dtype.kind in "mMc" or "date" in kind:
        if bare:
            raise InferenceError(f"{what} holds {kind} values. Convert them to real numbers first.")
        return column.array
    factor = pd.Categorical(column.array).remove_unused_categories()
    # A column that is made a factor, compared with text or converted is taken as it stands.
    as_it_is = not bare and any(re.search(_HANDLES_LABELS, call) for call in calls)
    if not as_it_is and kind != "categorical":
        numbers = factor.categories.astype(str).str.fullmatch(_NUMBER)
        if np.asarray(numbers)[factor.codes].mean() >= 0.5:
            raise InferenceError(f"{not_numbers(what, column)} If it is a factor, write C({name}).")
        refuse_twins(name, factor, f", or write C({name}) to keep them apart")
    if bare and len(factor.categories) == 1:
        raise InferenceError(
            f"{what} is {listing(factor.categories)} in every usable row. Drop that term."
        )
    return factor if bare or kind == "categorical" else column.array


def refuse_twins(name: str, factor: pd.Categorical, otherwise: str) -> None:
    """Refuse labels that look alike, or that are a rare spelling of a common one."""
    looks = factor.categories.astype(str).str.normalize("NFKC").str.strip()
    counts = pd.Series(np.bincount(factor.codes))
    spellings = counts.groupby(looks.str.casefold().str.rstrip(".").to_numpy())
    rare = 5 * spellings.transform("min") <= spellings.transform("max")
    if (twins := looks.duplicated(keep=False) | rare.to_numpy()).any():
        raise InferenceError(
            f"Column {name!r} has labels that differ only by spaces, case or spelling: "
            f"{listing(factor.categories[twins])}. Merge them, as with .str.strip().str.lower()"
            f"{otherwise}."
        )
