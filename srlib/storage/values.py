"""Records of other libraries' objects, whose own pickles may not outlast a version."""

from __future__ import annotations

import datetime as dt
import decimal
import importlib
import pickle
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import sympy as sp

from srlib.errors import InferenceError

_SCALARS = {str, bytes, int, float, complex, bool, type(None), range, decimal.Decimal}
_SCALARS |= {dt.date, dt.datetime, dt.time, dt.timedelta}
_PYTHON = "{}.{}".format(*sys.version_info)


def is_plain(value: Any) -> bool:
    """Whether Python or NumPy promises to keep reading this value's pickle."""
    if type(value) is np.ndarray:
        return value.dtype != object
    return type(value) in _SCALARS or isinstance(value, np.generic | np.random.Generator)


def _values(array: Any) -> dict[str, Any]:
    """A Series or an Index, without its labels."""
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pd.Categorical(array).codes.copy()
        return {"codes": codes, "levels": dtype.categories, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return {"array": array.to_numpy()}
    if isinstance(dtype, pd.IntervalDtype):
        ends = pd.IntervalIndex(array)
        return {"left": ends.left, "right": ends.right, "closed": ends.closed}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"array": pd.DatetimeIndex(array).tz_convert(None).to_numpy(), "zone": dtype.tz}
    if isinstance(dtype, pd.ArrowDtype | pd.SparseDtype):  # their names cannot all be read back
        plain = pd.Series(array.to_numpy(dtype=object, na_value=None))
        return _values(plain.astype("Float64") if dtype.kind == "f" else plain.convert_dtypes())
    if dtype.kind in "iuf":  # with gaps
        return {
            "array": array.to_numpy(dtype.numpy_dtype, na_value=0),
            "gaps": np.array(array.isna()),
        }
    codes, levels = pd.factorize(array)
    levels = list(levels.astype(str) if isinstance(dtype, pd.PeriodDtype) else levels)
    return {"codes": codes, "levels": levels, "dtype": str(dtype)}


def _array(record: dict[str, Any]) -> Any:
    if "zone" in record:
        return pd.DatetimeIndex(record["array"], tz="UTC").tz_convert(record["zone"]).array
    if "gaps" in record:
        return pd.Series(pd.array(record["array"])).mask(record["gaps"]).array
    if "array" in record:
        return record["array"]
    if "closed" in record:
        return pd.arrays.IntervalArray.from_arrays(
            record["left"], record["right"], record["closed"]
        )
    if "ordered" in record:
        return pd.Categorical.from_codes(record["codes"], record["levels"], record["ordered"])
    dtype = "object" if record["dtype"] == "str" else record["dtype"]  # pandas 2 has no such type
    levels = pd.Series([*record["levels"], None], dtype=object)
    found = levels.iloc[record["codes"]]
    return found.to_numpy() if dtype == "object" else found.astype(dtype).array


def _index(index: pd.Index) -> tuple[str, dict[str, Any]]:
    if isinstance(index, pd.RangeIndex):
        return "index", {"range": range(index.start, index.stop, index.step), "name": index.name}
    levels = [_values(index.get_level_values(j)) for j in range(index.nlevels)]
    return "index", {"levels": levels, "names": list(index.names)}


def _read_index(record: dict[str, Any]) -> pd.Index:
    if "range" in record:
        return pd.RangeIndex.from_range(record["range"], record["name"])
    levels, names = list(map(_array, record["levels"])), record["names"]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], name=names[0], tupleize_cols=False)


def _table(table: pd.DataFrame) -> tuple[str, dict[str, Any]]:
    columns = [_values(column) for _, column in table.items()]
    return "table", {"columns": columns, "names": table.columns, "index": table.index}


def _read_table(record: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame(dict(enumerate(map(_array, record["columns"]))), record["index"])
    return table.set_axis(record["names"], axis=1)


def _expression(expression: sp.Expr) -> tuple[str, Any]:
    """As text, unless it holds a function that SymPy does not know by name."""
    own = all(
        type(part).__module__.startswith("sympy.") for part in sp.preorder_traversal(expression)
    )
    return ("expression", sp.srepr(expression)) if own else as_code(expression)


def as_code(value: Any) -> tuple[str, dict[str, Any]]:
    """Anything else. A function that cannot be imported is stored as this Python's bytecode."""
    family = getattr(value, "dist", None)
    name = str(getattr(family, "name", ""))
    if name and type(getattr(sys.modules.get("scipy.stats"), name, None)) is type(family):
        return "distribution", {"name": name, "args": value.args, "options": value.kwds}
    import cloudpickle

    stored = cloudpickle.dumps(value)
    return "code", {"pickle": stored, "python": _PYTHON if b"_make_function" in stored else None}


class Unreadable:
    """Stands for a function that was stored under another version of Python."""

    def __init__(self, python: str) -> None:
        self.python = python

    def __call__(self, *_: Any, **__: Any) -> Any:
        """Refuse, since its bytecode could crash this interpreter."""
        raise InferenceError(
            f"A function of yours was stored under Python {self.python}, and this is {_PYTHON}. "
            "Open the file with that version. To avoid this, define such functions in a module."
        )


def _read_code(record: dict[str, Any]) -> Any:
    if record["python"] in (None, _PYTHON):
        return pickle.loads(record["pickle"])
    return Unreadable(record["python"])


def _read_distribution(record: dict[str, Any]) -> Any:
    from scipy import stats

    return getattr(stats, record["name"])(*record["args"], **record["options"])


WRITERS: dict[Any, Callable] = {
    pd.DataFrame: _table,
    pd.Series: lambda c: ("column", {"values": _values(c), "index": c.index, "name": c.name}),
    pd.Index: _index,
    sp.Basic: _expression,
    ModuleType: lambda module: ("module", module.__name__),
}
READERS: dict[str, Callable] = {
    "table": _read_table,
    "column": lambda r: pd.Series(_array(r["values"]), r["index"], name=r["name"]),
    "index": _read_index,
    "expression": sp.sympify,
    "module": importlib.import_module,
    "distribution": _read_distribution,
    "code": _read_code,
}
