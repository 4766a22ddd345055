"""A threshold with a width, so that a small change in the data cannot make an answer jump."""

from __future__ import annotations

import numpy as np


def taper(value: np.ndarray, full: float, none: float) -> np.ndarray:
    """Fall smoothly from 1 at ``full`` to 0 at ``none``."""
    t = np.clip((value - full) / (none - full), 0, 1)
    return 1 - t * t * (3 - 2 * t)
