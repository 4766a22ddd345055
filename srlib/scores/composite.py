"""Composite scores: sums of scores over margins or conditionals of a vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from numbers import Integral
from typing import Any

import sympy as sp

from srlib.errors import InferenceError, check_number
from srlib.models.model import Model
from srlib.scores.base import Score, Wrapper, check_score
from srlib.scores.bregman import LogScore
from srlib.scores.terms import GAMMA, Term, margin_of


def _columns(given: Any) -> tuple[int, ...]:
    columns = (given,) if isinstance(given, Integral) else given
    if hasattr(columns, "__len__") and all(
        isinstance(j, Integral) and int(j) >= 0 for j in columns
    ):
        return tuple(int(j) for j in columns)
    raise InferenceError(f"A block lists column positions from 0, as in (0, 1), not {given!r}.")


@dataclass(frozen=True)
class Block:
    """Some ``columns`` of a row, conditional on the ``given`` ones, perhaps with their own score.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.Block([1], given=[0])
    Block(columns=(1,), given=(0,), score=None)
    """

    columns: Sequence[int]
    given: Sequence[int] = field(default=(), kw_only=True)
    score: Score | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _columns(self.columns))
        object.__setattr__(self, "given", _columns(self.given))
        used = [*self.columns, *self.given]
        if not self.columns or len(set(used)) < len(used):
            raise InferenceError(f"A block needs at least one column, and none twice: {self}.")
        if self.score is not None and check_score(self.score).efficiency:
            raise InferenceError(
                "Efficiency belongs to the whole composite. Give this block's score a gamma, or "
                "pass the score as base."
            )


class _OverBlocks(Wrapper):
    def _blocks(self, model: Model) -> Sequence[Block]:
        raise NotImplementedError

    def term(self, model: Model, given: int = 0) -> Term:
        raise InferenceError("A composite score cannot score a block. List its blocks directly.")

    def terms(self, model: Model) -> list[Term]:
        # Blocks with the same margin and score share one compiled loss.
        alike = defaultdict(list)
        for block in self._blocks(model):
            columns = (*block.columns, *block.given)
            if model.dim and max(columns) >= model.dim:
                raise InferenceError(
                    f"The block {columns} does not fit rows of {model.dim} values, whose "
                    f"positions run from 0 to {model.dim - 1}."
                )
            alike[margin_of(model, columns), len(block.given), block.score].append(columns)
        return [
            replace(_block_term(margin, given, own, self.base), blocks=tuple(blocks))
            for (margin, given, own), blocks in alike.items()
        ]


def _block_term(margin: Model, given: int, own: Score | None, base: Score) -> Term:
    if own is None:
        return base.term(margin, given)
    term, gamma = own.term(margin, given), {GAMMA: sp.Rational(own.gamma or 1)}
    parts = {name: getattr(term, name) for name in ("loss", "floor", "log_weight")}
    return replace(term, **{k: v.xreplace(gamma) for k, v in parts.items() if v is not None})


@dataclass(frozen=True)
class Composite(_OverBlocks):
    """The sum of ``base`` over ``blocks``: tuples of column positions, or `Block` records.

    Examples
    --------
    >>> import srlib as sr
    >>> rails = sr.datasets.rail()["travel"].to_numpy().reshape(6, 3)
    >>> steps = [sr.Block([j], given=[j - 1]) for j in (1, 2)]
    >>> chain = sr.Composite([(0,), *steps])
    >>> fit = sr.fit(sr.EquicorrelatedNormal(3), rails, score=chain)
    >>> round(float(fit.params["rho"]), 2)
    0.96
    """

    blocks: Sequence[Any]
    base: Score = field(default_factory=LogScore)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            blocks = tuple(b if isinstance(b, Block) else Block(b) for b in self.blocks)
        except TypeError:
            blocks = ()
        if not blocks:
            raise InferenceError("Composite needs a list of blocks, as in [(0, 1), (1, 2)].")
        object.__setattr__(self, "blocks", blocks)

    def __str__(self) -> str:
        return f"Composite({len(self.blocks)} blocks, base={self.base})"

    def _blocks(self, model: Model) -> Sequence[Block]:
        return self.blocks


@dataclass(frozen=True, repr=False)
class Pairwise(_OverBlocks):
    """The sum of ``base`` over every pair of columns, or of rows that the model correlates.

    ``within`` keeps the pairs that are at most so far apart: in the units of a `GaussianField`'s
    coordinates, in the steps of an `AR1` (by default 1), or in positions along a row.

    Examples
    --------
    >>> import srlib as sr
    >>> theta = {"mu": 0, "sigma": 1, "rho": 0.5}
    >>> K = sr.information(sr.EquicorrelatedNormal(4), sr.Pairwise(), theta).K
    >>> round(float(K.loc["mu", "mu"]), 9)
    8.0
    """

    base: Score = field(default_factory=LogScore)
    within: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None:
            object.__setattr__(self, "within", check_number("within", self.within, 0))

    def __repr__(self) -> str:
        near = "" if self.within is None else f", within={self.within:.5g}"
        return f"Pairwise(base={self.base!r}{near})"

    def _blocks(self, model: Model) -> Sequence[Block]:
        pairs = combinations(range(max(model.dim or 2, 2)), 2)
        if not (blocks := [Block((a, b)) for a, b in pairs if b - a <= (self.within or b)]):
            raise InferenceError("Neighbouring columns are 1 apart. Give within=1 or more.")
        return blocks


@dataclass(frozen=True)
class PseudoLikelihood(_OverBlocks):
    """The sum of ``base`` over the columns, each given all the others.

    The normalising constant cancels from every such conditional. With the log score this is the
    pseudo-likelihood of Besag (1975). On binary columns, ``base=Brier()`` is the ratio matching of
    Hyvärinen (2007), and ``base=Tsallis()`` is robust, with gamma = 1.2245. The columns must be
    binary unless the model has margins.

    Examples
    --------
    >>> import srlib as sr
    >>> pairs = [[0, 0]] * 4 + [[0, 1]] * 2 + [[1, 0]] * 1 + [[1, 1]] * 3
    >>> fit = sr.fit(sr.Ising(), pairs, score=sr.PseudoLikelihood(base=sr.Brier()))
    >>> round(float(fit.params["coupling[0,1]"]), 4)  # log 6
    1.7918
    """

    base: Score = field(default_factory=LogScore)

    def _blocks(self, model: Model) -> Sequence[Block]:
        columns = range(max(model.dim or 2, 2))
        return [Block([j], given=[k for k in columns if k != j]) for j in columns]
