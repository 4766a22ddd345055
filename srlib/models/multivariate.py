"""Models of a row of many values, which take its length from the data and need no constant."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from srlib.errors import InferenceError, check_count, listing
from srlib.models.arrays import ARRAYS, Array
from srlib.models.cliques import Cliques, cliques_of
from srlib.models.domains import REAL, SUPPORTS, Domain, parse_domain
from srlib.models.model import MAX_DIM, Model, Values, parse_params, symbol_in

MAX_PARAMETERS = 5200  # a graph on 100 columns; each square array then takes 200 MB


class Multivariate(Model):
    """What `Model` returns for a vector whose expectations srlib cannot take.

    `for_columns` gives it a length, and turns each array into its entries. A built-in one lists its
    ``cliques`` in place of a log density. It is ``elliptical`` if it is the normal distribution.
    """

    def __init__(
        self,
        log_density: Callable[..., Any] | None,
        *,
        params: Mapping[str, Any],
        support: Any = "real",
        normalised: bool = True,
        sample: Callable[..., np.ndarray] | None = None,
        start: Callable[[np.ndarray], Values] | None = None,
        dim: int | None = None,
        name: str = "Model",
        cliques: Callable[..., Iterable[Cliques]] | None = None,
        elliptical: bool = False,
        most: int = MAX_DIM,
        **others: Any,
    ) -> None:
        if given := [key for key, value in others.items() if value is not None]:
            raise InferenceError(
                f"A model that has arrays, discrete or mixed columns, or no start= and sample=, "
                f"is fitted from its log density alone. Leave out {listing(given)}."
            )
        arrays = {key: ARRAYS[kind] for key, kind in _items(params) if _is_array(kind)}
        self.params = parse_params(dict(params) | dict.fromkeys(arrays, REAL) if arrays else params)
        self.kinds: dict[str, Array | Domain] = self.params | arrays
        self.declaration = {"params": dict(params), "support": support, "dim": dim}
        self.supports = _parse_supports(support)
        self.support = self.supports[0] if len(set(self.supports)) == 1 else REAL
        self.dim = None if dim is None else check_count("dim", dim, 1, MAX_DIM)
        self.normalised, self.name, self.sample, self.start = bool(normalised), name, sample, start
        self.function, self._cliques, self.elliptical, self._most = (
            log_density,
            cliques,
            elliptical,
            most,
        )
        self.linear = self.margin = self.power_integral = self.peak = self.quadrature = None
        self.known, self.links, self.log_jacobian = {}, {}, sp.S.Zero
        self.labels: tuple[Any, ...] = ()
        self.unsized, self._call = self, None
        self._sized: dict[tuple[str, ...], Multivariate] = {}
        vars(self).update(location=None, smooth=True)
        if self.dim:  # a mistake in the formula is then found at once
            _ = self.for_columns(range(self.dim)).cliques

    @staticmethod
    def _takes(options: Mapping[str, Any]) -> bool:
        support = options.get("support", "real")
        if _by_column(support) or any(_is_array(kind) for _, kind in _items(options.get("params"))):
            return True
        integrable = options.get("start") and (options.get("quadrature") or options.get("sample"))
        discrete = parse_domain("support", support, SUPPORTS).discrete
        return options.get("dim") is not None and (discrete or not integrable)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.kinds)})"

    def for_columns(self, labels: Iterable[Any]) -> Multivariate:
        """The same family for rows with these columns."""
        labels, family = tuple(labels), self.unsized
        if (key := tuple(map(repr, labels))) not in family._sized:
            family._check_columns(labels)
            sized = object.__new__(Multivariate)
            vars(sized).update(vars(family), labels=labels, dim=len(labels))
            sized._lay_out()
            family._sized[key] = sized
        return family._sized[key]

    def _check_columns(self, labels: tuple[Any, ...]) -> None:
        wanted, d = self.dim or (len(self.supports) > 1 and len(self.supports)), len(labels)
        if (wanted and d != wanted) or not (wanted or 2 <= d <= self._most):
            raise InferenceError(
                f"{self.name} takes {wanted or f'2 to {self._most}'} values in each row, and x has "
                f"{d:,}. Select the columns to use; each row is one observation."
            )
        if len(set(map(str, labels))) < d:
            raise InferenceError("Several columns of x have one name. Give them different names.")

    def _lay_out(self) -> None:
        self.params, self.places = {}, {}
        self.supports = self.supports * (len(self.labels) // len(self.supports))
        for name, kind in self.kinds.items():
            entries = {name: kind}
            if isinstance(kind, Array):
                entries = dict.fromkeys(kind.names(name, self.labels), kind.domain)
            self.places[name] = np.arange(len(entries)) + len(self.params)
            self.params |= entries  # type: ignore[arg-type]
        if len(self.params) > MAX_PARAMETERS:
            raise InferenceError(
                f"With {self.dim} columns {self.name} has {len(self.params):,} parameters, and "
                f"srlib takes at most {MAX_PARAMETERS:,}. Use fewer columns."
            )

    def arrays(self, entries: np.ndarray) -> Values:
        """Turn all the parameters (..., count) into the declared numbers and arrays."""
        return {
            name: kind.filled(entries[..., self.places[name]], len(self.labels))
            if isinstance(kind, Array)
            else entries[..., self.places[name][0]]
            for name, kind in self.kinds.items()
        }

    def entries(self, arrays: Mapping[str, Any]) -> np.ndarray:
        """Invert `arrays`, for a batch on the first axis."""
        parts = [
            np.asarray(arrays[name])[(..., *kind.free(len(self.labels)))]
            if isinstance(kind, Array)
            else np.asarray(arrays[name])[..., None]
            for name, kind in self.kinds.items()
        ]
        return np.concatenate(parts, axis=-1, dtype=float)

    def matrices(self, **traits: Any) -> list[str]:
        """The names of the symmetric matrices that have these ``traits``."""
        return [
            name
            for name, kind in self.kinds.items()
            if isinstance(kind, Array) and kind.symmetric and traits.items() <= vars(kind).items()
        ]

    @cached_property
    def positions(self) -> Values:
        """For each array, where each of its free entries stands among the parameters."""
        return self.arrays(np.arange(len(self.params)))

    @cached_property
    def positive(self) -> np.ndarray:
        """Which parameters must be positive, the diagonals of matrices included."""
        positive = np.array([d.low == 0 and d.edges == 1 for d in self.params.values()])
        for name in self.matrices(diagonal="positive"):
            positive[self.positions[name].diagonal()] = True
        return positive

    @cached_property
    def x(self) -> tuple[sp.Symbol, ...]:  # type: ignore[override]
        """A symbol for each column."""
        if not (self.labels or self.dim):
            raise InferenceError(
                f"{self.name} takes its length from the data. For its formula, first call "
                "for_columns() with the names of some columns."
            )
        supports = self.for_columns(self.labels or range(self.dim or 0)).supports
        return tuple(symbol_in(f"x_{j}", support) for j, support in enumerate(supports, 1))

    @cached_property
    def symbols(self) -> dict[str, sp.Symbol]:  # type: ignore[override]
        """A symbol for each parameter."""
        return {name: symbol_in(name, domain) for name, domain in self.params.items()}

    @cached_property
    def log_density(self) -> sp.Expr:  # type: ignore[override]
        """The log density as one expression."""
        x, theta, function = self.x, tuple(self.symbols.values()), self.function
        if not self.labels:
            return self.for_columns(range(len(x))).log_density
        if function is None:
            return sp.Add(*(term for each in self.cliques for term in each.written_out(x, theta)))
        arrays = self.arrays(np.array(theta, dtype=object))
        return self._express(
            function, {k: sp.Matrix(v) if v.ndim else v[()] for k, v in arrays.items()}
        )

    @cached_property
    def cliques(self) -> list[Cliques]:
        """The terms of the log density."""
        if self._cliques is None:
            return cliques_of(self.log_density, self.x, tuple(self.symbols.values()))
        d = len(self.labels)
        return list(self._cliques(np.arange(d), *np.triu_indices(d, 1), **self.positions))


def _items(params: Any) -> Iterable[tuple[str, Any]]:
    return params.items() if isinstance(params, Mapping) else ()


def _is_array(kind: Any) -> bool:
    return isinstance(kind, str) and kind in ARRAYS


def _by_column(support: Any) -> bool:
    """A pair of numbers is one interval, and any other list has an entry for each column."""
    return isinstance(support, list | tuple) and any(
        isinstance(each, Sequence | Domain) for each in support
    )


def _parse_supports(support: Any) -> tuple[Domain, ...]:
    listed = support if _by_column(support) else [support]
    supports = tuple(parse_domain("support", each, SUPPORTS) for each in listed)
    if len(supports) > 1 and any(each.sphere for each in supports):
        raise InferenceError('A sphere is the support of a whole row. Write support="sphere".')
    return supports
