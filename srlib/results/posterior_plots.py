"""Pictures of a posterior's draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator

from srlib.models.domains import Domain
from srlib.results.figures import ShownOnce, panels

_MOST = 8


def plot_posterior(
    values: np.ndarray, known: Sequence[str], domains: Sequence[Domain], names: Any
) -> Figure:
    """Marginals on the diagonal, pairs below it, and traces in the last column."""
    names = panels(names, known, _MOST)
    chosen = [known.index(name) for name in names]
    chains, domains = values[chosen], [domains[j] for j in chosen]
    k, flat = len(names), chains.reshape(len(names), -1)
    spans = np.quantile(flat, [0.001, 0.999], axis=1).T
    side = max(1.1, 6 / (k + 1.3))
    figure, axes = plt.subplots(
        k, k + 1, figsize=(side * (k + 1.3), 0.85 * side * k + 0.4), squeeze=False,
        layout="constrained", width_ratios=[1] * k + [1.3], FigureClass=ShownOnce,
    )  # fmt: skip
    for i, j in np.ndindex(k, k + 1):
        ax: Any = axes[i, j]
        if i < j < k:
            ax.remove()
            continue
        if j == k:
            ax.plot(chains[i, :3].T, linewidth=0.5, alpha=0.8)
            ax.set_xlabel("step" if i == k - 1 else "")
            ax.xaxis.set_major_locator(MaxNLocator(3))
        elif j == i:
            ax.hist(flat[i], bins=32, range=tuple(spans[i]), histtype="stepfilled", alpha=0.7)
            for limit in np.quantile(flat[i], [0.025, 0.975]):
                ax.axvline(limit, color="0.3", linewidth=0.8, linestyle="--")
            ax.set(xlim=spans[i], yticks=[], ylabel="density" if i == 0 else "")
            if i < k - 1:
                ax.set_title(names[i], loc="center", fontsize="medium", parse_math=False)
        else:
            ax.hist2d(flat[j], flat[i], bins=26, range=[spans[j], spans[i]], cmap="Blues", cmin=1)
        if j < k:
            ax.set_xlabel(names[j] if i == k - 1 else "", parse_math=False)
            _mark(ax.xaxis, domains[j], spans[j])
            ax.tick_params(axis="x", labelrotation=45 * (k > 3))
        if i != j:
            ax.set_ylabel(names[i] if j in (0, k) else "", parse_math=False)
            _mark(ax.yaxis, domains[i], spans[i])
        ax.tick_params(labelsize="small", labelbottom=i == k - 1, labelleft=j in (0, k))
        ax.grid(visible=False)
    figure.align_xlabels()
    return figure


def _mark(axis: Any, domain: Domain, span: np.ndarray) -> None:
    """Set a few ticks. An angle's axis is unbroken, and may pass a half turn as intervals do."""
    axis.set_major_locator(MaxNLocator(3))
    if domain.period == 360:
        axis.set_major_formatter(
            FuncFormatter(lambda value, _: f"{value:z.10g}°".replace("-", "−"))
        )
    if domain.period and np.ptp(span) > domain.period / 2:
        axis.set_major_locator(MultipleLocator(domain.period / 4))
        if domain.period == 2 * np.pi:
            axis.set_major_formatter(
                FuncFormatter(lambda value, _: _in_pi(round(2 * value / np.pi)))
            )


def _in_pi(quarter_turns: int) -> str:
    count, half = (quarter_turns, "/2") if quarter_turns % 2 else (quarter_turns // 2, "")
    multiple = {1: "", -1: "−"}.get(count, str(count).replace("-", "−"))
    return f"{multiple}π{half}" if count else "0"


def plot_check(y: np.ndarray, replicated: np.ndarray, name: str) -> Figure:
    """The data's quantiles among their replicates': as they are, and less the median one."""
    places = np.unique(np.linspace(0, len(y) - 1, 500).round().astype(int))
    observed, shares = np.sort(y)[places], (places + 0.5) / len(y)
    lower, middle, upper = np.quantile(np.sort(replicated)[:, places], [0.025, 0.5, 0.975], axis=0)
    outside = (observed < lower) | (observed > upper)
    figure, axes = plt.subplots(1, 2, figsize=(7, 3.3), layout="constrained", FigureClass=ShownOnce)
    for ax, base, label in zip(
        axes, (0, middle), (name, "less the replicates' median"), strict=True
    ):
        band = {"alpha": 0.25, "linewidth": 0, "label": "95% of replicates"}
        ax.fill_between(shares, lower - base, upper - base, **band)
        gaps = observed - base
        ax.plot(shares[~outside], gaps[~outside], "k.", markersize=4, label="data")
        ax.plot(shares[outside], gaps[outside], "C1D", markersize=4, label="data outside the band")
        ax.set_xlabel("share of rows below")
        ax.set_ylabel(label, parse_math=False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure
