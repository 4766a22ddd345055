"""Real data sets, exported from R packages, unchanged except where a docstring says so.

Each call returns a new DataFrame, which the caller is free to change. None of the tables has a
licence of its own: each keeps that of the R package that carries it, named in its docstring.
"""

from srlib.datasets.dependent import chickweight, coronary, lakehuron, lh, marks, meuse, rail, sachs
from srlib.datasets.regression import (
    animals,
    mcycle,
    pima,
    puromycin,
    salinity,
    stackloss,
    stars_cyg,
    telef,
    toothgrowth,
    traffic,
)
from srlib.datasets.samples import newcomb, polar, portpirie, tim8, turtles, wind

__all__ = [
    "animals",
    "chickweight",
    "coronary",
    "lakehuron",
    "lh",
    "marks",
    "mcycle",
    "meuse",
    "newcomb",
    "pima",
    "polar",
    "portpirie",
    "puromycin",
    "rail",
    "sachs",
    "salinity",
    "stackloss",
    "stars_cyg",
    "telef",
    "tim8",
    "toothgrowth",
    "traffic",
    "turtles",
    "wind",
]
