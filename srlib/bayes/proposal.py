"""A mixture of multivariate t distributions, which proposes draws and learns from their weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma, log, pi

import numpy as np

from srlib.bayes.target import Target

FEW = 12
"""With more parameters than this, a pilot has too few draws to fit several components."""


@dataclass(frozen=True)
class StudentT:
    """A multivariate t with a ``mean`` and a ``covariance``-like scale matrix."""

    mean: np.ndarray
    covariance: np.ndarray
    df: float

    @cached_property
    def _root(self) -> np.ndarray:
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def _whitener(self) -> np.ndarray:
        return np.linalg.inv(self._root)

    @cached_property
    def _log_constant(self) -> float:
        k, df = len(self.mean), self.df
        constant = lgamma((df + k) / 2) - lgamma(df / 2) - k / 2 * log(pi) + df / 2 * log(df)
        return float(constant - np.log(self._root.diagonal()).sum())

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (size, k)."""
        z = rng.standard_normal((len(self.mean), size))
        z *= np.sqrt(self.df / rng.chisquare(self.df, size))
        v = self._root @ z
        v += self.mean[:, None]
        return v.T

    def distance(self, v: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance of each row."""
        z = self._whitener @ (v.T - self.mean[:, None])
        return np.einsum("jb,jb->b", z, z)

    def logpdf(self, v: np.ndarray) -> np.ndarray:
        """The log density of each row."""
        power = (self.df + len(self.mean)) / 2
        return self._log_constant - power * np.log(self.df + self.distance(v))

    def refitted(self, v: np.ndarray, weights: np.ndarray) -> StudentT:
        """One EM step, held back towards the present fit where few draws carry weight."""
        k, total = len(self.mean), weights.sum()
        support = total**2 / (weights @ weights + 1e-300)
        if not support > 1:
            return self
        trust = support / (support + 2 * k)
        pull = weights * (self.df + k) / (self.df + self.distance(v))
        mean = pull @ v / pull.sum()
        gap = v.T - mean[:, None]
        covariance = trust * (gap * pull) @ gap.T / total + (1 - trust) * self.covariance
        return StudentT(self.mean + trust * (mean - self.mean), covariance, self.df)


@dataclass(frozen=True)
class Uniform:
    """Even draws from the target's box, to find mass that lies on a plateau."""

    target: Target

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draws (size, k)."""
        low, high = self.target.box
        named = low + (high - low) * rng.random((size, len(low)))
        return self.target.frame.from_point(self.target.calibration.objective.from_named(named))

    def logpdf(self, v: np.ndarray) -> np.ndarray:
        """The log density of each row."""
        target = self.target
        point, log_jacobian = target.frame.to_point(v)
        constant = np.log(target.frame.scale / (target.box[1] - target.box[0])).sum()
        constant += np.linalg.slogdet(target.calibration.objective.named_rows())[1]
        return np.where(target.contains(point), constant + log_jacobian, -np.inf)


@dataclass(frozen=True)
class Mixture:
    """Components with ``shares``: the ``fitted`` adapt, and the ``defensive`` cover the tails."""

    fitted: tuple[StudentT, ...]
    shares: np.ndarray
    defensive: tuple[StudentT | Uniform, ...] = ()

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws (size, k), grouped by component."""
        parts = self.fitted + self.defensive
        # rng.multinomial jumps where two shares are equal, so rounding would change every draw.
        uniform = rng.random(size)
        below = [np.count_nonzero(uniform < edge) for edge in np.cumsum(self.shares[:-1])]
        counts = zip(parts, np.diff([0, *below, size]), strict=True)
        return np.concatenate([part.draw(count, rng).T for part, count in counts], axis=1).T

    @np.errstate(all="ignore")
    def densities(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of each row, and each component's part of it (components, batch)."""
        parts = np.empty((len(self.shares), len(v)))
        for row, part, share in zip(parts, self.fitted + self.defensive, self.shares, strict=True):
            np.add(part.logpdf(v), np.log(share), out=row)
        parts -= (top := parts.max(axis=0))
        total = np.exp(parts, out=parts).sum(axis=0)
        parts *= 1 / total
        return top + np.log(total), parts

    def refitted(self, v: np.ndarray, weights: np.ndarray) -> Mixture:
        """One EM step on weighted draws."""
        v, weights = weighted(v, weights)
        parts = self.densities(v)[1] * weights
        fitted = tuple(part.refitted(v, own) for part, own in zip(self.fitted, parts, strict=False))
        shares = parts.sum(axis=1) + np.where(np.arange(len(parts)) < len(fitted), 0.01, 1e-12)
        return Mixture(fitted, shares / shares.sum(), self.defensive)

    def extended(self, v: np.ndarray, weights: np.ndarray, least: float) -> Mixture:
        """Add a component if the defensive ones alone reach ``least`` of the mass."""
        k, count = v.shape[1], len(self.fitted)
        if count >= 6 or k > FEW:
            return self
        v, weights = weighted(v, weights)
        uncovered = weights * self.densities(v)[1][count:].sum(axis=0)
        if uncovered.sum() < least:
            return self
        mean = uncovered @ v / uncovered.sum()
        covariance = ((v - mean).T * uncovered) @ (v - mean) / uncovered.sum()
        covariance += np.diag(0.05 * np.diag(covariance) + 1e-12)
        shares = np.r_[uncovered.sum(), self.shares]
        fitted = (StudentT(mean, covariance, 5.0 + k), *self.fitted)
        return Mixture(fitted, shares / shares.sum(), self.defensive)

    def lightened(self) -> Mixture:
        """Give the fitted components tails that are nearer to the normal's."""
        return replace(self, fitted=tuple(replace(part, df=5 * part.df) for part in self.fitted))

    def split(self) -> Mixture:
        """Halve each fitted component along its longest axis, so as to follow a curved ridge."""
        halves = []
        for part in self.fitted:
            lengths, axes = np.linalg.eigh(part.covariance)
            arm = 0.8 * np.sqrt(lengths[-1]) * axes[:, -1] * np.sign(axes[:, -1].sum())
            narrower = part.covariance - np.outer(arm, arm)
            halves += [StudentT(part.mean + side * arm, narrower, part.df) for side in (-1, 1)]
        own, tails = np.split(self.shares, [len(self.fitted)])
        return Mixture(tuple(halves), np.r_[np.repeat(own / 2, 2), tails], self.defensive)

    def defended(self, target: Target) -> Mixture:
        """Set the defensive components: heavy-tailed copies of the whole fit, and the uniform.

        Long tails mostly run along the target's ridges, so those get copies of their own.
        """
        own = self.shares[: len(self.fitted)]
        shares, means = own / own.sum(), np.array([part.mean for part in self.fitted])
        gaps = means - shares @ means
        whole = np.tensordot(shares, [part.covariance for part in self.fitted], 1)
        whole += (gaps.T * shares) @ gaps
        ridges = [
            1.5 * whole + 150 * whole[j, j] * np.outer(way, way) for j, way in target.ridges()
        ]
        shapes = [3 * whole, 36 * whole, *ridges[:4]]
        wide = tuple(StudentT(shares @ means, shape, 3.0) for shape in shapes)
        tails = np.full(len(wide) + 1, np.clip(1 - own.sum(), 0.2, 0.7) / (len(wide) + 1))
        return Mixture(
            self.fitted, np.r_[shares * (1 - tails.sum()), tails], (*wide, Uniform(target))
        )


def weighted(v: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop the draws that have no weight, which may lie at infinity."""
    return v.T.compress(weights > 0, axis=1).T, weights[weights > 0]


def seed_mixture(modes: list[tuple[np.ndarray, np.ndarray]]) -> Mixture:
    """Start from (mean, covariance) pairs; the first is split in two, to learn a skew."""
    (mean, covariance), k = modes[0], len(modes[0][0])
    shifts = [-0.3, 0.9] if k <= FEW else [0.0]
    modes = [(mean + shift * covariance[-1], covariance) for shift in shifts] + modes[1:]
    components = tuple(StudentT(mean, 1.2 * covariance, 5.0 + k) for mean, covariance in modes)
    return Mixture(components, np.full(len(modes), 1 / len(modes)))
