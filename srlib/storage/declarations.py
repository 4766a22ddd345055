"""Records of models, scores and priors: the public call that declares each."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np
import sympy as sp

from srlib.models.arrays import ARRAYS
from srlib.models.dependent import Dependent
from srlib.models.domains import Domain
from srlib.models.model import Model
from srlib.models.multivariate import Multivariate
from srlib.models.sphere import Directional
from srlib.priors.sequential import Sequential
from srlib.scores.base import Scaled
from srlib.scores.bregman import Bregman, LogScore, PseudoSpherical, Tsallis
from srlib.scores.composite import Block, Composite, Pairwise, PseudoLikelihood
from srlib.scores.crps import CRPS
from srlib.scores.hyvarinen import Hyvarinen
from srlib.scores.terms import GAMMA
from srlib.storage.values import Unreadable, as_code

_BY_FIELDS = (
    Block, Bregman, Composite, CRPS, Hyvarinen, LogScore, Pairwise, PseudoLikelihood,
    PseudoSpherical, Sequential, Tsallis,
)  # fmt: skip
_AS_GIVEN = ("params", "support", "normalised", "linear", "known", "dim", "name")
_FUNCTIONS = ("sample", "start", "quadrature", "margin")


def _by_fields(value: Any) -> tuple[str, Any]:
    if type(value) not in _BY_FIELDS:
        return as_code(value)
    options = {part.name: getattr(value, part.name) for part in fields(value) if part.init}
    if isinstance(value, Tsallis) and value.adaptive:
        options |= {"gamma": "auto", "efficiency": None}
    return "call", {"name": type(value).__name__, "args": (), "options": options}


def _called(record: dict[str, Any]) -> Any:
    declare = getattr(importlib.import_module("srlib"), record["name"])
    return declare(*record["args"], **record["options"])


def _model(model: Model) -> tuple[str, Any]:
    """A built-in model by its name. A user's own by its formulas, which outlast their lambdas."""
    if model._call:
        return "call", dict(zip(("name", "args", "options"), model._call, strict=True))

    def written(hooks: Any) -> dict[str, sp.Expr]:
        found = {key: hook for key, hook in hooks.items() if hook}
        arguments = {"peak": (), "power_integral": (GAMMA,)}
        return {k: sp.sympify(f(*arguments[k], **model.symbols)) for k, f in found.items()}

    record = {name: getattr(model, name) for name in (*_AS_GIVEN, *_FUNCTIONS)}
    record["formulas"] = written({"peak": model.peak, "power_integral": model.power_integral})
    return "model", record | {"log_density": model._declared, "log_scale": written(model.log_scale)}


def _read_model(record: dict[str, Any]) -> Model:
    def hook(expression: sp.Expr) -> Callable[..., sp.Expr]:
        def filled(*first: Any, **at: sp.Expr) -> sp.Expr:
            if first and isinstance(first[0], tuple):
                at |= {f"x_{j}": x for j, x in enumerate(first[0], 1)}
            elif first:
                at |= dict.fromkeys(("x", GAMMA.name), first[0])
            return expression.xreplace({s: at[s.name] for s in expression.free_symbols})

        return filled

    options = {name: record[name] for name in (*_AS_GIVEN, *_FUNCTIONS)}
    if not record["dim"]:  # for one response they are only shortcuts
        options = {k: v for k, v in options.items() if not isinstance(v, Unreadable)}
    options |= {name: hook(formula) for name, formula in record["formulas"].items()}
    options["log_scale"] = {name: hook(formula) for name, formula in record["log_scale"].items()}
    return Model(hook(record["log_density"]), **options)


def _multivariate(model: Multivariate) -> tuple[str, Any]:
    """A family with its columns. Once it has those, a user's own is stored by its formula."""
    family = model.unsized
    record: dict[str, Any] = {
        "columns": model.labels,
        "family": family if model.labels and family._call else None,
    }
    if family._call:
        return ("multivariate", record) if model.labels else _model(family)
    options = {name: getattr(family, name) for name in ("normalised", "name", "sample", "start")}
    record["options"] = options | family.declaration
    return "multivariate", record | {
        "density": model.log_density if model.labels else family.function
    }


def _read_multivariate(record: dict[str, Any]) -> Multivariate:
    columns = record["columns"]
    if family := record["family"]:
        return family.for_columns(columns)
    options, density = record["options"], record["density"]
    if not columns:
        return Multivariate(density, **options)

    def filled(x: tuple, **at: Any) -> sp.Expr:
        given = {f"x_{j}": symbol for j, symbol in enumerate(x, 1)} | at
        for name, kind in options["params"].items():
            if array := isinstance(kind, str) and ARRAYS.get(kind):
                entries = np.reshape(at[name], (len(x),) * array.ndim)[array.free(len(x))]
                given |= dict(zip(array.names(name, columns), entries, strict=True))
        return density.xreplace({symbol: given[symbol.name] for symbol in density.free_symbols})

    return Multivariate(filled, **options | {"dim": len(columns)}).for_columns(columns)


CLASSES = (*_BY_FIELDS, Scaled, Model, Directional, Multivariate, Dependent)
WRITERS: dict[Any, Callable] = {
    _BY_FIELDS: _by_fields,
    Scaled: lambda score: ("multiple", {"score": score.base, "factor": score.factor}),
    Multivariate: _multivariate,
    Model: _model,
    Domain: lambda domain: ("domain", vars(domain)),
}
READERS: dict[str, Callable] = {
    "call": _called,
    "multiple": lambda record: record["factor"] * record["score"],
    "model": _read_model,
    "multivariate": _read_multivariate,
    "domain": lambda record: Domain(**record),
}
