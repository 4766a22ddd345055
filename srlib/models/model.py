"""A model is a symbolic log density, with optional shortcuts for its integrals and draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, wraps
from typing import Any

import numpy as np
import sympy as sp

from srlib.branches import BRANCHING
from srlib.derivatives import compile_derivatives
from srlib.errors import InferenceError, check_choice, check_count, check_names, listing
from srlib.models.domains import PARAMETER_DOMAINS, POSITIVE, REAL, SUPPORTS, Domain, parse_domain
from srlib.models.rewriting import through_link, without_overflow

Values = dict[str, np.ndarray]
"""Maps each of a model's parameters to an array; the arrays broadcast together."""

MAX_DIM = 100
LINKS = {"identity": REAL, "log": POSITIVE, "logit": Domain(0.0, 1.0)}


class Model:
    """A parametric family, given by its log density.

    Parameters
    ----------
    log_density
        ``log_density(x, **params)`` returns a SymPy expression. With ``dim``, ``x`` is a tuple.
        It may have cases and sums, if it is smooth in the parameters. Where it is undefined, the
        density is zero. Censored observations have no density, and cannot be fitted.
    params
        Maps each name to ``"real"``, ``"positive"``, ``"angle"`` or ``(low, high)``.

        In a model of vectors, a parameter may be an array with an entry for each column: a
        ``"vector"``, a ``"positive vector"`` or an ``"angle vector"``. Or it may have one for each
        pair: a ``"matrix"``, or a ``"symmetric"`` one, which can be declared instead with a ``"zero
        diagonal"``, a ``"zero trace"`` or a ``"positive diagonal"``, or as ``"positive definite"``.
        ``log_density`` gets each as a SymPy ``Matrix``.
    support
        ``"real"``, ``"positive"``, ``(low, high)``, ``"circle"`` (radians), ``"counts"``,
        ``"binary"`` or, for a vector, ``"sphere"`` or a list with a support for each column.
    normalised
        False if ``log_density`` omits the normalising constant. In one dimension, a score that
        needs the constant gets it by quadrature.
    linear
        ``(name, link)``: the parameter that a formula drives, and ``"identity"``, ``"log"`` or
        ``"logit"``.
    known
        Further arguments of ``log_density`` that are given and not estimated, such as a number of
        trials. Maps each name to a number, to one value for each row or, for `regress`, to the
        name of a column. They are whole numbers for a model of counts, and otherwise real.
    sample
        ``sample(rng, size, **params)`` returns draws. Without it they come from numerical
        inversion.
    start
        ``start(x)`` returns a dict of robust first guesses, one for each sample on the first axis
        of ``x``. Without it srlib searches for them.
    power_integral
        ``power_integral(gamma, **params)`` returns the integral of the density to the power
        ``gamma`` as a SymPy expression. Without it quadrature serves.
    peak
        ``peak(**params)`` returns the largest log density as a SymPy expression. It sets the scale
        of a row's weight. Without it srlib searches for it.
    log_scale
        A dict with the ``power_integral`` and the ``peak`` of the density of log x, for
        ``Tsallis(log_scale=True)``. Without it they are found numerically.
    quadrature
        ``quadrature(loss, **params)`` takes arrays of shape (batch, 1) and returns the nodes and
        weights of a rule for expectations. It may use two facts to save nodes: ``loss.quadratic``,
        that the loss is quadratic in the data, and ``loss.isotropic``, that it sees a vector row
        only through its sum and its sum of squares.
    dim
        The length of a row, for vector data, at most 100. With arrays it may be left to the data.
        The log density is then enough: the default score is `Hyvarinen`, or `PseudoLikelihood` if
        every column is binary, and K and J come from the rows. ``sample`` adds simulation.

        A model with no arrays and one continuous support gets the model's own K and J, and every
        score and method, if it also has ``start``, and ``quadrature`` or ``sample``. With
        ``sample`` alone, expectations average 65,536 draws.
    margin
        ``margin(columns)`` returns the model of those columns of a row, for composite scores.
    name
        What summaries call the model.

    Examples
    --------
    >>> import srlib as sr, sympy as sp
    >>> rayleigh = sr.Model(
    ...     lambda x, s: sp.log(x / s**2) - x**2 / (2 * s**2),
    ...     params={"s": "positive"},
    ...     support="positive",
    ... )
    >>> fit = sr.fit(rayleigh, [1.0, 2.0, 2.0, 3.0], score=sr.LogScore())
    >>> fit.params.round(6).to_dict()
    {'s': 1.5}
    """

    def __new__(cls, *_: Any, **options: Any) -> Model:
        """A vector whose expectations srlib cannot take gets a class of its own."""
        kinds = cls.__subclasses__() if cls is Model else []
        return super().__new__(next((kind for kind in kinds if kind._takes(options)), cls))

    @staticmethod
    def _takes(options: Mapping[str, Any]) -> bool:
        """Whether this subclass serves a call of `Model` with these arguments."""
        return False

    def __init__(
        self,
        log_density: Callable[..., sp.Expr],
        *,
        params: Mapping[str, Any],
        support: Any = "real",
        normalised: bool = True,
        linear: tuple[str, str] | None = None,
        known: Mapping[str, Any] | None = None,
        sample: Callable[..., np.ndarray] | None = None,
        start: Callable[[np.ndarray], Values] | None = None,
        power_integral: Callable[..., sp.Expr] | None = None,
        peak: Callable[..., sp.Expr] | None = None,
        log_scale: Mapping[str, Callable[..., sp.Expr]] | None = None,
        quadrature: Callable[..., tuple[np.ndarray, np.ndarray]] | None = None,
        dim: int | None = None,
        margin: Callable[[tuple[int, ...]], Model] | None = None,
        name: str = "Model",
    ) -> None:
        self.params = parse_params(params)
        self.support = parse_domain("support", support, SUPPORTS)
        self.linear = _parse_linear(linear, self.params)
        self.dim = None if dim is None else check_count("dim", dim, 1, MAX_DIM)
        self.normalised, self.name = bool(normalised), name
        self.sample, self.start, self.margin = sample, start, margin
        if self.support.sphere and not dim:
            raise InferenceError(
                "A model on the sphere needs dim=, the length of its unit vectors."
            )
        self.power_integral, self.peak, self.quadrature = power_integral, peak, quadrature
        self.log_scale = check_names("log_scale", log_scale or {}, ["power_integral", "peak"])
        self.log_jacobian = sp.S.Zero  # added to the log density, if that is of transformed data
        self.known = dict(known or {})
        if clash := set(self.known) & set(self.params):
            raise InferenceError(f"{listing(clash)} is in both params and known. Drop one.")
        self.known_domain = self.support if self.support.discrete else REAL
        domains = self.params | dict.fromkeys(self.known, self.known_domain)
        self.symbols = {name: symbol_in(name, domain) for name, domain in domains.items()}
        self.links: dict[str, Domain] = {}  # the parameters that stand for their logs or logits
        self.kernel = self  # the model as it was declared, if quadrature supplies the constant
        labels = ["x"] if dim is None else [f"x_{j + 1}" for j in range(dim)]
        if clash := set(labels) & set(self.symbols):
            raise InferenceError(f"{listing(clash)} names the data. Rename that parameter.")
        self.x = tuple(symbol_in(label, self.support) for label in labels)
        self._call: tuple | None = None  # the public name and arguments of a built-in model
        self._declared = self._express(log_density, self.symbols)
        ranges = {self.symbols[name]: domain for name, domain in self.params.items()}
        self.log_density = without_overflow(self._declared, ranges)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.params)})"

    def _express(self, log_density: Callable[..., sp.Expr], arguments: dict) -> sp.Expr:
        try:
            result = log_density(self.x if self.dim else self.x[0], **arguments)
            if isinstance(result, sp.MatrixBase):  # as a quadratic form is
                (result,) = result
            expression = sp.sympify(result, strict=True)
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            hint = "Here x is a tuple, and sympy.Matrix(x) makes it a vector. " * bool(self.dim)
            raise InferenceError(
                f"log_density(x, {', '.join(arguments)}) must take SymPy symbols and return a "
                "SymPy expression. Use sympy.log, sympy.exp and sympy.Piecewise, not those of "
                f"NumPy, SciPy or math, nor `if`. {hint}It raised {type(error).__name__}: {error}"
            ) from error
        if expression.has(sp.Integral):
            raise InferenceError(
                "log_density holds an Integral. If it is the normalising constant, leave it out "
                "and declare normalised=False. Otherwise write it in closed form."
            )
        known = {*self.x, *self.symbols.values()}
        if foreign := expression.free_symbols - known:
            raise InferenceError(
                f"log_density uses {listing(sorted(map(str, foreign)))}, which it was not given. "
                "Add them to params or replace them with numbers."
            )
        if unused := known - expression.free_symbols:
            raise InferenceError(
                f"log_density does not depend on {listing(sorted(map(str, unused)))}. It must use "
                "the data and every name in params."
            )
        return expression

    @cached_property
    def location(self) -> str | None:
        """The parameter that only shifts the distribution, if there is one."""
        if self.support.edges or self.support.sphere:
            return None
        for name, domain in self.params.items():
            if domain.period == self.support.period and not domain.edges:
                symbol = self.symbols[name]
                shifted = self.log_density.xreplace({x: x + symbol for x in self.x})
                if not shifted.has(symbol) or not sp.expand_mul(shifted).has(symbol):
                    return name
        return None

    @property
    def predictor(self) -> str | None:
        """The parameter that the main formula drives, if it stands for its log or its logit."""
        return self.linear[0] if self.linear and self.linear[0] in self.links else None

    @cached_property
    def smooth(self) -> bool:
        """Whether the log density is one formula, with no cases or corners."""
        return not self.log_density.has(*BRANCHING)

    def columns(self, x: np.ndarray) -> list[np.ndarray]:
        """Split data into one array for each symbol of a row."""
        return [x[..., j] for j in range(self.dim)] if self.dim else [x]

    def logpdf(self, x: np.ndarray, values: Values) -> np.ndarray:
        """The log density of an array ``x``; minus infinity where it is undefined.

        ``values`` maps each parameter to a number, or to an array that broadcasts with ``x``.

        Examples
        --------
        >>> import numpy as np, srlib as sr
        >>> sr.Exponential().logpdf(np.array([1.0, 2.0]), {"rate": 1.0})
        array([-1., -2.])
        """
        kernel = compile_derivatives(self.log_density, (*self.x, *self.symbols.values()), self.x)
        result = kernel(*self.columns(x), *(values[name] for name in self.symbols))[()]
        return np.where(np.isnan(result), -np.inf, result)


def built_in[**Arguments, Made: Model](
    declare: Callable[Arguments, Made],
) -> Callable[Arguments, Made]:
    """Let the models that a public function declares be stored as the call to it."""

    @wraps(declare)
    def recorded(*args: Arguments.args, **options: Arguments.kwargs) -> Made:
        model = declare(*args, **options)
        model._call = declare.__name__, args, options
        return model

    return recorded


def rewritten(
    model: Model, rule: Callable[..., dict], params: Mapping[str, Any], **changes: Any
) -> Model:
    """The same family in new ``params``. ``rule(**symbols)`` maps old symbols to expressions."""

    def symbolic(hook: Callable[..., sp.Expr] | None) -> Any:
        return hook and (lambda *args, **at: hook(*args, **model.symbols).xreplace(rule(**at)))

    def old_values(at: Values) -> Values:
        inputs, arrays = tuple(new.symbols.values()), [at[name] for name in new.symbols]
        return {
            name: compile_derivatives(replaced[old], inputs, ())(*arrays)[()]
            if old in replaced
            else at[name]
            for name, old in model.symbols.items()
        }

    def numeric(hook: Callable[..., Any] | None) -> Any:
        return hook and (lambda *args, **at: hook(*args, **old_values(at)))

    options = {key: getattr(model, key) for key in ("support", "normalised", "linear", "known")}
    options |= {"sample": numeric(model.sample), "quadrature": numeric(model.quadrature)}
    options |= {"power_integral": symbolic(model.power_integral), "peak": symbolic(model.peak)}
    options |= {"log_scale": {key: symbolic(hook) for key, hook in model.log_scale.items()}}
    options |= {"name": model.name} | changes
    new = Model(symbolic(lambda x, **at: model.log_density), params=params, **options)
    replaced = rule(**new.symbols)
    return new


@lru_cache(maxsize=256)
def linked(model: Model, names: tuple[str, ...]) -> Model:
    """The same family, with each of ``names`` on the scale of its predictor."""
    if not (names and model.linear):
        return model
    reach = model.params | {model.linear[0]: LINKS[model.linear[1]]}
    if not (links := {name: reach[name] for name in names if reach[name].edges}):
        return model

    def rule(**at: sp.Symbol) -> dict[sp.Expr, sp.Expr]:
        rules = (through_link(model.symbols[name], links[name], at[name]) for name in links)
        return {old: new for each in rules for old, new in each.items()}

    params = model.params | dict.fromkeys(links, REAL)
    result = rewritten(model, rule, params, linear=(model.linear[0], "identity"))
    result.links = links
    return result


@lru_cache(maxsize=256)
def unlocated(model: Model) -> Model:
    """The same model, for a score whose expectations change when a location moves."""
    result = object.__new__(type(model))
    vars(result).update(vars(model), location=None)
    return result


def symbol_in(name: str, domain: Domain) -> sp.Symbol:
    """A symbol that SymPy knows to be positive or real."""
    if domain.low >= 0:
        return (
            sp.Symbol(name, nonnegative=True) if domain.discrete else sp.Symbol(name, positive=True)
        )
    return sp.Symbol(name, real=True)


def parse_params(params: Any) -> dict[str, Domain]:
    """Read a dict from parameters' names to their domains."""
    if not (isinstance(params, Mapping) and params and all(isinstance(p, str) for p in params)):
        raise InferenceError(
            'params must map names to domains, as in {"mu": "real", "sigma": "positive"}.'
        )
    if invalid := [name for name in params if not name.isidentifier()]:
        raise InferenceError(f"Rename {listing(invalid)}: parameters need valid Python names.")
    return {
        name: parse_domain(
            f"The domain of {name!r}, unless it is an array,", domain, PARAMETER_DOMAINS
        )
        for name, domain in params.items()
    }


def _parse_linear(linear: Any, params: dict[str, Domain]) -> tuple[str, str] | None:
    if linear is None:
        return None
    if not (isinstance(linear, tuple | list) and len(linear) == 2):
        raise InferenceError('linear must be a pair (name, link), as in ("mu", "identity").')
    name = check_choice("The name in linear", linear[0], params)
    link = check_choice("The link in linear", linear[1], LINKS)
    domain, reach = params[name], LINKS[link]
    if domain.low > reach.low or domain.high < reach.high or (domain.period and reach.edges):
        raise InferenceError(
            f"The {link} link can take {name!r} outside its domain. Use the identity for a real "
            "parameter or an angle, the log for a positive one and the logit for one in (0, 1)."
        )
    return name, link
