"""Precondition the moves that an envelope leaves free, such as those of fused entries together.

An envelope is stiff across a tie and flat along it. Its diagonal tells only of the stiffness, so
the usual preconditioner all but stops a move along the tie. The prox's Jacobian J projects onto
those moves, and ``J M J`` is added, where M preconditions the system without the envelopes.
"""

from copy import copy

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.couplings import TableNorm
from structgraph.derivatives.hidden import HiddenModel
from structgraph.fast.lagrangian.objective import Point
from structgraph.fast.lagrangian.terms import Envelope
from structgraph.linalg.conjugate_gradients import Face, Product
from structgraph.linalg.curvature import LowRank


def along_ties(point: Point, index: Array, face: Face, damping: float) -> Product:
    """The preconditioner of a face of the working set `index`, with any ties' part added."""
    pairs = zip(point.objective.terms, point.hessians, strict=True)
    ties = {
        k: (term.matrix[:, index[face.free]], hessian.times(1 / term.weights))
        for k, (term, hessian) in enumerate(pairs)
        if isinstance(term, Envelope) and isinstance(term.atom, TableNorm) and term.atom.fused
    }
    if not ties:
        return face.precondition
    untied = copy(point)
    untied.hessians = [
        LowRank(np.zeros(len(hessian.diagonal))) if k in ties else hessian
        for k, hessian in enumerate(point.hessians)
    ]
    inverse = HiddenModel(untied, index, damping).preconditioner(face.free)

    def precondition(residual: Array) -> Array:
        move = residual
        for rows, across in ties.values():
            move = move - rows.T @ across(rows @ move)
        move = inverse(move)
        for rows, across in reversed(ties.values()):
            move = move - rows.T @ across(rows @ move)
        return face.precondition(residual) + move

    return precondition
