"""Read the tables that ship with the package."""

from __future__ import annotations

from importlib.resources import files

import pandas as pd


def read(name: str) -> pd.DataFrame:
    """Return a new DataFrame of the file ``<name>.csv``."""
    with (files("srlib.datasets") / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
