"""Majorization over several graphs: each round majorizes them all, and solves them together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.linalg.anderson import Anderson
from structgraph.modeling.joint import JointModel
from structgraph.modeling.majorize import FactorBlocks, diagonal_step, majorize
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace
from structgraph.outer.majorize import LEAD, LOOSE, Majorization, reweight
from structgraph.outer.subproblem import Solve, Subproblem

SolveJoint: TypeAlias = Callable[[JointModel, Solution | None, Monitor], Solution]


def joined(members: Sequence[Solution]) -> Solution:
    """The members' points as one."""
    return Solution(np.concatenate([member.x for member in members]), members=tuple(members))


def convex_step(model: JointModel, at: Array) -> tuple[JointModel, Solution]:
    """The convex model at a point, and that point in its space. For GFA it is step (5)."""
    members, points = [], []
    for member, x in zip(model.members, model.space.split(at), strict=True):
        convex = majorize(member, x) if member.majorized or member.discrete else member
        if isinstance(member.space, FactorSpace):
            convex, x = FactorBlocks(convex, x).low_rank(coupled=True), member.space.low_rank(x)
        members.append(convex)
        points.append(Solution(x))
    return model.on(members), joined(points)


def needs_loop(member: Model) -> bool:
    """Whether it is not convex on its own edges."""
    return bool(member.majorized) or isinstance(member.space, FactorSpace)


class _JointReweighting(Majorization):
    max_rounds = 5000

    def __init__(
        self,
        model: JointModel,
        solve: Solve,
        together: SolveJoint,
        start: Solution,
        monitor: Monitor,
    ) -> None:
        super().__init__(model, start, monitor, Anderson(10, momentum=True))  # type: ignore[arg-type]
        self.joint, self.solve, self.together = model, solve, together
        self.step: Solution | None = None

    def _completed(self, member: Model, at: Array, found: Solution) -> Solution:
        """GFA's diagonal follows its M, and no coupling sees it."""
        space, nodes = member.space, member.space.nodes
        if not isinstance(space, FactorSpace):
            return found
        M = space.low_rank_space.matrix(found.x)
        M -= min(np.linalg.eigvalsh(M)[0], 0.0) * np.eye(len(M))
        step = Subproblem.of(diagonal_step(nodes, majorize(member, at).loss.S, M))
        alpha = self.solve(step, None, self.monitor.inner(0.1 * self.monitor.tol))
        return replace(found, x=space.pack(M, alpha.x))

    def minimise(self, at: Array) -> Solution:
        convex, point = convex_step(self.joint, at)
        tol = max(0.2 * self.monitor.tol, min(LOOSE, LEAD * self.residual))
        self.step = found = self.together(convex, self.step or point, self.monitor.inner(tol))
        parts = list(
            zip(self.joint.members, self.joint.space.split(at), found.members, strict=True)
        )
        members = [self._completed(*part) for part in parts]
        moves = (m.space.movement(x, new.x) for (m, x, _), new in zip(parts, members, strict=True))
        whole = joined(members)
        return replace(
            found, x=whole.x, members=whole.members, residual=max(found.residual, *moves)
        )

    def next_point(self, at: Array, previous: Solution) -> Array:
        space, x = self.joint.space, self.current.x
        if not all(term.has_value for member in self.joint.members for term in member.majorized):
            return x
        point = self.anderson.propose(at, x)
        parts = zip(space.members, space.split(point), strict=True)
        if any(isinstance(own, FactorSpace) and own.scales(v).min() <= 0 for own, v in parts):
            return x
        return np.maximum(point, 0.0) if space.is_laplacian else point


def reweight_jointly(
    model: JointModel, solve: Solve, together: SolveJoint, start: Solution | None, monitor: Monitor
) -> Solution:
    """Solve a joint model on its members' spaces. The loop begins at their separate fits."""
    if not any(map(needs_loop, model.members)):
        members = [majorize(own, None) if own.discrete else own for own in model.members]
        return together(model.on(members), start, monitor)
    if start is None:
        rough = max(LOOSE, monitor.tol)
        start = joined([reweight(own, solve, None, monitor.inner(rough)) for own in model.members])
    return _JointReweighting(model, solve, together, start, monitor).run()
