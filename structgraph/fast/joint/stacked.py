"""Any graphs under any ties, by ADMM on all of their blocks at once."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph.canonical.joint import JointForm
from structgraph.fast.admm.blocks import Block, Blocks, with_auxiliaries
from structgraph.fast.admm.solver import Iteration
from structgraph.modeling.solution import Solution

DESCRIPTION = (
    "ADMM with a block per term of each graph, and the coupling in the prox of the edges. "
    "No specialised solver takes this mix of terms."
)


class _JointBlocks:
    """x holds the joint space's, then the ties' auxiliary variables, then each member's."""

    def __init__(self, joint: JointForm) -> None:
        self.joint, space, weights = joint, joint.space, joint.model.weights
        alone = [Blocks(member.form) for member in joint.members]
        self.size = float(np.median(weights * [own.size for own in alone]))
        self.scaled = [
            Blocks(own.form, rest.parts, own.unit, self.size / weight)
            for own, rest, weight in zip(alone, joint.rest, weights, strict=True)
        ]
        total, self.columns = len(joint.ties.form.cost), []
        for own, first, end in zip(alone, space.ends, space.ends[1:], strict=False):
            count = len(own.unit) - (end - first)
            self.columns.append(np.r_[first:end, total : total + count])
            total += count
        unit = np.concatenate([own.unit[: own.form.space.size] for own in alone])
        unit = with_auxiliaries(joint.ties.form, unit)
        self.scaled.append(Blocks(joint.ties.form, None, unit, self.size))
        self.columns.append(np.arange(len(unit)))

        self.unit, self.cost = np.zeros((2, total))
        self.blocks = [Block(sparse.eye_array(total, format="csr"), self._entries)]
        for own, columns in zip(self.scaled, self.columns, strict=True):
            self.unit[columns] = own.unit
            self.cost[columns] += own.cost
            for block in own.blocks[1:]:
                A = block.operator
                wide = sparse.csr_array((A.data, columns[A.indices], A.indptr), (A.shape[0], total))
                self.blocks.append(block._replace(operator=wide))
        # Where each entry of the coupling's table stands in x
        on_edges = [c[: len(r)] for c, r in zip(self.columns, space.rows, strict=False)]
        self.index = space.table(on_edges, -1).astype(np.intp)
        self.present, self.subgradient = self.index >= 0, np.zeros(self.index.shape)

    def _entries(self, v: Array, step: Any) -> Array:
        z, step, unit = v.copy(), step + np.zeros(len(v)), self.unit[self.index]
        for own, columns in zip(self.scaled, self.columns, strict=True):
            if own.acts_on_entries:
                z[columns] = own.blocks[0].prox(v[columns], step[columns])
        steps = step[self.index] * unit**2 / self.size
        entries, self.subgradient = self.joint.coupled.prox(v[self.index] * unit, steps)
        z[self.index[self.present]] = (entries / unit)[self.present]
        return z


def solve(joint: JointForm, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Constraints hold to that tolerance too."""
    scaled, lowered = _JointBlocks(joint), (*joint.members, joint.ties)
    x = None
    if start is not None:
        x = np.zeros(len(scaled.unit))
        for own, part, columns in zip(
            lowered, (*start.members, start), scaled.columns, strict=True
        ):
            x[columns] = own.extended(part).x / scaled.unit[columns]
    plain = not joint.space.is_laplacian and len(scaled.unit) == joint.space.size
    iteration = Iteration(scaled.blocks, scaled.cost, plain, x, start and start.memory)
    ending = iteration.run(monitor)
    x, states = iteration.point()
    parts = []
    for own, blocks, columns in zip(lowered, scaled.scaled, scaled.columns, strict=True):
        count = len(blocks.blocks) - 1
        parts.append(own.shortened(blocks.solution(x[columns], states[:count], ending)))
        states = states[count:]
    *members, whole = parts
    return replace(
        whole,
        x=np.concatenate([member.x for member in members]),
        status=next((part.status for part in parts if not part.status.solved), ending.status),
        memory=iteration.state,
        other_duals={**whole.other_duals, "coupling": scaled.subgradient},
        members=tuple(members),
    )
