"""Inference with proper scoring rules: robust fits, accurate intervals and calibrated posteriors.

Examples
--------
>>> import srlib as sr
>>> fit = sr.regress("Y ~ X1 + X2 + X3", sr.datasets.salinity())
>>> fit.posterior(rng=1).draws.columns.tolist()
['Intercept', 'X1', 'X2', 'X3', 'sigma']
"""

from srlib import datasets, storage  # noqa: F401  (storage tells pickle what to write)
from srlib.comparison import compare
from srlib.errors import InferenceError
from srlib.fitting import fit, regress
from srlib.inference.hypotheses import Test
from srlib.models.catalogue import (
    EquicorrelatedNormal,
    Exponential,
    LogGamma,
    Normal,
    NormalParabola,
    VonMises,
)
from srlib.models.counts import BetaBinomial, Binomial, NegativeBinomial, Poisson
from srlib.models.dependent import AR1, GaussianField, RandomIntercept
from srlib.models.graphs import Bingham, GaussianGraph, Ising, MultivariateNormal, SineVonMises
from srlib.models.model import Model
from srlib.models.responses import GEV, Gamma, Gumbel, StudentT, Weibull
from srlib.models.sphere import VonMisesFisher
from srlib.priors.sequential import Sequential
from srlib.results.fit import Fit
from srlib.results.monitoring import Monitor
from srlib.results.posterior import Posterior
from srlib.results.region import Region
from srlib.results.report import Summary, Table
from srlib.scores.base import Score
from srlib.scores.bregman import Bregman, Brier, LogScore, PseudoSpherical, Tsallis
from srlib.scores.composite import Block, Composite, Pairwise, PseudoLikelihood
from srlib.scores.crps import CRPS
from srlib.scores.hyvarinen import Hyvarinen
from srlib.simulation import coverage
from srlib.theory.divergence import expected_divergence
from srlib.theory.exact import ExactPosterior, exact_posterior
from srlib.theory.godambe import Information, information
from srlib.theory.higher_terms import HigherOrder, higher_order
from srlib.theory.priors import ChiSquareGradient, chi2_gradient, log_prior
from srlib.theory.series import Expansion, expansion

__all__ = [
    "AR1",
    "CRPS",
    "GEV",
    "BetaBinomial",
    "Bingham",
    "Binomial",
    "Block",
    "Bregman",
    "Brier",
    "ChiSquareGradient",
    "Composite",
    "EquicorrelatedNormal",
    "ExactPosterior",
    "Expansion",
    "Exponential",
    "Fit",
    "Gamma",
    "GaussianField",
    "GaussianGraph",
    "Gumbel",
    "HigherOrder",
    "Hyvarinen",
    "InferenceError",
    "Information",
    "Ising",
    "LogGamma",
    "LogScore",
    "Model",
    "Monitor",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "NormalParabola",
    "Pairwise",
    "Poisson",
    "Posterior",
    "PseudoLikelihood",
    "PseudoSpherical",
    "RandomIntercept",
    "Region",
    "Score",
    "Sequential",
    "SineVonMises",
    "StudentT",
    "Summary",
    "Table",
    "Test",
    "Tsallis",
    "VonMises",
    "VonMisesFisher",
    "Weibull",
    "chi2_gradient",
    "compare",
    "coverage",
    "datasets",
    "exact_posterior",
    "expansion",
    "expected_divergence",
    "fit",
    "higher_order",
    "information",
    "log_prior",
    "regress",
]
