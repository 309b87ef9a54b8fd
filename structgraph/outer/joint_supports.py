"""Choose the supports of several graphs, so that each borrows strength from the others.

The graphs are first fitted together without their discrete constraints. The coupling's subgradient
there tilts each graph's costs towards the others' edges, and each chooses its own support under
those costs. Graphs then take over each other's supports wherever that lowers the whole objective.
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
from structgraph.modeling.discrete import Components
from structgraph.modeling.joint import JointModel
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import EdgeCost
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import OnEdges
from structgraph.outer.joint import SolveJoint, joined, reweight_jointly
from structgraph.outer.structure import solve_model
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.search import CLOSE, Search

COMMON = 3  # supports that every graph tries, beside its own and its neighbours'


class _Trial(NamedTuple):
    """A member's graph on one support, and its own objective there."""

    x: Array
    value: float


class _Supports:
    """The supports on offer, as flags on the union of the edges, and each member's trials."""

    def __init__(self, model: JointModel, relaxed: Solution, search: Search) -> None:
        self.model, self.search, space = model, search, model.space
        Y = relaxed.other_duals.get("coupling", space.table([0.0] * len(model.members)))
        self.convex, self.tilted, self.own = list[Model](), list[Model](), list[bytes]()
        self.trials: list[dict[bytes, _Trial]] = []
        for k, (member, x) in enumerate(zip(model.members, space.split(relaxed.x), strict=True)):
            slopes = OnEdges(
                member.space.declared_edges, Y[space.rows[k], k] / model.weights[k] / 2
            )
            self.convex.append(convex := majorize(member, x))
            self.tilted.append(replace(convex, terms=(*convex.terms, EdgeCost(slopes))))
            flags, value = np.zeros(len(space.union), dtype=bool), 0.0
            if member.discrete:
                rough = replace(search, monitor=search.monitor.inner(CLOSE))
                choosing = replace(convex, terms=(*self.tilted[k].terms, *member.discrete))
                chosen, found = solve_model(choosing, None, rough)
                flags[space.rows[k]] = np.isin(member.space.edges.keys(), chosen.space.edges.keys())
                x = member.space.transfer(chosen.space, found.x)
                value = replace(convex, space=chosen.space).objective(found.x)
            else:
                flags[space.rows[k]] = True
            self.own.append(flags.tobytes())
            self.trials.append({self.own[k]: _Trial(x, value)})

    def allowed(self, k: int, support: bytes) -> Array:
        return np.asarray(np.frombuffer(support, dtype=bool)[self.model.space.rows[k]])

    def try_on(self, k: int, support: bytes) -> None:
        """Solve a member on another's support, if its own constraints allow that."""
        member, allowed = self.model.members[k], self.allowed(k, support)
        if support in self.trials[k] or not member.discrete or self.search.exhausted:
            return
        part, index = self.tilted[k].restrict(allowed)
        step, counts = (
            Subproblem.of(part),
            {t.k for t in member.discrete if isinstance(t, Components)},
        )
        splits = member.has_log_det and part.space.nullity != max(
            counts, default=member.space.nullity
        )
        if splits or not is_feasible(step.form):
            return
        found = self.search.try_solve(step, Solution(self.trials[k][self.own[k]].x[index]), CLOSE)
        if found is not None and not any(t.violation(part.space, found.x) for t in member.discrete):
            value = replace(self.convex[k], space=part.space).objective(found.x)
            self.trials[k][support] = _Trial(member.space.embed(index, found.x), value)

    def estimate(self, choice: list[bytes]) -> float:
        """The objective at the trials' graphs, which is above what a joint solve would reach."""
        xs, values = zip(*(own[s] for own, s in zip(self.trials, choice, strict=True)), strict=True)
        return float(self.model.weights @ values) + self.model.coupling.value(
            self.model.space.table(xs)
        )

    def choices(self) -> list[list[bytes]]:
        """The best that local moves find, each member's own, and the best common support."""
        common = [support for support, _ in Counter(self.own).most_common(COMMON)]
        for k in range(len(self.own)):
            for support in (*common, *self.own[max(k - 1, 0) : k + 2]):
                self.try_on(k, support)
        alike = [[s if s in own else next(iter(own)) for own in self.trials] for s in common]
        best = min([self.own, *alike], key=self.estimate)
        value, improved = self.estimate(best), True
        while improved and not self.search.exhausted:
            improved = False
            # One member moves, or all those that share its support and can follow.
            for k, together in product(range(len(best)), (True, False)):
                if together and best.index(best[k]) < k:
                    continue
                for new in self.trials[k]:
                    moved = [
                        new if new in own and (j == k or (together and old == best[k])) else old
                        for j, (own, old) in enumerate(zip(self.trials, best, strict=True))
                    ]
                    if moved != best and (estimate := self.estimate(moved)) < value:
                        best, value, improved = moved, estimate, True
        found = best, self.own, min(alike, key=self.estimate)
        return [list(choice) for choice in dict.fromkeys(map(tuple, found))]


def choose_supports(
    model: JointModel, together: SolveJoint, search: Search
) -> tuple[JointModel, Solution]:
    """The model on the chosen supports, and a rough solution there."""
    tol = max(CLOSE, search.monitor.tol)
    relaxed = reweight_jointly(model, search.solve_step, together, None, search.monitor.inner(tol))
    supports, fits = _Supports(model, relaxed, search), []
    for choice in supports.choices():
        parts = [
            own.restrict(supports.allowed(k, choice[k])) for k, own in enumerate(model.members)
        ]
        chosen = model.on([part for part, _ in parts])
        start = [
            Solution(supports.trials[k][choice[k]].x[index]) for k, (_, index) in enumerate(parts)
        ]
        with suppress(InfeasibleError):  # a constraint between the graphs may forbid it
            monitor = search.monitor.inner(tol)
            fits.append(
                (
                    chosen,
                    reweight_jointly(chosen, search.solve_step, together, joined(start), monitor),
                )
            )
    if not fits:
        raise SearchError(
            "The constraints between the graphs cannot be met on the edges that the search chose."
        )
    return min(fits, key=lambda fit: (not fit[1].status.solved, fit[0].objective(fit[1].x)))
