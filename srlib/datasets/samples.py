"""Single samples: on the line, the circle, the sphere and the torus."""

from __future__ import annotations

import pandas as pd

from srlib.datasets.tables import read


def newcomb() -> pd.DataFrame:
    """Newcomb's measurements of the passage time of light.

    Returns
    -------
    pandas.DataFrame
        66 rows: ``time`` (coded passage time).

    Notes
    -----
    Source: Newcomb, in Stigler (1977), *The Annals of Statistics* 5.
    Carried by the R package MASS, under the GPL, version 2 or 3.

    Examples
    --------
    Two values lie far below the rest:

    >>> from srlib import datasets
    >>> datasets.newcomb()["time"].nsmallest(4).tolist()
    [-44, -2, 16, 16]
    """
    return read("newcomb")


def portpirie() -> pd.DataFrame:
    """The highest sea level of each year at Port Pirie, South Australia.

    Returns
    -------
    pandas.DataFrame
        65 rows: ``portpirie``, the level in metres.

    Notes
    -----
    Source: Coles (2001), *An Introduction to Statistical Modeling of Extreme Values*.
    Carried by the R package evd, under the GPL, version 3.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.portpirie().head(2)
       portpirie
    0       4.03
    1       3.83
    """
    return read("portpirie")


def wind() -> pd.DataFrame:
    """Wind direction at Col de la Roa: five readings on each of 62 days.

    Returns
    -------
    pandas.DataFrame
        310 rows: ``radians`` (direction, from 0 to 2π).

    Notes
    -----
    Source: a weather station of the University of Padova.
    Carried by the R package circular, under the GPL, version 2.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.wind()["radians"].head(3).round(2).tolist()
    [6.23, 1.03, 0.15]
    """
    return read("wind")


def turtles() -> pd.DataFrame:
    """Headings of turtles.

    Returns
    -------
    pandas.DataFrame
        76 rows: ``degrees`` (heading, from 0 to 360).

    Notes
    -----
    Source: Stephens (1969), *Techniques for Directional Data*, Technical Report 150, Stanford.
    Carried by the R package circular, as ``fisherB3``, under the GPL, version 2.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.turtles()["degrees"].head(3).tolist()
    [8, 9, 13]
    """
    return read("turtles")


def polar() -> pd.DataFrame:
    """Pole positions, as points on the sphere.

    Returns
    -------
    pandas.DataFrame
        50 rows: ``lat`` (latitude) and ``long`` (longitude), both in degrees.

    Notes
    -----
    Source: Fisher, Lewis and Embleton (1987), *Statistical Analysis of Spherical Data*.
    Carried by the R package boot, whose licence is "Unlimited".

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.polar().head(2)
        lat   long
    0 -26.4  324.0
    1 -32.2  163.7
    """
    return read("polar")


def tim8() -> pd.DataFrame:
    """Backbone angles of the protein triose phosphate isomerase, with several modes on the torus.

    Returns
    -------
    pandas.DataFrame
        490 rows: the dihedral angles ``phi`` and ``psi``, both in radians, from 0 to 2π.

    Notes
    -----
    Source: the Protein Data Bank, entry 8TIM.
    Carried by the R package BAMBI, under the GPL, version 3.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.tim8().head(2).round(2)
        phi   psi
    0  5.15  0.93
    1  5.89  2.08
    """
    return read("tim8")
