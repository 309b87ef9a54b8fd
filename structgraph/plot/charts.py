"""The matrix, the spectrum, convergence, a selection path and a race of solvers."""

from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.cluster.hierarchy import leaves_list, linkage

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice
from structgraph.plot.style import (
    LITERAL,
    as_result,
    axes,
    check_drawable,
    group_codes,
    weight_name,
)

NAMED_TICKS = 130  # more node names than this do not fit along a matrix
WALK = 6
SIZE = (5.0, 3.2)


def _plain(ax: Any, xlabel: str, ylabel: str) -> Any:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _leaf_positions(weights: Array) -> Array:
    """Each node's place in a dendrogram of where a few steps of a lazy random walk from it end."""
    degrees = weights.sum(axis=1)
    step = (weights + np.diag(np.where(degrees > 0, degrees, 1.0))) / np.where(
        degrees > 0, 2 * degrees, 1.0
    )[:, None]
    ends = np.sqrt(np.linalg.matrix_power(step, WALK))
    return np.argsort(leaves_list(linkage(ends, "ward", optimal_ordering=len(ends) <= 600)))


def matrix(fit: Any, *, groups: Any = None, ax: Any = None) -> Any:
    """Show the edge weights or partial correlations, with each cluster's nodes together.

    The nodes are ordered by `groups`, or else by component, and within each by hierarchical
    clustering of the graph.
    """
    result = as_result(fit)
    codes, names = group_codes(result, groups)
    check_drawable(result)
    order, p = np.lexsort((_leaf_positions(abs(result.adjacency).toarray()), codes)), len(codes)
    values = result.adjacency[order][:, order].toarray()
    side = float(np.clip(0.075 * p, 4.5, 9.0))
    ax = axes(ax, (side + 1.2, side))
    top = np.percentile(np.abs(values[values != 0]), 95) if values.any() else 1.0
    signed = values.min() < 0
    image = ax.imshow(
        values,
        cmap="RdBu" if signed else "Blues",
        vmin=-top * signed,
        vmax=top,
        interpolation="none",
    )
    label = weight_name(result)
    ax.figure.colorbar(image, ax=ax, shrink=0.6, label=label, extend="both" if signed else "max")
    ends = np.cumsum(sizes := np.bincount(codes))
    if not values.any():
        ax.text(0.5, 0.5, "no edges", transform=ax.transAxes, ha="center", va="center")
    for end in ends[:-1] if len(ends) <= 30 and values.any() else []:
        ax.axhline(end - 0.5, color="0.4", lw=0.5)
        ax.axvline(end - 0.5, color="0.4", lw=0.5)
    ticks: Any
    if p <= NAMED_TICKS:
        ticks, texts, font = np.arange(p), [result.nodes[i] for i in order], min(8, 52 * side / p)
    elif names:
        ticks, texts, font = ends - sizes / 2, names, 8
    else:
        return ax
    ax.set_xticks(ticks, map(str, texts), rotation=90, size=font, **LITERAL)
    ax.set_yticks(ticks, map(str, texts), size=font, **LITERAL)
    ax.tick_params(length=0)
    return ax


def spectrum(fit: Any, *, of: str = "matrix", ax: Any = None) -> Any:
    """Show the eigenvalues of the ``"matrix"``, its zeros marked, or of the ``"adjacency"``."""
    check_choice(of, "of", ("matrix", "adjacency"))
    result, ax = as_result(fit), axes(ax, SIZE)
    values = np.linalg.eigvalsh(result.matrix if of == "matrix" else result.adjacency.toarray())
    index, size = np.arange(1, len(values) + 1), float(np.clip(300 / len(values), 2, 5))
    ax.axhline(0, color="0.7", lw=0.6)
    ax.plot(index, values, "o", ms=size)
    if of == "matrix" and hasattr(result, "laplacian"):
        k = result.labels.max() + 1
        ax.plot(index[:k], values[:k], "o", ms=size + 1, color="C3", label=f"{k} zero")
        ax.legend(frameon=False, loc="lower right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _plain(ax, "index", "eigenvalue")


def convergence(fit: Any, *, ax: Any = None) -> Any:
    """Show the residual at each iteration of the outermost loop."""
    result, ax = as_result(fit), axes(ax, SIZE)
    residuals = np.maximum(result.residual_history if result.n_iter else [result.residual], 1e-16)
    ax.semilogy(np.arange(1, len(residuals) + 1), residuals, ".-" if len(residuals) < 60 else "-")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _plain(ax, "iteration", "optimality residual")


def path(selection: Any, *, ax: Any = None) -> Any:
    """Show a `Path`: its criterion, the mean degree, and the value that was chosen."""
    if not hasattr(selection, "table"):
        raise InputError("Expected a Path, from sg.path or an estimator's selection_.")
    table, ax = selection.table, axes(ax, SIZE)
    titles = {
        "cv_loss": "held-out negative log-likelihood",
        "ebic": "extended BIC",
        "description_length": "description length, in bits per step",
        "log_likelihood": "log-likelihood",
    }
    column = next(name for name in titles if name in table)
    ax.plot(table.index, table[column], "o-", ms=4)
    if table.index.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif table.index.min() > 0:
        ax.set_xscale("log")
    if selection.chosen is not None:
        ax.axvline(selection.chosen, color="C3", ls="--", lw=1)
    if "mean_degree" in table:
        twin = ax.twinx()
        twin.plot(table.index, table["mean_degree"], ":", color="0.4")
        twin.set_ylabel("mean degree (dotted)", color="0.4")
        twin.spines["top"].set_visible(False)
    return _plain(ax, selection.parameter, titles[column])


def comparison(table: Any, *, ax: Any = None) -> Any:
    """Show each solver's proven gap against seconds, from the table of `compare`."""
    ax, lines, names = axes(ax, SIZE), [], []
    for name, seconds, gap, objective in zip(
        table.index, table.seconds, table.gap, table.objective, strict=True
    ):
        rounding = 1e-15 * max(abs(np.nan_to_num(objective, posinf=0.0)), 1e-280)
        times, gaps = table.curves.get(name, ([seconds], [gap]))
        lines += ax.loglog(times, np.maximum(gaps, rounding), "o-", markevery=[-1])
        names.append(str(name) + ("" if np.isfinite(gap) else " (no gap)"))
    legend = ax.legend(lines, [" "] * len(lines), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **LITERAL)
    return _plain(ax, "seconds", "objective less the lower bound")
