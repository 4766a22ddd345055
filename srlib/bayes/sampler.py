"""Run emcee until the draws can be trusted, or say that they cannot."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np

from srlib.bayes.diagnostics import diagnose
from srlib.bayes.pilot import Pilot
from srlib.bayes.target import Target
from srlib.bayes.tuning import Proposal, tune
from srlib.errors import InferenceError

MAX_RHAT = 1.01
MAX_STORED = 2 * 10**8  # values in the chain
_MAX_WORK = 1500  # points scored for each effective draw
_LEAST_TIME = 1.15  # a pilot misses the rare points at which walkers stick
_ATTEMPTS = 4
_POOL = 2**13


class IndependenceMove(emcee.moves.Move):
    """A Metropolis-Hastings update from a fixed `Proposal`.

    Proposals do not depend on the walkers, so they are drawn, scored by emcee and screened in large
    pools. That spreads Python's overhead over thousands of points and leaves the chain's law as it
    was. ``steps_ahead`` says how many more steps a pool should serve.
    """

    def __init__(self, proposal: Proposal, k: int) -> None:
        self.proposal, self.steps_ahead = proposal, 1
        self._pool = np.empty((0, k + 3))
        self._log_prob: np.ndarray | float = np.nan
        self._log_weight = np.zeros(0)
        self._drawn = self._passed = 0

    @property
    def passing(self) -> float:
        """The share of the points drawn so far that passed the screen, and could be offered."""
        return max(self._passed, 1) / max(self._drawn, 1)

    def propose(self, model: Any, state: emcee.State) -> tuple[emcee.State, np.ndarray]:
        """Update every walker."""
        walkers = len(state.coords)
        if (self._log_prob != state.log_prob).any():  # another move has been made
            log_ratio = self._log_ratio(state.coords, state.log_prob)
            self._log_weight = np.maximum(log_ratio, 0)
        while len(self._pool) < walkers:
            self._fill(model, max(self.steps_ahead, 2) * walkers - len(self._pool))
        offered, self._pool = self._pool[:walkers], self._pool[walkers:]
        log_prob, log_weight, threshold = offered[:, -3:].T
        accepted = self._log_weight < threshold
        np.copyto(state.coords, offered[:, :-3], where=accepted[:, None])
        np.copyto(state.log_prob, log_prob, where=accepted)
        np.copyto(self._log_weight, log_weight, where=accepted)
        self._log_prob, self.steps_ahead = state.log_prob.copy(), self.steps_ahead - 1
        return state, accepted

    @np.errstate(invalid="ignore")
    def _log_ratio(self, v: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
        return log_prob - self.proposal.mixture.densities(v)[0] - self.proposal.log_ceiling

    def _fill(self, model: Any, wanted: int) -> None:
        """Add rows of a point, its log density, its log weight and the most that it can beat."""
        # emcee's own stream seeds each pool, which NumPy's newer generator draws twice as fast.
        rng = np.random.default_rng(model.random.randint(2**31, size=4))
        v = self.proposal.mixture.draw(min(int(wanted / self.proposal.passing) + 50, _POOL), rng)
        log_prob, _ = model.compute_log_prob_fn(v)
        log_ratio = self._log_ratio(v, log_prob)
        # The mixture gives its draws in order of component, so those that pass are shuffled.
        passed = rng.permutation(np.flatnonzero(log_ratio + rng.standard_exponential(len(v)) > 0))
        self._drawn, self._passed = self._drawn + len(v), self._passed + len(passed)
        log_weight = np.maximum(log_ratio[passed], 0)
        threshold = log_weight + rng.standard_exponential(len(passed))
        rows = np.vstack([v.T.take(passed, axis=1), log_prob[passed], log_weight, threshold])
        self._pool = np.concatenate([self._pool.T, rows], axis=1).T


@dataclass(frozen=True)
class Chain:
    """The user's parameters (k, walkers, steps), with their diagnostics."""

    values: np.ndarray
    ess: np.ndarray
    rhat: np.ndarray
    acceptance: float


def run(
    target: Target, pilot: Pilot, ess: int, rng: np.random.Generator, expect: Callable[[int], None]
) -> Chain:
    """Sample until each parameter has ``ess`` effective draws and an R-hat below `MAX_RHAT`.

    ``expect`` is told how many more evaluations of the density are planned.
    """
    proposal = tune(target, pilot)
    for attempt in range(_ATTEMPTS):
        # Where the mixture fits badly, differential evolution frees the walkers that it strands.
        local = attempt > 1 or proposal.time / proposal.passing > 30
        plan = _Plan.of(pilot.v.shape[1], ess, proposal, local=local)
        starts = pilot.v[rng.choice(len(pilot.v), plan.walkers, p=pilot.weights)]
        chain, v = _attempt(target, starts, plan, rng, expect)
        if shortfall(chain, ess) <= 1:
            return chain
        time = max(2.0, len(v) / np.nan_to_num(chain.ess, nan=1.0).min())
        if (work := time / proposal.passing) > _MAX_WORK:
            break
        # The walkers have shown where the mixture was thin.
        v = v[rng.choice(len(v), min(len(v), 20_000), replace=False)]
        even = np.full(len(v), 1 / len(v))
        mixture = proposal.mixture.defended(target).extended(v, even, 0.02).refitted(v, even)
        pilot = Pilot(v, even, target(v), pilot.log_mass, mixture)
        proposal = tune(target, pilot, least_ceiling=work / 2)
    raise untrusted(target, chain, ess)


def untrusted(target: Target, chain: Chain, ess: int) -> InferenceError:
    """The error for a chain that has not converged."""
    worst = int(np.argmax(np.nan_to_num(chain.rhat, nan=np.inf)))
    return InferenceError(
        f"The chain cannot be trusted: {target.calibration.objective.names[worst]!r} has R-hat "
        f"{chain.rhat[worst]:.3f} and {chain.ess[worst]:,.0f} effective draws, where {MAX_RHAT} "
        f"and {ess:,} are needed. The posterior may have narrow separate modes or very heavy "
        "tails. Narrow it with bounds= or a proper prior, or use a larger gamma."
    )


@dataclass(frozen=True)
class _Plan:
    """The size of a run. Each stored step is ``thin`` of emcee's."""

    proposal: Proposal
    ess: int
    walkers: int
    steps: int
    thin: int

    @classmethod
    def of(cls, k: int, ess: int, proposal: Proposal, *, local: bool) -> _Plan:
        """Plan a chain, with ``local`` moves between the proposal's if they are needed."""
        time = min(max(proposal.time, _LEAST_TIME), 6.0) if np.isfinite(proposal.time) else 6.0
        # R-hat squared is about 1 + 2 (time - 1) / steps even for a sound chain.
        steps = math.ceil(max(170 * (time - 1), 80))
        walkers = int(max(min(1.05 * ess * time / steps, 2048), 32, 2 * k + 2))
        steps = max(steps, math.ceil(ess * time / walkers))
        if local:  # four of the eight steps use the proposal, so each needs less of a screen
            lower = proposal.log_ceiling - math.log(4)
            proposal = proposal._replace(log_ceiling=lower, passing=min(4 * proposal.passing, 1))
        return cls(proposal, ess, walkers, steps, 8 if local else 1)


def _attempt(
    target: Target,
    starts: np.ndarray,
    plan: _Plan,
    rng: np.random.Generator,
    expect: Callable[[int], None],
) -> tuple[Chain, np.ndarray]:
    """One run with a frozen proposal, extended while that looks likely to be enough."""
    local, k = plan.thin > 1, starts.shape[1]
    independent = IndependenceMove(plan.proposal, k)
    moves = [independent, emcee.moves.DEMove()] if local else [independent]
    sampler = emcee.EnsembleSampler(plan.walkers, k, target, moves=moves, vectorize=True)
    # emcee ignores any other kind of seed, and silently uses NumPy's global state instead.
    state = emcee.State(starts, random_state=np.random.MT19937(rng.integers(2**63)).state)
    # The walkers start as importance draws from the target, so a short burn-in is enough.
    burn = 40 if local else 5
    steps = burn + plan.steps
    for _ in range(4):
        independent.steps_ahead = steps * plan.thin // len(moves)
        expect(int(independent.steps_ahead * plan.walkers * (1 / plan.proposal.passing + local)))
        state = sampler.run_mcmc(state, steps, thin_by=plan.thin, skip_initial_state_check=True)
        v = sampler.get_chain(discard=burn)
        # A point that the screen turned away was scored too, so it counts as a rejection.
        scored = (1 / independent.passing + local) / len(moves)
        chain = chain_of(target, v, float(sampler.acceptance_fraction.mean() / scored))
        lacking = shortfall(chain, plan.ess)
        steps = math.ceil(len(v) * (1.08 * min(lacking, 5) - 1))
        if not 1 < lacking < 5 or (len(v) + steps) * plan.walkers * k > MAX_STORED:
            break
    return chain, v.reshape(-1, k)


def chain_of(target: Target, v: np.ndarray, acceptance: float) -> Chain:
    """Label and diagnose the sampler's variables (steps, walkers, k)."""
    steps, walkers, k = v.shape
    point, _ = target.frame.to_point(np.ascontiguousarray(v.T).reshape(k, -1).T)
    objective = target.calibration.objective
    lines = objective.to_named(point).T
    values = objective.chart.from_line(lines.T).T.reshape(k, walkers, steps)
    ess, rhat = diagnose(lines.reshape(k, walkers, steps))
    return Chain(values, ess, rhat, acceptance)


def shortfall(chain: Chain, ess: int) -> float:
    """Roughly how many times longer the chain must be; R-hat² - 1 falls as 1 / length."""
    ratios = np.r_[ess / chain.ess, (chain.rhat**2 - 1) / (MAX_RHAT**2 - 1)]
    return float(np.nan_to_num(ratios, nan=np.inf).max())
