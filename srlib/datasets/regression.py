"""Data with a response and its covariates."""

from __future__ import annotations

import pandas as pd

from srlib.datasets.tables import read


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
    return read("salinity")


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
    return read("stackloss")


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
    return read("telef")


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
    return read("stars_cyg")


def animals() -> pd.DataFrame:
    """Body and brain weights of land animals, among them three dinosaurs.

    Returns
    -------
    pandas.DataFrame
        28 rows, indexed by ``species``: ``body`` (average weight in kilograms) and ``brain``
        (average weight in grams). The names keep the spelling that they have in R, such as
        "Dipliodocus".

    Notes
    -----
    Source: Rousseeuw and Leroy (1987), *Robust Regression and Outlier Detection*.
    Carried by the R package MASS, as ``Animals``, under the GPL, version 2 or 3.

    Examples
    --------
    The dinosaurs are the heaviest:

    >>> from srlib import datasets
    >>> datasets.animals().nlargest(3, "body")
                      body  brain
    species
    Brachiosaurus  87000.0  154.5
    Dipliodocus    11700.0   50.0
    Triceratops     9400.0   70.0
    """
    return read("animals").set_index("species")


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
    return read("puromycin")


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
    return read("mcycle")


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
    return read("traffic")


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
    return read("toothgrowth")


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
    return read("pima")
