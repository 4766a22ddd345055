"""What the pictures share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from srlib.errors import InferenceError
from srlib.reading.parameters import read_names


class ShownOnce(Figure):
    """A figure that a notebook does not show twice when it is the value of a cell."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        plt.close(self)
        return {}


def panels(given: Any, known: Sequence[str], most: int) -> list[str]:
    """The parameters to draw: by default the first that fit."""
    names = read_names(given, known[:most] if given is None else known)
    if len(names) > most:
        raise InferenceError(f"Choose 1 to {most} parameters to plot, not {len(names)}.")
    return names
