"""Real data sets, exported unchanged from R packages.

Each call returns a new DataFrame, which the caller is free to change. None of the tables has a
licence of its own: each keeps that of the R package that carries it, named in its docstring.
"""

from __future__ import annotations

from importlib.resources import files

import pandas as pd

__all__ = [
    "mcycle",
    "newcomb",
    "pima",
    "polar",
    "portpirie",
    "puromycin",
    "rail",
    "salinity",
    "stackloss",
    "stars_cyg",
    "telef",
    "toothgrowth",
    "traffic",
    "turtles",
    "wind",
]


def _read(name: str) -> pd.DataFrame:
    with (files(__name__) / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def salinity() -> pd.DataFrame:
    """Salinity of water, with its earlier value and the river's discharge.

    Returns
    -------
    pandas.DataFrame
        28 rows: ``X1`` (lagged salinity), ``X2`` (trend), ``X3`` (river discharge) and the
        response ``Y`` (salinity).

    Notes
    -----
    Source: Ruppert and Carroll (1980), *Journal of the American Statistical Association* 75.
    Carried by the R package robustbase, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.salinity().head(2)
        X1  X2      X3    Y
    0  8.2   4  23.005  7.6
    1  7.6   5  23.873  7.7
    """
    return _read("salinity")


def stackloss() -> pd.DataFrame:
    """Ammonia lost by a chemical plant.

    Returns
    -------
    pandas.DataFrame
        21 rows: ``Air.Flow``, ``Water.Temp`` (water temperature), ``Acid.Conc.`` (acid
        concentration) and the response ``stack.loss`` (ammonia lost).

    Notes
    -----
    Source: Brownlee (1965), *Statistical Theory and Methodology in Science and Engineering*.
    Carried by the R package datasets, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.stackloss().head(2)
       Air.Flow  Water.Temp  Acid.Conc.  stack.loss
    0        80          27          89          42
    1        80          27          88          37
    """
    return _read("stackloss")


def telef() -> pd.DataFrame:
    """International telephone calls from Belgium, 1950 to 1973.

    Returns
    -------
    pandas.DataFrame
        24 rows: ``Year`` (less 1900) and ``Calls`` (tens of millions).

    Notes
    -----
    Source: Rousseeuw and Leroy (1987), *Robust Regression and Outlier Detection*.
    Carried by the R package robustbase, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.telef().head(2)
       Year  Calls
    0    50   0.44
    1    51   0.47
    """
    return _read("telef")


def stars_cyg() -> pd.DataFrame:
    """Temperature and light of stars, among them four giants that are leverage points.

    Returns
    -------
    pandas.DataFrame
        47 rows: ``log.Te`` (log temperature) and ``log.light`` (log light intensity).

    Notes
    -----
    Source: Rousseeuw and Leroy (1987), *Robust Regression and Outlier Detection*.
    Carried by the R package robustbase, under the GPL, version 2 or later.

    Examples
    --------
    The giants are far cooler than the rest:

    >>> from srlib import datasets
    >>> stars = datasets.stars_cyg()
    >>> stars.index[stars["log.Te"] < 3.6].tolist()
    [10, 19, 29, 33]
    """
    return _read("stars_cyg")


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
    return _read("newcomb")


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
    return _read("wind")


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
    return _read("turtles")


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
    return _read("polar")


def rail() -> pd.DataFrame:
    """Travel times, measured three times on each of six rails.

    Returns
    -------
    pandas.DataFrame
        18 rows: ``Rail`` (a label, 1 to 6) and ``travel`` (travel time).

    Notes
    -----
    Source: Pinheiro and Bates (2000), *Mixed-Effects Models in S and S-PLUS*.
    Carried by the R package nlme, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.rail().head(3)
       Rail  travel
    0     1      55
    1     1      53
    2     1      54
    """
    return _read("rail")


def puromycin() -> pd.DataFrame:
    """The rate of an enzyme's reaction, in cells treated with puromycin or not.

    Returns
    -------
    pandas.DataFrame
        23 rows: ``conc`` (the substrate's concentration), ``rate`` and ``state`` (treated or
        untreated).

    Notes
    -----
    Source: Bates and Watts (1988), *Nonlinear Regression Analysis and Its Applications*.
    Carried by the R package datasets, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.puromycin().head(2)
       conc  rate    state
    0  0.02    76  treated
    1  0.02    47  treated
    """
    return _read("puromycin")


def mcycle() -> pd.DataFrame:
    """The acceleration of a head in a simulated motorcycle crash.

    Returns
    -------
    pandas.DataFrame
        133 rows: ``times`` (milliseconds after the impact) and ``accel`` (in g).

    Notes
    -----
    Source: Silverman (1985), *Journal of the Royal Statistical Society* B 47.
    Carried by the R package MASS, under the GPL, version 2 or 3.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.mcycle().head(2)
       times  accel
    0    2.4    0.0
    1    2.6   -1.3
    """
    return _read("mcycle")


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
    return _read("portpirie")


def traffic() -> pd.DataFrame:
    """Daily road accidents in Sweden, with and without a speed limit.

    Returns
    -------
    pandas.DataFrame
        184 rows: ``year``, ``day`` (the same 92 in each year), ``limit`` (yes or no) and ``y``, the
        number of accidents.

    Notes
    -----
    Source: Svensson (1981).
    Carried by the R package MASS, under the GPL, version 2 or 3.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.traffic().head(2)
       year  day limit   y
    0  1961    1    no   9
    1  1961    2    no  11
    """
    return _read("traffic")


def toothgrowth() -> pd.DataFrame:
    """The growth of guinea pigs' teeth on three doses of vitamin C, given in two ways.

    Returns
    -------
    pandas.DataFrame
        60 rows, one for each animal: ``len``, the length of the cells that form the teeth;
        ``supp``, orange juice (OJ) or ascorbic acid (VC); and ``dose``, in milligrams a day.

    Notes
    -----
    Source: Bliss (1952).
    Carried by the R package datasets, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.toothgrowth().head(2)
        len supp  dose
    0   4.2   VC   0.5
    1  11.5   VC   0.5
    """
    return _read("toothgrowth")


def pima() -> pd.DataFrame:
    """Diabetes among women of Pima heritage, with seven risk factors.

    Returns
    -------
    pandas.DataFrame
        200 rows: ``npreg``, the number of pregnancies; ``glu``, plasma glucose; ``bp``, diastolic
        blood pressure; ``skin``, the thickness of a skin fold; ``bmi``, body mass index; ``ped``,
        a score of diabetes in the family; ``age``, in years; and ``type``, Yes for diabetes or No.

    Notes
    -----
    Source: Smith et al. (1988).
    Carried by the R package MASS, under the GPL, version 2 or 3.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.pima().head(2)
       npreg  glu  bp  skin   bmi    ped  age type
    0      5   86  68    28  30.2  0.364   24   No
    1      7  195  70    33  25.1  0.163   55  Yes
    """
    return _read("pima")
