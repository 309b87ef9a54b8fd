"""Choose the supports of several graphs, so that each borrows strength from the others.

The graphs are first fitted together without their discrete constraints. The coupling's dual there
tilts each graph's costs towards the others' edges, and each chooses its own support under those
costs. Graphs then take over each other's supports wherever that lowers the whole objective.
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError, SearchError
from structgraph.canonical.feasibility import is_feasible
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.discrete import Components
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import JointModel, Model
from structgraph.modeling.penalties import EdgeCost
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import OnEdges
from structgraph.outer.separate_start import JointFit, merit, on_their_spaces
from structgraph.outer.structure import solve_model
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.search import CLOSE, Search

COMMON = 3  # supports that every graph tries, beside its own and its neighbours'
Support = bytes  # flags on the union of the edges, in a form that can be a key


class _Trial(NamedTuple):
    """A member's graph on one support, and its own objective there."""

    x: Array
    value: float


class _Member:
    """One graph's trials, under costs that the coupling has tilted."""

    def __init__(self, model: Model, x: Array, tilt: Array, rows: Array, search: Search) -> None:
        self.model = model
        self.rows = rows
        self.search = search
        self.convex = majorize(model, x)
        cost = EdgeCost(OnEdges(model.space.declared_edges, tilt[rows] / 2))
        self.tilted = replace(self.convex, terms=(*self.convex.terms, cost))

        flags = np.zeros(len(tilt), dtype=bool)
        flags[rows] = True
        trial = _Trial(x, 0.0)
        if model.discrete:
            rough = replace(search, monitor=search.monitor.inner(CLOSE))
            choosing = replace(self.tilted, terms=(*self.tilted.terms, *model.discrete))
            chosen, found = solve_model(choosing, None, rough)
            flags[rows] = np.isin(model.space.edges.keys(), chosen.space.edges.keys())
            value = replace(self.convex, space=chosen.space).objective(found.x, found.auxiliaries)
            trial = _Trial(model.space.transfer(chosen.space, found.x), value)
        self.first: Support = flags.tobytes()
        self.trials = {self.first: trial}

    def allowed(self, support: Support) -> Array:
        return np.asarray(np.frombuffer(support, dtype=bool)[self.rows])

    def try_on(self, support: Support) -> None:
        """Solve on another graph's support, if this one's constraints allow that."""
        model = self.model
        if support in self.trials or not model.discrete or self.search.exhausted:
            return
        part, index = self.tilted.restrict(self.allowed(support))
        step = Subproblem.of(part)
        counts = [term.k for term in model.discrete if isinstance(term, Components)]
        splits = model.has_log_det and part.space.nullity != max(
            counts, default=model.space.nullity
        )
        if splits or not is_feasible(step.form):
            return
        found = self.search.try_solve(step, Solution(self.trials[self.first].x[index]), CLOSE)
        if found is not None and not any(t.violation(part.space, found.x) for t in model.discrete):
            value = replace(self.convex, space=part.space).objective(found.x, found.auxiliaries)
            self.trials[support] = _Trial(model.space.embed(index, found.x), value)


class _Supports:
    """The local search over which graph takes which support."""

    def __init__(self, model: JointModel, relaxed: Solution, search: Search) -> None:
        self.model = model
        self.search = search
        self.couplings = [tie for tie in model.ties if isinstance(tie, Coupling)]
        space = model.space
        tilts = np.zeros((len(space.union), len(space.members)))
        for coupling in self.couplings:
            if coupling.display_name in relaxed.duals:
                tilts += relaxed.duals[coupling.display_name].reshape(tilts.shape)
        tilts *= space.signs / model.weights
        self.members = [
            _Member(graph, x, tilt, rows, search)
            for graph, x, tilt, rows in zip(
                model.graphs, space.split(relaxed.x), tilts.T, space.rows, strict=True
            )
        ]

    def trials(self, choice: list[Support]) -> list[_Trial]:
        return [
            member.trials[support] for member, support in zip(self.members, choice, strict=True)
        ]

    def estimate(self, choice: list[Support]) -> float:
        """The objective at the trials' graphs, which is above what a joint solve would reach."""
        trials = self.trials(choice)
        x = np.concatenate([trial.x for trial in trials])
        ties = sum(coupling.evaluate(self.model.space, x) for coupling in self.couplings)
        return float(self.model.weights @ [trial.value for trial in trials]) + ties

    def _moved(self, choice: list[Support], k: int, new: Support, together: bool) -> list[Support]:
        """Member k takes a new support, and perhaps so do all that share its old one and can."""
        moved = list(choice)
        for j, member in enumerate(self.members):
            if new in member.trials and (j == k or (together and choice[j] == choice[k])):
                moved[j] = new
        return moved

    def _improved(self, best: list[Support]) -> list[Support]:
        value = self.estimate(best)
        has_moved = True
        while has_moved and not self.search.exhausted:
            has_moved = False
            for k, together in product(range(len(best)), (True, False)):
                if together and best.index(best[k]) < k:
                    continue
                for new in self.members[k].trials:
                    moved = self._moved(best, k, new, together)
                    if moved != best and (estimate := self.estimate(moved)) < value:
                        best = moved
                        value = estimate
                        has_moved = True
        return best

    def choices(self) -> list[list[Support]]:
        """The best that local moves find, each member's own, and the best common support."""
        firsts = [member.first for member in self.members]
        common = [support for support, _ in Counter(firsts).most_common(COMMON)]
        for k, member in enumerate(self.members):
            for support in (*common, *firsts[max(k - 1, 0) : k + 2]):
                member.try_on(support)
        shared = [[s if s in m.trials else m.first for m in self.members] for s in common]
        best_shared = min(shared, key=self.estimate)
        best = self._improved(min(firsts, best_shared, key=self.estimate))
        return [list(choice) for choice in dict.fromkeys(map(tuple, (best, firsts, best_shared)))]


def _choose_supports(model: JointModel, search: Search) -> JointFit:
    """The model on the chosen supports, and a rough solution there."""

    def roughly(joint: JointModel, start: Solution | None) -> Solution:
        monitor = search.monitor.inner(max(CLOSE, search.monitor.tol))
        return on_their_spaces(joint, start, replace(search, monitor=monitor))

    supports = _Supports(model, roughly(model, None), search)
    fits = []
    for choice in supports.choices():
        graphs = []
        points = []
        for member, support in zip(supports.members, choice, strict=True):
            graph, index = member.model.restrict(member.allowed(support))
            graphs.append(graph)
            points.append(member.trials[support].x[index])
        chosen = model.on(graphs)
        with suppress(InfeasibleError):  # a constraint between the graphs may forbid it
            fits.append(JointFit(chosen, roughly(chosen, Solution(np.concatenate(points)))))
    if not fits:
        raise SearchError(
            "The constraints between the graphs cannot be met on the edges that the search chose."
        )
    return min(fits, key=merit)


def solve_graphs(model: JointModel, start: Solution | None, search: Search) -> JointFit:
    """Solve several graphs together, with a search for their supports if they need one."""
    if any(graph.chooses_support for graph in model.graphs):
        model, start = _choose_supports(model, search)
    return JointFit(model, on_their_spaces(model, start, search))
