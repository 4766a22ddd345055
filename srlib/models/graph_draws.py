"""Draws (*size, d) from the models of many variables. Arrays have ``size``'s axes, or length 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import expit, log_ndtr, ndtri_exp, softmax

from srlib.errors import InferenceError

_SWEEPS = 200
_MAX_ENUMERATED = 12  # binary columns

Size = tuple[int, ...]


def _root(matrix: np.ndarray, name: str) -> np.ndarray:
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise InferenceError(
            f"{name} is not positive definite, so there is no distribution to draw from."
        ) from None


def normal(rng: np.random.Generator, size: Size, mean: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """The multivariate normal."""
    z = rng.standard_normal((*size, mean.shape[-1]))
    return mean + np.einsum("...ab,...b->...a", _root(cov, "cov"), z)


def gaussian(
    rng: np.random.Generator, size: Size, linear: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """The same, from its natural parameters."""
    undo = np.linalg.inv(_root(precision, "precision"))
    cov = undo.mT @ undo
    return normal(rng, size, (cov @ linear[..., None])[..., 0], cov)


def _gibbs(
    size: Size,
    coupling: np.ndarray,
    update: Callable[[int, np.ndarray], np.ndarray],
    feature: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """Run a chain for each draw. Column j sees the others through Σ coupling[j,k] feature(x[k])."""
    d = coupling.shape[-1]
    x, features = np.zeros((2, d, *size))
    others = np.moveaxis(coupling * (1 - np.eye(d)), (-2, -1), (0, 1))
    for j in [*range(d)] * _SWEEPS:
        x[j] = update(j, np.einsum("k...,k...->...", others[j], features))
        features[j] = feature(x[j])
    return np.moveaxis(x, 0, -1)


def truncated_gaussian(
    rng: np.random.Generator, size: Size, linear: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """The Gaussian graph on the positive orthant, by Gibbs sampling."""
    # Positive entries only lower the density there, so this is enough for it to have an integral.
    _root(np.where(np.eye(linear.shape[-1]), precision, np.minimum(precision, 0)), "precision")

    def update(j: int, pull: np.ndarray) -> np.ndarray:
        sd = precision[..., j, j] ** -0.5
        centre = (linear[..., j] - pull) * sd
        return sd * np.abs(centre - ndtri_exp(log_ndtr(centre) - rng.standard_exponential(size)))

    return _gibbs(size, precision, update)


def ising(
    rng: np.random.Generator, size: Size, field: np.ndarray, coupling: np.ndarray
) -> np.ndarray:
    """The Ising model: exactly if its states can be listed, and otherwise by Gibbs sampling."""
    if (d := field.shape[-1]) > _MAX_ENUMERATED:
        return _gibbs(
            size, coupling, lambda j, pull: rng.random(size) < expit(field[..., j] + pull)
        )
    states = np.indices((2,) * d, dtype=float).reshape(d, -1).T
    x = np.empty((*size, d))
    for sample, h, c in zip(x, field.reshape(-1, d), coupling.reshape(-1, d, d), strict=True):
        chances = softmax(states @ h + (states @ c * states).sum(axis=1) / 2)
        sample[:] = rng.choice(states, size[1:], p=chances)
    return x


def sine(
    rng: np.random.Generator, size: Size, mu: np.ndarray, kappa: np.ndarray, coupling: np.ndarray
) -> np.ndarray:
    """The sine model, by Gibbs sampling: each angle is von Mises given the rest."""

    def update(j: int, pull: np.ndarray) -> np.ndarray:
        return rng.vonmises(np.arctan2(pull, kappa[..., j]), np.hypot(pull, kappa[..., j]))

    return np.angle(np.exp(1j * (mu + _gibbs(size, coupling, update, np.sin))))


def bingham(rng: np.random.Generator, size: Size, concentration: np.ndarray) -> np.ndarray:
    """By rejection from the directions of a normal vector (Kent, Ganeiber and Mardia 2018)."""
    values, axes = np.linalg.eigh(concentration)
    falls, d = values[..., -1:] - values, values.shape[-1]
    b = np.ones_like(falls[..., :1])
    for _ in range(20):  # the best b solves Σ 1 / (b + 2 falls) = 1, but any is exact
        b *= (1 / (b + 2 * falls)).sum(axis=-1, keepdims=True)
    x, left = np.empty((*size, d)), np.full(size, True)
    while left.any():
        fall, own = (np.broadcast_to(each, (*size, each.shape[-1]))[left] for each in (falls, b))
        z = rng.standard_normal(fall.shape) / np.sqrt(1 + 2 * fall / own)
        x[left] = z = z / np.linalg.norm(z, axis=-1, keepdims=True)
        u, own = (fall * z**2).sum(axis=-1), own[:, 0]
        log_ratio = d / 2 * np.log((own + 2 * u) / d) - u + (d - own) / 2
        left[left] = log_ratio < -rng.standard_exponential(len(u))
    return np.einsum("...ab,...b->...a", axes, x)
