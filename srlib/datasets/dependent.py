"""Data whose values depend on one another: across variables, in groups, in time or in space."""

from __future__ import annotations

import pandas as pd

from srlib.datasets.tables import read


def marks() -> pd.DataFrame:
    """Students' marks in five examinations.

    Returns
    -------
    pandas.DataFrame
        88 rows, one for each student: ``MECH`` (mechanics), ``VECT`` (vectors), ``ALG`` (algebra),
        ``ANL`` (analysis) and ``STAT`` (statistics), each out of 100.

    Notes
    -----
    Source: Mardia, Kent and Bibby (1979), *Multivariate Analysis*.
    Carried by the R package bnlearn, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.marks().head(2)
       MECH  VECT   ALG   ANL  STAT
    0  77.0  82.0  67.0  67.0  81.0
    1  63.0  78.0  80.0  70.0  81.0
    """
    return read("marks")


def coronary() -> pd.DataFrame:
    """Six risk factors for coronary thrombosis, each with two levels.

    Returns
    -------
    pandas.DataFrame
        1841 rows, one for each man, all text: ``Smoking``, ``M. Work`` (strenuous mental work) and
        ``P. Work`` (strenuous physical work), each no or yes; ``Pressure`` (systolic blood
        pressure, <140 or >140); ``Proteins`` (the ratio of beta to alpha lipoproteins, <3 or >3);
        and ``Family`` (family history of coronary heart disease, neg or pos).

    Notes
    -----
    Source: Reinis et al. (1981), *Bratisl Lek Listy* 76.
    In the copy that the R package gRbase carries, 67 men have the other value of ``M. Work``. The
    book's chapter on binary variables finds them, and fits both versions.
    Carried by the R package bnlearn, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> men = datasets.coronary()
    >>> men.head(2)
      Smoking M. Work P. Work Pressure Proteins Family
    0      no      no      no     <140       <3    neg
    1      no      no      no     <140       <3    neg

    For columns of 0 and 1, name the levels that count as 1:

    >>> binary = men.isin(["yes", ">140", ">3", "pos"]).astype(int)
    >>> binary.sum().tolist()
    [880, 711, 914, 787, 780, 260]
    """
    return read("coronary")


def sachs() -> pd.DataFrame:
    """Levels of 11 signalling molecules in cells of the human immune system.

    Returns
    -------
    pandas.DataFrame
        853 rows, one for each cell: ``praf``, ``pmek``, ``plcg``, ``pip2``, ``pip3``, ``p44.42``,
        ``pakts473``, ``pka``, ``pkc``, ``p38`` and ``pjnk``, each the logarithm of a level, to base
        10. These are the rows of group 1 of the table in R, rounded to four decimals.

    Notes
    -----
    Source: Sachs et al. (2005), *Science* 308.
    Carried by the R package gss, as ``Sachs``, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.sachs()[["praf", "pmek", "plcg"]].head(2)
         praf    pmek    plcg
    0  1.4216  1.1206  0.9455
    1  1.5551  1.2175  1.0899
    """
    return read("sachs")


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
    return read("rail")


def chickweight() -> pd.DataFrame:
    """The growth of 50 chicks on four diets.

    Returns
    -------
    pandas.DataFrame
        578 rows, 2 to 12 for each chick: ``weight`` (in grams), ``Time`` (days since birth),
        ``Chick`` (a label, 1 to 50) and ``Diet`` (a label, 1 to 4).

    Notes
    -----
    Source: Crowder and Hand (1990), *Analysis of Repeated Measures*.
    Carried by the R package datasets, as ``ChickWeight``, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.chickweight().head(2)
       weight  Time  Chick  Diet
    0      42     0      1     1
    1      51     2      1     1
    """
    return read("chickweight")


def lh() -> pd.DataFrame:
    """Luteinising hormone in a woman's blood, sampled every ten minutes.

    Returns
    -------
    pandas.DataFrame
        48 rows, in order of time: ``lh``, the hormone's level, for which R gives no unit.

    Notes
    -----
    Source: Diggle (1990), *Time Series: A Biostatistical Introduction*.
    Carried by the R package datasets, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.lh()["lh"].head(5).tolist()
    [2.4, 2.4, 2.4, 2.2, 2.1]
    """
    return read("lh")


def lakehuron() -> pd.DataFrame:
    """The yearly level of Lake Huron, 1875 to 1972.

    Returns
    -------
    pandas.DataFrame
        98 rows, in order of time: ``year`` and ``level`` (in feet).

    Notes
    -----
    Source: Brockwell and Davis (1991), *Time Series: Theory and Methods*.
    Carried by the R package datasets, as ``LakeHuron``, under the GPL.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.lakehuron().head(2)
       year   level
    0  1875  580.38
    1  1876  581.86
    """
    return read("lakehuron")


def meuse() -> pd.DataFrame:
    """Heavy metals in the topsoil of a flood plain of the Meuse, in the Netherlands.

    Returns
    -------
    pandas.DataFrame
        155 rows, one for each site: ``x`` and ``y`` (easting and northing on the Dutch grid, in
        metres); ``cadmium``, ``copper``, ``lead`` and ``zinc`` (in milligrams a kilogram, with a
        cadmium of zero recorded as 0.2); ``elev`` (metres above the river bed); ``dist`` (distance
        to the river, scaled to lie between 0 and 1); ``om`` (organic matter, per cent); the labels
        ``ffreq`` (flooded once in two, ten or fifty years: 1, 2 or 3), ``soil`` (type, 1 to 3),
        ``lime`` (class, 0 or 1) and ``landuse`` (a text code); and ``dist.m`` (distance to the
        river, in metres). Two values of ``om`` and one of ``landuse`` are missing.

    Notes
    -----
    Source: Rikken and van Rijn (1993), *Soil Pollution with Heavy Metals*, Utrecht University.
    Carried by the R package sp, under the GPL, version 2 or later.

    Examples
    --------
    >>> from srlib import datasets
    >>> datasets.meuse()[["x", "y", "zinc", "dist.m"]].head(2)
              x         y    zinc  dist.m
    0  181072.0  333611.0  1022.0    50.0
    1  181025.0  333558.0  1141.0    30.0
    """
    return read("meuse")
