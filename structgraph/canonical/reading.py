"""Read the `cvx` of users' terms as atoms on sparse affine maps of the graph and the auxiliaries.

What `matching` does not know goes through CVXPY's own conic form, whose cones are atoms too.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.atoms.affine.promote import Promote
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import UnsupportedError
from structgraph.canonical import cvx_atoms
from structgraph.canonical.atoms import Atom, Box
from structgraph.canonical.matching import Matching
from structgraph.modeling.cvx_terms import CvxConstraint, CvxPenalty, CvxTerm
from structgraph.modeling.expressions import check_convex, cvx_constraints, shortened
from structgraph.modeling.leaves import View, auxiliaries, substituted
from structgraph.modeling.spaces import LaplacianSpace, Space
from structgraph.modeling.terms import Constraint, Term

DENSE = 8  # copies of a sum, past which it gets a variable


class Item(NamedTuple):
    """An atom, or the weights of a linear cost, on ``sum(block @ leaf) + offset``."""

    atom: Atom | Array
    blocks: dict[Any, sparse.csr_array]  # by the name of a view, or an auxiliary variable's key
    offset: Array
    text: str
    is_apart: bool = False  # it must keep its own rows, so that its multipliers can be read


def _blocks(A: Any, data: dict[str, Any], keys: dict[int, Any]) -> dict[Any, sparse.csr_array]:
    """Split a matrix by variable. Those that CVXPY has added are numbered."""
    A, found = sparse.csc_array(A), dict[Any, sparse.csr_array]()
    starts = sorted(data["param_prob"].var_id_to_col.items(), key=lambda pair: pair[1])
    ends = [start for _, start in starts[1:]] + [A.shape[1]]
    for number, ((id_, start), end) in enumerate(zip(starts, ends, strict=True)):
        key, block = keys.get(id_, ("epigraph", number)), sparse.csr_array(A[:, start:end])
        found[key] = found[key] + block if key in found else block
    return found


def _rows(blocks: dict[Any, sparse.csr_array], rows: slice) -> dict[Any, sparse.csr_array]:
    return {key: part for key, block in blocks.items() if (part := block[rows]).nnz}


def _with_linked_scalars(part: Any, links: list[Any]) -> Any:
    """Give a variable to each sum that is spread over an array, as in ``w - cp.mean(w)``.

    Its matrix would otherwise be dense. The equalities that define those variables go in `links`.
    """
    arguments = [_with_linked_scalars(argument, links) for argument in part.args]
    if isinstance(part, Promote | Equality | Inequality) and part.size > DENSE:
        for i, scalar in enumerate(arguments):
            if scalar.size == 1 and scalar.args and scalar.is_affine() and not scalar.is_constant():
                arguments[i] = cp.Variable(scalar.shape, nonneg=scalar.is_nonneg())
                links.append(arguments[i] == scalar)
    return part if all(map(operator.is_, arguments, part.args)) else part.copy(arguments)


def _with_linked_degrees(items: list[Item], n_nodes: int) -> list[Item]:
    """Give the degrees variables where rows mix them, or each such row would hold every edge."""
    key, identity = ("epigraph", "degrees"), sparse.eye_array(n_nodes, format="csr")
    linked = [
        item._replace(blocks={key if k == "degrees" else k: b for k, b in item.blocks.items()})
        if "degrees" in item.blocks and item.blocks["degrees"].nnz > DENSE * n_nodes
        else item
        for item in items
    ]
    if all(map(operator.is_, linked, items)):
        return items
    zeros, link = np.zeros(n_nodes), {"degrees": identity, key: -identity}
    return [*linked, Item(Box(zeros, zeros), link, zeros, "The degrees' own variable")]


class Reading:
    """The items of some terms. `variables` are their auxiliary variables, by key."""

    def __init__(self, terms: Sequence[Term], space: Space, apart: Any = None) -> None:
        summands, constraints = self._written(terms, space)
        links: list[Any] = []
        summands = [(_with_linked_scalars(part, links), weight) for part, weight in summands]
        constraints = {_with_linked_scalars(c, links): source for c, source in constraints.items()}
        constraints |= dict.fromkeys(links, ())
        every = [*(part for part, _ in summands), *constraints]
        matching = Matching()
        for part, weight in summands:
            matching.add_summand(part, np.full(part.shape, weight))
        self.apart = [
            part
            for part, source in constraints.items()
            if apart is not None and any(apart is s for s in source)
        ]
        for part in [*constraints, *(c for v in auxiliaries(every) for c in v.domain)]:
            if any(part is other for other in self.apart):
                (matching.add_apart if len(self.apart) == 1 else matching.constraints.append)(part)
            else:
                matching.add_constraint(part)
        every += matching.epigraphs
        self.variables = {("variable", i): v for i, v in enumerate(auxiliaries(every))}
        self.stand_ins = {v.id: View.like(v) for v in self.variables.values()}
        self.keys: dict[int, Any] = {self.stand_ins[v.id].id: k for k, v in self.variables.items()}
        contexts = [term.context for term in terms if isinstance(term, CvxTerm)]
        views = (v for part in every for v in part.variables() if isinstance(v, View))
        self.keys |= {v.id: contexts[0].key(v) if contexts else v.acts_on for v in views}
        self.constant = matching.constant
        self.items = self._matched(
            matching, contexts[0].compiled if contexts else {}
        ) + self._conic(matching)
        self.items = _with_linked_degrees(self.items, len(space.nodes))

    @staticmethod
    def _written(
        terms: Sequence[Term], space: Space
    ) -> tuple[list[tuple[Any, float]], dict[Any, tuple[Any, ...]]]:
        """The weighted summands; and the constraints, each with what a caller may know it by."""
        summands, constraints = [], dict[Any, tuple[Any, ...]]()
        for term in terms:
            if isinstance(term, CvxPenalty):
                summands.append((term.context.fixed(term.context.objective), term.weight))
            elif isinstance(term, CvxConstraint):
                constraints |= {term.context.fixed(part): (part,) for part in term.parts}
            else:
                leaf = View.of_graph(
                    term.acts_on, len(space.nodes), isinstance(space, LaplacianSpace)
                )
                is_set = isinstance(term, Constraint)
                for part in cvx_constraints(term, leaf) if is_set else [term.cvx(leaf)]:
                    part = cp.Constant(part) if np.isscalar(part) else part
                    check_convex(part, f"{type(term).__name__}.cvx(): ")
                    part = substituted(
                        part, {p.id: cp.Constant(p.value) for p in part.parameters()}
                    )
                    if is_set:
                        constraints[part] = (term,)
                    else:
                        summands.append((part, 1.0))
        return summands, constraints

    def _matched(self, matching: Matching, cache: dict[Any, Any]) -> list[Item]:
        """One call of CVXPY gives the matrices of all the arguments that are not known yet."""
        layout = tuple(variable.id for variable in self.variables.values())
        arguments = {(id(match.argument), layout): match.argument for match in matching.matches}
        known = {key: cache[key] for key in arguments if key in cache}
        for key, argument in arguments.items():
            if isinstance(argument, View):
                identity = sparse.eye_array(argument.size, format="csr")
                known[key] = argument, {self.keys[argument.id]: identity}, np.zeros(argument.size)
        if new := {key: argument for key, argument in arguments.items() if key not in known}:
            zeros = [cp.Zero(substituted(argument, self.stand_ins)) for argument in new.values()]
            data = cp.Problem(cp.Minimize(0), zeros).get_problem_data(cp.SCS)[0]
            blocks, end = _blocks(data["A"], data, self.keys), 0
            for key, argument in new.items():
                rows, end = slice(end, end + argument.size), end + argument.size
                # Holding the argument keeps its id from being reused.
                known[key] = argument, _rows(blocks, rows), -data["b"][rows]
        cache.clear()
        cache |= known
        rows_of = [known[id(match.argument), layout] for match in matching.matches]
        pairs = zip(matching.matches, rows_of, strict=True)
        return [
            Item(match.atom, blocks, offset, match.text, match.is_apart)
            for match, (_, blocks, offset) in pairs
        ]

    def _conic(self, matching: Matching) -> list[Item]:
        if not (matching.summands or matching.constraints):
            return []
        objective = substituted(sum(matching.summands, cp.Constant(0.0)), self.stand_ins)
        self.stated = {part: substituted(part, self.stand_ins) for part in matching.constraints}
        text = ", ".join(map(shortened, [*matching.summands, *matching.constraints]))
        # CVXPY will not state a program without a constraint for SCS.
        program = cp.Problem(
            cp.Minimize(objective), [*self.stated.values()] or [cp.Constant(0) <= 1]
        )
        try:
            data, self.chain, self.inverse = program.get_problem_data(
                cp.SCS, solver_opts={"use_quad_obj": False}
            )
        except cp.SolverError as error:
            raise UnsupportedError(f"CVXPY has no conic form for {text}. {error}") from None
        dims, b, self.n_columns = data["dims"], data["b"], len(data["c"])
        self.constant += float(self.inverse[-1][settings.OFFSET])
        blocks, linear = _blocks(-data["A"], data, self.keys), dims.zero + dims.nonneg
        cones: list[tuple[int, Atom]] = [
            (linear, Box(np.zeros(linear), np.where(np.arange(linear) < dims.zero, 0, np.inf))),
            (sum(dims.soc), cvx_atoms.SecondOrderCones(np.array(dims.soc))),
            *((s := n * (n + 1) // 2, cvx_atoms.PackedSemidefiniteCone(s)) for n in dims.psd),
            (3 * dims.exp, cvx_atoms.ExponentialCones()),
            (3 * len(dims.p3d), cvx_atoms.PowerCones(np.array(dims.p3d))),
        ]
        items, end = [], 0
        has_apart = any(part in self.stated for part in self.apart)
        for size, atom in cones:
            rows, end = slice(end, end + size), end + size
            items += [Item(atom, _rows(blocks, rows), b[rows], text, has_apart)] * (size > 0)
        if end != len(b):
            raise UnsupportedError(f"{text} needs a cone that the fast back end does not have.")
        if data["c"].any():
            cost = _rows(_blocks(data["c"][None, :], data, self.keys), slice(None))
            items.append(Item(np.ones(1), cost, np.zeros(1), text))
        return items

    def dual_of_radius(self, z: Array, multipliers: Array) -> Any:
        """The dual of ``f(z) <= bound``, where f is homogeneous, by Euler's theorem."""
        (part,) = self.apart
        degree = 2 if isinstance(part.args[0], cp.quad_over_lin) else 1
        return np.reshape(multipliers @ z / (degree * part.args[1].value), part.shape)[()]

    def duals(self, multipliers: Array) -> list[Any]:
        """The duals of the constraints that were kept apart, from the multipliers of the cones."""
        info = dict.fromkeys(("pobj", "solve_time", "setup_time", "iter"), 0) | {"status_val": 1}
        raw = {"x": np.zeros(self.n_columns), "y": -multipliers, "info": info}
        found = self.chain.invert(raw, self.inverse).dual_vars
        duals = []
        for part in self.apart:
            copy = self.stated[part].copy(
                list(self.stated[part].args)
            )  # the caller's is not written
            copy.save_dual_value(found[self.stated[part].id])
            duals.append(copy.dual_value)
        return duals
