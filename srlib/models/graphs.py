"""The built-in models of many variables."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np
import sympy as sp
from scipy.special import logit

from srlib.errors import check_choice
from srlib.models import graph_draws
from srlib.models.cliques import Cliques
from srlib.models.model import Model, built_in
from srlib.models.multivariate import Multivariate

# Each function below lists terms over the columns j and the pairs a < b. It is given, for each
# array, the positions of its entries.
type Index = np.ndarray


def _gaussian(j: Index, a: Index, b: Index, linear: Index, precision: Index) -> Iterator[Cliques]:
    yield Cliques.of(lambda x, h, p: h * x - p * x**2 / 2, [j], [linear, precision[j, j]])
    yield Cliques.of(lambda x, y, p: -p * x * y, [a, b], [precision[a, b]])


def _ising(j: Index, a: Index, b: Index, field: Index, coupling: Index) -> Iterator[Cliques]:
    yield Cliques.of(lambda x, h: h * x, [j], [field])
    yield Cliques.of(lambda x, y, c: c * x * y, [a, b], [coupling[a, b]])


def _sine(
    j: Index, a: Index, b: Index, mu: Index, kappa: Index, coupling: Index
) -> Iterator[Cliques]:
    yield Cliques.of(lambda x, m, k: k * sp.cos(x - m), [j], [mu, kappa])
    yield Cliques.of(
        lambda x, y, m, n, c: c * sp.sin(x - m) * sp.sin(y - n),
        [a, b],
        [mu[a], mu[b], coupling[a, b]],
    )


def _bingham(j: Index, a: Index, b: Index, concentration: Index) -> Iterator[Cliques]:
    last = np.full(len(j) - 1, j[-1])  # its entry is minus the sum of the others
    yield Cliques.of(
        lambda x, y, c: c * (x**2 - y**2), [j[:-1], last], [concentration.diagonal()[:-1]]
    )
    yield Cliques.of(lambda x, y, c: 2 * c * x * y, [a, b], [concentration[a, b]])


def _mean_field(x: np.ndarray) -> dict[str, np.ndarray]:
    """A first guess at an Ising model, as if each column's discriminant were the normal one."""
    mean, eye = x.mean(axis=1).clip(1e-3, 1 - 1e-3), np.eye(x.shape[2])
    gaps = x - mean[:, None]
    coupling = -np.linalg.inv(gaps.mT @ gaps / x.shape[1] + 1e-3 * eye).clip(-2, 2) * (1 - eye)
    return {"field": logit(mean) - (coupling @ mean[..., None])[..., 0], "coupling": coupling}


def _normal_log_density(x: tuple, mean: sp.Matrix, cov: sp.Matrix) -> sp.Expr:
    gap = sp.Matrix(x) - mean
    return -(gap.dot(cov.LUsolve(gap)) + sp.log(cov.det()) + len(x) * sp.log(2 * sp.pi)) / 2


@built_in
@cache
def MultivariateNormal() -> Model:
    """The normal distribution of 2 to 50 columns, with the arrays ``mean`` and ``cov``.

    The default score is Tsallis, from a high-breakdown start. `Fit.diagnostics` gives each row's
    Mahalanobis ``distance``.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> fit = sr.fit(sr.MultivariateNormal(), np.log(sr.datasets.animals()))
    >>> fit.array("cov").shape
    (2, 2)
    >>> sorted(fit.diagnostics()["distance"].nlargest(3).index)
    ['Brachiosaurus', 'Dipliodocus', 'Triceratops']
    """
    return Multivariate(
        _normal_log_density,
        params={"mean": "vector", "cov": "positive definite"},
        sample=graph_draws.normal,
        elliptical=True,
        most=50,
        name="MultivariateNormal",
    )


@built_in
@cache
def GaussianGraph(support: str = "real") -> Model:
    """log q = linearᵀx - xᵀ precision x / 2, on the ``"real"`` line or the ``"positive"`` orthant.

    Two columns are independent given the rest just when their entry of ``precision`` is zero. The
    default score is Hyvärinen's, whose minimum solves linear equations. It is not robust.

    Examples
    --------
    >>> import srlib as sr
    >>> fit = sr.fit(sr.GaussianGraph(), sr.datasets.marks())
    >>> (1000 * fit.array("precision")).loc["ALG"].round(1).tolist()
    [-2.8, -4.8, 27.3, -7.1, -4.8]
    """
    real = check_choice("support", support, ("real", "positive")) == "real"
    return Multivariate(
        None,
        params={"linear": "vector", "precision": f"positive {'definite' if real else 'diagonal'}"},
        support=support,
        normalised=False,
        sample=graph_draws.gaussian if real else graph_draws.truncated_gaussian,
        cliques=_gaussian,
        name="GaussianGraph",
    )


@built_in
@cache
def Ising() -> Model:
    """Columns of 0 and 1, with log q = Σ field[j] x[j] + Σ coupling[j,k] x[j] x[k] over j < k.

    A coupling is the log odds ratio of two columns, given the rest. The default score is
    `PseudoLikelihood`.

    Examples
    --------
    >>> import srlib as sr
    >>> pairs = [[0, 0]] * 4 + [[0, 1]] * 2 + [[1, 0]] * 1 + [[1, 1]] * 3
    >>> round(float(sr.fit(sr.Ising(), pairs).params["coupling[0,1]"]), 4)  # log 6
    1.7918
    """
    return Multivariate(
        None,
        params={"field": "vector", "coupling": "zero diagonal"},
        support="binary",
        normalised=False,
        sample=graph_draws.ising,
        start=_mean_field,
        cliques=_ising,
        name="Ising",
    )


@built_in
@cache
def SineVonMises() -> Model:
    """Up to 30 angles in radians, with the arrays ``mu``, ``kappa`` and ``coupling``.

    With u = x - mu, log q = Σ kappa[j] cos u[j] + Σ coupling[j,k] sin u[j] sin u[k] over j < k. A
    coupling that is large against the kappas gives the density two modes. The default score is
    Hyvärinen's.

    Examples
    --------
    >>> import srlib as sr
    >>> sr.fit(sr.SineVonMises(), sr.datasets.tim8()).params.index.tolist()
    ['mu[phi]', 'mu[psi]', 'kappa[phi]', 'kappa[psi]', 'coupling[phi,psi]']
    """
    return Multivariate(
        None,
        params={"mu": "angle vector", "kappa": "positive vector", "coupling": "zero diagonal"},
        support="circle",
        normalised=False,
        sample=graph_draws.sine,
        cliques=_sine,
        most=30,
        name="SineVonMises",
    )


@built_in
@cache
def Bingham() -> Model:
    """Axes: unit vectors of up to 20 components, with log q = xᵀ concentration x.

    The density is the same at x and -x. Adding a constant to the diagonal changes nothing on the
    sphere, so ``concentration`` has trace zero, and its last diagonal entry is no parameter. The
    eigenvector of its largest eigenvalue is the modal axis. The default score is Hyvärinen's.

    Examples
    --------
    >>> import numpy as np, srlib as sr
    >>> axes = np.random.default_rng(1).normal(size=(200, 3)) * [3, 1, 1]
    >>> fit = sr.fit(sr.Bingham(), axes / np.linalg.norm(axes, axis=1, keepdims=True))
    >>> int(np.diag(fit.array("concentration")).argmax())
    0
    """
    return Multivariate(
        None,
        params={"concentration": "zero trace"},
        support="sphere",
        normalised=False,
        sample=graph_draws.bingham,
        cliques=_bingham,
        most=20,
        name="Bingham",
    )
