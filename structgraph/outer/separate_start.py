"""Solve several graphs on given supports. A non-convex solve begins at their separate fits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.errors import UnboundedError
from structgraph.modeling.couplings import Fused
from structgraph.modeling.model import BaseModel, JointModel, Model
from structgraph.modeling.solution import Solution
from structgraph.outer.factor import pooled_graphs
from structgraph.outer.majorize import LOOSE, reweight
from structgraph.outer.support.search import Search


class JointFit(NamedTuple):
    """A solution, and the model on the supports that were chosen for it."""

    model: JointModel
    solution: Solution


def merit(fit: JointFit) -> tuple[bool, float]:
    """A key that sorts solved fits first, and then by their objectives."""
    found = fit.solution
    return not found.status.solved, fit.model.objective(found.x, found.auxiliaries)


def _rough_fit(model: BaseModel, start: Solution | None, search: Search) -> tuple[Solution, float]:
    """A loose fit, and the solver's last value. Repairs inflate the objective of such a fit."""
    monitor = search.monitor.inner(max(LOOSE, search.monitor.tol))
    found = reweight(model, search.solve_step, start, monitor)
    return found, monitor.history[-1][0] if monitor.history else np.inf


def _separate_fits(graphs: Sequence[Model], search: Search) -> Solution:
    return Solution(np.concatenate([_rough_fit(graph, None, search)[0].x for graph in graphs]))


def _shared_start(model: JointModel, separate: Solution, search: Search) -> Solution:
    """A point at which GFA's graphs have the same factors."""
    pooled = _separate_fits(pooled_graphs(model), search)
    if [type(tie) for tie in model.ties] != [Fused]:
        return pooled
    # A graph pulls on an entry of M by about its weight times a correlation, so this ties all.
    tied = replace(model, ties=(Fused(float(model.weights.sum())),))
    fits = [_rough_fit(tied, start, search) for start in (pooled, separate)]
    lowest, _ = min(fits, key=lambda fit: fit[1])
    return lowest


def _or_from_shared_start(first: JointFit, separate: Solution, search: Search) -> Solution:
    """The better of a fit of GFA's graphs and a second one, whose history is then kept.

    Separate fits may have different factors, and no small step leads from those to shared ones.
    """
    model = first.model
    try:
        start = _shared_start(model, separate, search)
    except UnboundedError:  # means over different graphs may be no valid correlation
        return first.solution
    own = replace(search.monitor, history=[])
    second = JointFit(model, reweight(model, search.solve_step, start, own, search.bcd))
    if merit(first) <= merit(second):
        return first.solution
    search.monitor.history[:] = own.history
    return second.solution


def on_their_spaces(model: JointModel, start: Solution | None, search: Search) -> Solution:
    """Solve on the members' spaces as they are. A loop begins at their separate fits."""
    monitor = search.monitor
    have_factors = [not graph.space.is_linear for graph in model.graphs]
    needs_loop = model.majorized or any(have_factors)
    if start is not None or not needs_loop:
        return reweight(model, search.solve_step, start, monitor, search.bcd)
    separate = _separate_fits(model.graphs, search)
    found = reweight(model, search.solve_step, separate, monitor, search.bcd)
    if all(have_factors) and model.ties and not monitor.limit():
        return _or_from_shared_start(JointFit(model, found), separate, search)
    return found
