"""Progress bars, for someone who is watching."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any


def progress_bar(label: str, items: Iterable[Any] | None = None, **options: Any) -> Any:
    """A tqdm bar that appears after two seconds in a terminal or a notebook, and never in a log."""
    from tqdm import tqdm

    notebook = any(kind.__module__ == "ipykernel.iostream" for kind in type(sys.stderr).__mro__)
    if not (notebook or getattr(sys.stderr, "isatty", bool)()):
        options["disable"] = True  # never False, which would overrule TQDM_DISABLE
    return tqdm(items, label, **{"delay": 2, "leave": False} | options)
