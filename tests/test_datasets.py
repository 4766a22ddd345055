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
}


def test_every_file_has_a_public_loader():
    files = {path.stem for path in Path(datasets.__file__).parent.glob("*.csv")}
    assert files == set(datasets.__all__) == set(TABLES)


@pytest.mark.parametrize("name", TABLES)
def test_table_is_as_exported(name):
    rows, means = TABLES[name]
    data = getattr(datasets, name)()
    assert data.index.equals(pd.RangeIndex(rows))
    assert list(data.select_dtypes("number").columns) == list(means)
    assert data.mean(skipna=False, numeric_only=True).to_dict() == pytest.approx(means, abs=1e-6)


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
