"""The spectrum, convergence, a selection path and a race of solvers."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice
from structgraph.plot.sources import DrawablePath, as_result
from structgraph.plot.style import axes, set_literal_texts

SIZE = (5.0, 3.2)  # inches
WIDTH_IN_POINTS = 300  # about, which the markers of a spectrum share
MARKER_SIZES = (2, 5)
FEW_POINTS = 60  # more than these run together as dots
# A logarithmic axis has no zero, so rounding stands for it.
LEAST_RESIDUAL = 1e-16
LEAST_RELATIVE_GAP = 1e-15
LEAST_OBJECTIVE = 1e-280

CRITERIA = {  # the first that a path has is drawn
    "cv_loss": "held-out negative log-likelihood",
    "ebic": "extended BIC",
    "score": "agreement plus eigengap",
    "log_likelihood": "log-likelihood",
}


def _labelled(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def spectrum(fit: object, *, of: str = "matrix", ax: Axes | None = None) -> Axes:
    """Show the eigenvalues of the ``"matrix"``, its zeros marked, or of the ``"adjacency"``."""
    check_choice(of, "of", ("matrix", "adjacency"))
    result = as_result(fit)
    ax = axes(ax, SIZE)
    values = np.linalg.eigvalsh(result.matrix if of == "matrix" else result.adjacency.toarray())
    index = np.arange(1, len(values) + 1)
    size = float(np.clip(WIDTH_IN_POINTS / len(values), *MARKER_SIZES))
    ax.axhline(0, color="0.7", lw=0.6)
    ax.plot(index, values, "o", ms=size)
    if of == "matrix" and hasattr(result, "laplacian"):
        k = result.labels.max() + 1
        ax.plot(index[:k], values[:k], "o", ms=size + 1, color="C3", label=f"{k} zero")
        ax.legend(frameon=False, loc="lower right")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _labelled(ax, "index", "eigenvalue")


def convergence(fit: object, *, ax: Axes | None = None) -> Axes:
    """Show the residual at each iteration of the outermost loop."""
    result = as_result(fit)
    ax = axes(ax, SIZE)
    residuals = result.residual_history if result.n_iter else np.array([result.residual])
    iterations = np.arange(1, len(residuals) + 1)
    line = ".-" if len(residuals) < FEW_POINTS else "-"
    ax.semilogy(iterations, np.maximum(residuals, LEAST_RESIDUAL), line)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _labelled(ax, "iteration", "optimality residual")


def path(selection: DrawablePath, *, ax: Axes | None = None) -> Axes:
    """Show a `Path`: its criterion, the mean degree, and the value that was chosen."""
    if not hasattr(selection, "table"):
        raise InputError("Expected a Path, from sg.path or an estimator's selection_.")
    table = selection.table
    ax = axes(ax, SIZE)
    column = next(name for name in CRITERIA if name in table)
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
    return _labelled(ax, selection.parameter, CRITERIA[column])


def comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Show each solver's distance from the optimum against seconds, from the table of `compare`.

    A solid line joins the feasible iterates. The others prove nothing, so theirs is dotted.
    """
    ax = axes(ax, SIZE)
    rounding = LEAST_RELATIVE_GAP * max(abs(np.nan_to_num(table.target)), LEAST_OBJECTIVE)
    lines = []
    names = []
    for name, solver in table.iterrows():
        curve = table.curves[name]
        curve = curve[np.isfinite(curve.distance)]
        seconds = curve.seconds.to_numpy()
        heights = np.maximum(curve.distance.to_numpy(), rounding)
        is_feasible = curve.feasible.to_numpy()
        last = [-1] if is_feasible.any() else None
        (line,) = ax.plot(seconds[is_feasible], heights[is_feasible], "o-", markevery=last)
        if not is_feasible.all():
            ax.plot(seconds, heights, "x:", ms=3, color=line.get_color(), markevery=~is_feasible)
        lines.append(line)
        names.append(str(name) if np.isfinite(solver.gap) else f"{name} (no gap)")
    if any(len(line.get_xdata()) for line in ax.lines):  # an empty axis cannot be logarithmic
        ax.set(xscale="log", yscale="log")
    set_literal_texts(ax.legend(lines, [" "] * len(lines), frameon=False), names)
    target = "proven bound" if table.is_proven else "best objective"
    return _labelled(ax, "seconds", f"distance from the {target}")
