from pathlib import Path

import pandas as pd
import pytest

from srlib import datasets

# The rows, and each numeric column's mean, of the tables as exported from R.
TABLES = {
    "mcycle": (133, {"times": 25.178947, "accel": -25.545865}),
    "portpirie": (65, {"portpirie": 3.980615}),
    "puromycin": (23, {"conc": 0.312174, "rate": 126.826087}),
    "traffic": (184, {"year": 1961.5, "day": 46.5, "y": 21.548913}),
    "toothgrowth": (60, {"len": 18.813333, "dose": 1.166667}),
    "pima": (
        200,
        {
            "npreg": 3.57,
            "glu": 123.97,
            "bp": 71.26,
            "skin": 29.215,
            "bmi": 32.31,
            "ped": 0.460765,
            "age": 32.11,
        },
    ),
    "newcomb": (66, {"time": 26.212121}),
    "polar": (50, {"lat": -55.072, "long": 137.79}),
    "rail": (18, {"Rail": 3.5, "travel": 66.5}),
    "salinity": (28, {"X1": 10.332143, "X2": 2.5, "X3": 23.732964, "Y": 10.553571}),
    "stackloss": (
        21,
        {
            "Air.Flow": 60.428571,
            "Water.Temp": 21.095238,
            "Acid.Conc.": 86.285714,
            "stack.loss": 17.52381,
        },
    ),
    "stars_cyg": (47, {"log.Te": 4.31, "log.light": 5.012128}),
    "telef": (24, {"Year": 61.5, "Calls": 4.999167}),
    "turtles": (76, {"degrees": 108.328947}),
    "wind": (310, {"radians": 2.35708}),
    "animals": (28, {"body": 4278.43875, "brain": 574.521429}),
    "chickweight": (
        578,
        {"weight": 121.818339, "Time": 10.717993, "Chick": 25.750865, "Diet": 2.235294},
    ),
    "coronary": (1841, {}),
    "lakehuron": (98, {"year": 1923.5, "level": 579.004082}),
    "lh": (48, {"lh": 2.4}),
    "marks": (
        88,
        {
            "MECH": 38.954545,
            "VECT": 50.590909,
            "ALG": 50.602273,
            "ANL": 46.681818,
            "STAT": 42.306818,
        },
    ),
    "meuse": (
        155,
        {
            "x": 180004.6,
            "y": 331634.935484,
            "cadmium": 3.245806,
            "copper": 40.316129,
            "lead": 153.36129,
            "zinc": 469.716129,
            "elev": 8.165394,
            "dist": 0.240017,
            "om": 7.478431,
            "ffreq": 1.606452,
            "soil": 1.451613,
            "lime": 0.283871,
            "dist.m": 290.322581,
        },
    ),
    "sachs": (
        853,
        {
            "praf": 1.688421,
            "pmek": 1.394113,
            "plcg": 1.190064,
            "pip2": 1.6919,
            "pip3": 1.346042,
            "p44.42": 1.143969,
            "pakts473": 1.474209,
            "pka": 2.654117,
            "pkc": 1.032729,
            "p38": 1.47016,
            "pjnk": 1.366966,
        },
    ),
    "tim8": (490, {"phi": 4.667627, "psi": 3.897007}),
}

# The number of missing values in each column that has any. The means above leave them out.
MISSING = {"meuse": {"om": 2, "landuse": 1}}


def test_every_file_has_a_public_loader():
    files = {path.stem for path in Path(datasets.__file__).parent.glob("*.csv")}
    assert files == set(datasets.__all__) == set(TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_table_is_as_exported(name):
    rows, means = TABLES[name]
    data = getattr(datasets, name)()
    assert len(data) == rows
    assert name == "animals" or data.index.equals(pd.RangeIndex(rows))
    assert list(data.select_dtypes("number").columns) == list(means)
    missing = data.isna().sum()
    assert missing[missing > 0].to_dict() == MISSING.get(name, {})
    assert data.mean(numeric_only=True).to_dict() == pytest.approx(means, abs=1e-6)


def test_animals_are_indexed_by_species():
    animals = datasets.animals()
    assert animals.index.name == "species"
    assert animals.index.is_unique
    assert animals.loc["Cow"].to_dict() == {"body": 465, "brain": 423}


def test_coronary_keeps_its_text_levels():
    men = datasets.coronary()
    assert {column: men[column].value_counts().to_dict() for column in men} == {
        "Smoking": {"no": 961, "yes": 880},
        "M. Work": {"no": 1130, "yes": 711},
        "P. Work": {"no": 927, "yes": 914},
        "Pressure": {"<140": 1054, ">140": 787},
        "Proteins": {"<3": 1061, ">3": 780},
        "Family": {"neg": 1581, "pos": 260},
    }


def test_each_chick_has_one_diet_and_2_to_12_rows():
    chicks = datasets.chickweight().groupby("Chick")
    assert chicks["Diet"].nunique().tolist() == [1] * 50
    assert (chicks.size().min(), chicks.size().max()) == (2, 12)


def test_lake_huron_is_in_order_of_time():
    assert datasets.lakehuron()["year"].tolist() == list(range(1875, 1973))


def test_changing_a_table_leaves_the_next_one_alone():
    first = datasets.salinity()
    first.loc[0, "Y"] = -1.0
    assert datasets.salinity().loc[0, "Y"] == 7.6


@pytest.mark.parametrize("name", TABLES)
def test_docstring_gives_the_shape_and_the_credits(name):
    load = getattr(datasets, name)
    data = load()
    columns = [f"``{column}``" for column in data.columns]
    for text in [f"{len(data)} rows", *columns, "Source: ", "Carried by the R package "]:
        assert text in load.__doc__
