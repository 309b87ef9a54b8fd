"""Find the active rows of ADMM's blocks, and put its answer on them."""

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph.canonical.atoms import Box, L1Ball, SemidefiniteCone
from structgraph.canonical.couplings import Coupled
from structgraph.fast.active_rows import are_active, onto_rows
from structgraph.fast.admm.blocks import Block, Blocks
from structgraph.fast.admm.iteration import BaseIteration


def _active_rows(block: Block, z: Array, multipliers: Array, weight: float) -> Array:
    if all(atom.is_smooth or isinstance(atom, SemidefiniteCone) for atom, _ in block.parts):
        return np.zeros(len(z), dtype=bool)
    return are_active(lambda v: block.prox(v, 1 / weight), z + multipliers / weight)


def _ties(blocks: Blocks, x: Array) -> sparse.csr_array:
    """Rows that keep the entries equal which a fused coupling has made so."""
    coupled = blocks.entries.coupled
    if coupled is None or not (isinstance(coupled.atom, Coupled) and coupled.atom.fused):
        return sparse.csr_array((0, len(x)))
    table = coupled.map.padded(blocks.form.space, len(x)) @ sparse.diags_array(blocks.units.of_x)
    later = np.flatnonzero(np.arange(table.shape[0]) % coupled.atom.norm.n_graphs)
    rows = sparse.csr_array(table[later] - table[later - 1])
    sizes = abs(rows) @ np.abs(x)
    is_tied = (np.abs(rows @ x) <= ROUNDING * sizes) & (sizes > 0)
    return sparse.csr_array(sparse.diags_array(1 / abs(rows[is_tied]).sum(axis=1)) @ rows[is_tied])


def _within_bounds(blocks: Blocks, x: Array) -> tuple[Array, Array]:
    """x within the bounds on single entries, and flags for the entries that lie at one."""
    inside = x.copy()
    is_at_bound = np.zeros(len(x), dtype=bool)
    for columns, atoms in blocks.entries.groups.values():
        for box in atoms:
            if isinstance(box, Box):
                inside[columns] = box.prox(inside[columns], 1.0)
                is_at_bound[columns] |= box.excess(inside[columns]) == 0
    return inside, is_at_bound


def polished(blocks: Blocks, iteration: BaseIteration, residual: float) -> Array:
    """The rescaled x on its active rows. With an infinite residual, only single entries move."""
    x = iteration.point().copy()
    state = iteration.state
    rows = [_ties(blocks, x)]
    targets = [np.zeros(rows[0].shape[0])]
    points = iteration.of_others(state.z)
    multipliers = iteration.of_others(state.multipliers)
    for block, z, y, weight in zip(
        blocks.others, points, multipliers, iteration.other_weights(), strict=True
    ):
        active = np.flatnonzero(_active_rows(block, z, y, weight))
        rows.append(block.operator[active])
        targets.append(z[active])
        if isinstance(block.parts[0].atom, L1Ball) and y.any() and z.any():  # it is at its bound
            signs = np.sign(z) / np.linalg.norm(np.sign(z))
            rows.append(sparse.csr_array(signs[None, :] @ block.operator))
            targets.append(np.array([signs @ z]))
    A = sparse.vstack(rows, format="csr")
    target = np.concatenate(targets)
    if not len(target):
        return x

    if not np.isfinite(residual):
        single = np.flatnonzero((np.diff(A.indptr) == 1) & (target == 0))
        x[A.indices[A.indptr[single]]] = 0.0
        return _within_bounds(blocks, x)[0]
    is_fixed = (x == 0) | _within_bounds(blocks, x)[1]
    return _within_bounds(blocks, onto_rows(x, A, target, ~is_fixed, residual))[0]
