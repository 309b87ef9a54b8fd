"""Turn a user's constraint into boxes on sparse rows, if its `cvx` is affine."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError
from structgraph.canonical.atoms import Atom, Box, UserAtom
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES, Rows
from structgraph.modeling.expressions import cvx_constraints
from structgraph.modeling.terms import Constraint, Term

CONFLICT = "No matrix meets all the constraints together."


class Affine(NamedTuple):
    """``low <= matrix @ v <= high``."""

    matrix: sparse.csr_array
    low: Array
    high: Array

    @classmethod
    def stacked(cls, parts: list["Affine"]) -> "Affine":
        """All the rows together."""
        rows, low, high = zip(*parts, strict=True)
        return cls(sparse.vstack(rows, format="csr"), np.concatenate(low), np.concatenate(high))


def affine_rows(term: Term, shape: tuple[int, ...]) -> Affine | None:
    """Return None unless every constraint is a linear equality or inequality in the argument."""
    if not (isinstance(term, Constraint) and hasattr(term, "cvx")):
        return None
    import cvxpy as cp
    from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

    v = cp.Variable(int(np.prod(shape)))
    constraints = cvx_constraints(term, cp.reshape(v, shape, order="C"))
    for constraint in constraints:
        linear = isinstance(constraint, Equality | Inequality | NonNeg | Zero)
        if not (linear and all(argument.is_affine() for argument in constraint.args)):
            return None
        if any(variable.id != v.id for variable in constraint.variables()):
            return None
    if not constraints:
        return Affine(sparse.csr_array((0, v.size)), np.zeros(0), np.zeros(0))
    # SCS's form is A v + s = b, with the equalities first and s >= 0 after them.
    data = cp.Problem(cp.Minimize(0 * cp.sum(v)), constraints).get_problem_data(cp.SCS)[0]
    low = np.where(np.arange(len(data["b"])) < data["dims"].zero, data["b"], -np.inf)
    return Affine(sparse.csr_array(data["A"]), low, data["b"])


def _as_parts(affine: Affine, m: int) -> list[Part]:
    """A row that holds one edge alone becomes a bound on it, which then holds exactly."""
    rows, low, high = affine
    rows.eliminate_zeros()
    lengths = np.diff(rows.indptr)
    if ((lengths == 0) & ((low > 0) | (high < 0))).any():
        raise InfeasibleError(CONFLICT)
    single = lengths == 1
    single[single] = rows.indices[rows.indptr[:-1][single]] < m
    edge, factor = rows.indices[rows.indptr[:-1][single]], rows.data[rows.indptr[:-1][single]]
    ends = low[single] / factor, high[single] / factor
    floor, ceiling = np.full(m, -np.inf), np.full(m, np.inf)
    np.maximum.at(floor, edge, np.minimum(*ends))
    np.minimum.at(ceiling, edge, np.maximum(*ends))
    rest = ~single & (lengths > 0)
    bounds = [Part(Box(floor, ceiling), EDGES)] if single.any() else []
    return bounds + (
        [Part(Box(low[rest], high[rest]), Rows("rows", rows[rest]))] if rest.any() else []
    )


class AffineReader:
    """Asks CVXPY about each term only once in a solve."""

    def __init__(self) -> None:
        self.known: dict[int, tuple[Term, Affine | None]] = {}

    def _of(self, atom: Atom) -> Affine | None:
        if not isinstance(atom, UserAtom):
            return None
        if id(atom.term) not in self.known:  # holding the term keeps its id from being reused
            self.known[id(atom.term)] = atom.term, affine_rows(atom.term, atom.shape)
        return self.known[id(atom.term)][1]

    def lowered(self, form: Form) -> Form:
        """The form with each affine constraint of a user's as boxes."""
        kept, found = [], []
        for part in form.parts:
            if (affine := self._of(part.atom)) is None:
                kept.append(part)
            else:
                found.append(affine._replace(matrix=affine.matrix @ part.map.operator(form.space)))
        if not found:
            return form
        parts = _as_parts(Affine.stacked(found), len(form.space.edges))
        form = replace(form, parts=tuple(kept)).plus(parts)
        if np.any(
            form.edge_bounds.low > form.edge_bounds.high + 1e-12 * np.abs(form.edge_bounds.high)
        ):
            raise InfeasibleError(CONFLICT)
        return form
