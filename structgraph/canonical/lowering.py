"""Put atoms in place of the users' terms that are known by their `cvx`.

An atom that turns out to act on the edges or the degrees joins the built-in ones there, so that the
specialised engines take it. Any other keeps sparse rows of its own.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import CONFLICT, InfeasibleError
from structgraph.canonical.affine import Affine, as_parts, is_affine
from structgraph.canonical.atoms import Atom, Box, L1Ball, NegativeLog, Norm1, Quadratic, UserAtom
from structgraph.canonical.cvx_atoms import Huber, NegativeEntropy, PowerSum, Shifted
from structgraph.canonical.feasibility import is_feasible
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import DEGREES, EDGES, Rows
from structgraph.modeling.expressions import remember
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace, Space

if TYPE_CHECKING:
    from structgraph.canonical.reading import Item, Reading


def _filling(variable: Any) -> sparse.csr_array:
    """An auxiliary variable's entries from its free ones, which for a symmetric one are fewer."""
    place = np.arange(variable.size)
    if variable.ndim == 2 and variable.is_symmetric():
        square = place.reshape(variable.shape)
        place = np.unique(np.minimum(square, square.T).ravel(), return_inverse=True)[1]
    return sparse.csr_array((np.ones(len(place)), (np.arange(len(place)), place)))


def _operators(reading: "Reading", space: Space) -> dict[Any, sparse.csr_array]:
    """Each leaf as a map of x, which goes on past the matrix to hold the auxiliary variables."""
    widths = {key: block.shape[1] for item in reading.items for key, block in item.blocks.items()}
    own = {key: _filling(variable) for key, variable in reading.variables.items()}
    own |= {k: sparse.eye_array(n, format="csr") for k, n in widths.items() if k[0] == "epigraph"}
    total, start, found = space.size + sum(o.shape[1] for o in own.values()), space.size, {}
    for key, operator in own.items():
        found[key] = operator @ sparse.eye_array(operator.shape[1], total, k=start, format="csr")
        start += operator.shape[1]
    for key in widths.keys() - own.keys():
        found[key] = space.operator(key)
        found[key].resize(widths[key], total)
    return found


def _check_connected(form: Form, bounds: Affine) -> None:
    """A log-det needs the edges that hold the graph together, which bounds of zero may forbid."""
    edges, (rows, low, high) = form.space.edges, bounds
    if not (form.is_laplacian and form.log_det and form.log_det.shift is None):
        return
    total, signed = abs(rows).sum(axis=1), rows[:, : len(edges)].sum(axis=1)
    vanishes = ((signed == total) & (high <= 0)) | ((signed == -total) & (low >= 0))
    forbidden = (abs(rows).T @ vanishes)[: len(edges)] > 0
    if forbidden.any() and edges.select(~forbidden).n_components > edges.n_components:
        raise InfeasibleError(
            "The constraints split the graph, which a likelihood does not allow. To declare "
            "components, use Support."
        )


class _Builder:
    """Gathers the cost, the parts and the bounds of a lowered form."""

    def __init__(self, form: Form, total: int) -> None:
        self.form, self.space, self.m = form, form.space, len(form.space.edges)
        self.cost, self.constant = np.zeros(total), 0.0
        self.parts: list[Part] = []
        self.bounds: list[Affine] = []

    def _on_degrees(self, item: "Item") -> bool:
        """Whether the argument is a Laplacian's degrees, with the nodes as they were declared."""
        block, p = item.blocks.get("degrees"), len(self.space.nodes)
        if block is None or len(item.blocks) > 1 or not self.form.is_laplacian:
            return False
        is_identity = block.shape == (p, p) and block.nnz == p and (block.diagonal() == 1).all()
        return bool(is_identity and self.space.edges.heads is None)

    def _add_on_degrees(self, atom: Atom, offset: Array) -> bool:
        order = self.space.positions
        if isinstance(atom, Box) and (atom.high > 0).all():
            atom = Box(np.maximum(atom.low, 0.0)[order], atom.high[order])
        elif isinstance(atom, Quadratic) and np.ptp(atom.weight) == 0:
            self.cost[: self.m] += self.space.edges.end_sums(atom.gradient(offset)[order])
            self.constant += atom.value(offset)
            atom = Quadratic(float(atom.weight[0]))
        elif not isinstance(atom, NegativeLog) or offset.any():
            return False
        self.parts.append(Part(atom, DEGREES))
        return True

    def _add_on_edges(self, atom: Atom, A: sparse.csr_array, offset: Array) -> bool:
        """Take a norm or a square of single entries, or of sums whose sign is known."""
        m, is_laplacian, size = self.m, self.form.is_laplacian, self.space.size
        if not (m and isinstance(atom, Norm1 | L1Ball | Quadratic)) or A[:, size:].nnz:
            return False
        is_single = np.diff(A.indptr).max(initial=0) <= 1
        if isinstance(atom, Quadratic):
            weights = A.power(2).T @ atom.weight
            if not (is_single and not weights[m:].any() and np.ptp(weights[:m]) == 0):
                return False
            self.cost += A.T @ atom.gradient(offset)
            self.constant += atom.value(offset)
            self.parts.append(Part(Quadratic(float(weights[0])), EDGES))
            return True
        one_sign = is_laplacian and np.array_equal(abs(A).sum(axis=1), np.abs(A.sum(axis=1)))
        if offset.any() or not (is_single or one_sign):
            return False
        weights = abs(A).T @ (atom.weights if isinstance(atom, Norm1) else np.ones(len(offset)))
        if isinstance(atom, L1Ball):
            if not (weights[0] and not weights[m:].any() and np.ptp(weights[:m]) == 0):
                return False
            self.parts.append(Part(L1Ball(atom.radius / float(weights[0])), EDGES))
        elif is_laplacian:
            self.cost += weights
        else:  # the diagonal is not negative
            self.cost[m:] += weights[m:]
            self.parts.append(Part(Norm1(weights[:m]), EDGES))
        return True

    def _add_entrywise(self, atom: Atom, A: sparse.csr_array, offset: Array) -> bool:
        """Take any function of each weight, if its prox can join that of the weights' bounds."""
        others = (a for a, map_ in (*self.form.parts, *self.parts) if map_ is EDGES)
        if not all(isinstance(a, Box | Quadratic | L1Ball) for a in others):
            return False
        if not (self.form.log_det and self.form.is_laplacian and A.shape[0] == A.nnz == self.m):
            return False
        order = np.argsort(A.indices)
        if (A.data != 1).any() or not np.array_equal(A.indices[order], np.arange(self.m)):
            return False
        atom = atom.select(order)
        self.parts.append(Part(Shifted(atom, offset[order]) if offset.any() else atom, EDGES))
        return True

    def add(self, item: "Item", A: sparse.csr_array, name: str) -> str:
        """Take an item on the rows A, and say what it became."""
        atom, offset = item.atom, item.offset
        if not isinstance(atom, Atom):
            self.cost += A.T @ atom
            self.constant += float(atom @ offset)
            return "a linear cost"
        kind, on_degrees = f"the atom {type(atom).__name__}", self._on_degrees(item)
        if isinstance(atom, Box):
            atom, offset = Box(atom.low - offset, atom.high - offset), np.zeros(len(offset))
        if not item.is_apart:
            if on_degrees and self._add_on_degrees(atom, offset):
                return f"{kind} on the degrees"
            if isinstance(atom, Box):
                self.bounds.append(Affine(A, atom.low, atom.high))
                return "linear bounds"
            if self._add_on_edges(atom, A, offset):
                return f"{kind} on the edges"
            if atom.separable:  # an entry that a support has fixed would only slow ADMM
                moves = np.diff(A.indptr) > 0
                self.constant += 0.0 if moves.all() else atom.select(~moves).value(offset[~moves])
                atom, A, offset = atom.select(moves), A[moves], offset[moves]
                if isinstance(atom, Huber | NegativeEntropy | PowerSum) and self._add_entrywise(
                    atom, A, offset
                ):
                    return f"{kind} on the edges"
        if len(offset):
            self.parts.append(Part(Shifted(atom, offset) if offset.any() else atom, Rows(name, A)))
        return f"{kind} on {len(offset):,} rows"


@dataclass(frozen=True, eq=False)
class Lowered:
    """A form in which users' `cvx` have become atoms.

    Attributes
    ----------
    added
        Those atoms alone. With `constant`, they equal the terms in `replaced`.
    notes
        What each expression became.
    """

    form: Form
    added: Form | None = None
    constant: float = 0.0
    replaced: tuple[Part, ...] = ()
    notes: tuple[str, ...] = ()
    reading: "Reading | None" = None
    operators: dict[Any, sparse.csr_array] | None = None

    def extended(self, solution: Solution) -> Solution:
        """A solution with its auxiliary variables, or zeros, after the matrix in x."""
        count, known = len(self.form.cost) - len(solution.x), solution.auxiliaries
        known = known if known is not None and len(known) == count else np.zeros(count)
        return replace(solution, x=np.append(solution.x, known)) if count else solution

    def shortened(self, solution: Solution) -> Solution:
        """Undo `extended`, and tell the terms their auxiliary variables."""
        space, x = self.form.space, solution.x
        if self.reading is None or self.operators is None or len(x) == space.size:
            return solution
        values = {
            variable.id: (self.operators[key] @ x).reshape(variable.shape, order="F")
            for key, variable in self.reading.variables.items()
        }
        remember((atom.term for atom, _ in self.replaced), space, x[: space.size], values)  # type: ignore[attr-defined]
        return replace(solution, x=x[: space.size], auxiliaries=x[space.size :])

    def duals(self, solution: Solution) -> list[Any]:
        """The duals of the constraints that were kept apart."""
        assert self.reading is not None
        apart = {f"item {i}": item for i, item in enumerate(self.reading.items) if item.is_apart}
        multipliers = np.concatenate([solution.other_duals[name] for name in apart])
        name, item = next(iter(apart.items()))
        if not hasattr(item.atom, "radius"):
            return self.reading.duals(multipliers)
        rows = next(map_ for _, map_ in self.form.parts if map_.name == name)
        z = rows.apply(self.form.space, self.extended(solution).x) + item.offset
        return [self.reading.dual_of_radius(z, multipliers)]


class Lowering:
    """Asks CVXPY about the same terms only once. `apart` is a constraint whose dual is wanted."""

    def __init__(self, apart: Any = None) -> None:
        self.apart = apart
        self.reading: Reading | None = None
        self.terms: list[Any] = []
        self.affine: dict[int, tuple[Any, bool]] = {}

    def _is_read(self, atom: Atom) -> bool:
        """A `project` or a `prox` is preferred to `cvx`, unless that is affine."""
        if not (isinstance(atom, UserAtom) and hasattr(term := atom.term, "cvx")):
            return False
        if not hasattr(term, atom.method) or term is self.apart:
            return True
        if id(term) not in self.affine:  # holding the term keeps its id from being reused
            self.affine[id(term)] = term, is_affine(term, atom.shape)
        return self.affine[id(term)][1]

    def __call__(self, form: Form) -> Lowered:
        """Lower a form. GFA's whole problem is left as it is, and its step (5) is lowered."""
        replaced = tuple(part for part in form.parts if self._is_read(part.atom))
        if not replaced or isinstance(form.space, FactorSpace):
            return Lowered(form)
        from structgraph.canonical.reading import Reading

        terms = [part.atom.term for part in replaced]  # type: ignore[attr-defined]
        if self.reading is None or list(map(id, terms)) != list(map(id, self.terms)):
            self.terms, self.reading = terms, Reading(terms, form.space, self.apart)
        reading, operators = self.reading, _operators(self.reading, form.space)
        total = max((operator.shape[1] for operator in operators.values()), default=form.space.size)
        builder, notes = _Builder(form, total), []
        for i, item in enumerate(reading.items):
            empty = sparse.csr_array((len(item.offset), total))
            A = sum((block @ operators[key] for key, block in item.blocks.items()), empty)
            A.eliminate_zeros()
            notes.append(f"{item.text} becomes {builder.add(item, A, f'item {i}')}.")
        parts = builder.parts
        if builder.bounds:
            _check_connected(form, bounds := Affine.stacked(builder.bounds))
            parts += as_parts(bounds, builder.m, form.is_laplacian)
        kept = tuple(part for part in form.parts if all(part is not gone for gone in replaced))
        cost = np.append(form.cost, np.zeros(total - len(form.cost)))
        lowered = replace(form, cost=cost, parts=kept).plus(parts, builder.cost)
        box = lowered.edge_bounds
        conflict = np.any(box.low > box.high + 1e-12 * np.abs(box.high))
        if conflict or (any(m is DEGREES for _, m in parts) and not is_feasible(lowered)):
            raise InfeasibleError(CONFLICT)
        added, constant = (
            Form(form.space, builder.cost, tuple(parts)),
            builder.constant + reading.constant,
        )
        return Lowered(lowered, added, constant, replaced, tuple(notes), reading, operators)
