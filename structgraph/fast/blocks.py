"""Write a step as ``cost'x + sum_k g_k(A_k x)``, with each g_k known by its prox."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from structgraph.arrays import Array, symmetrise
from structgraph.errors import InfeasibleError, InputError, UnsupportedError
from structgraph.fast.affine import Affine, affine_form
from structgraph.projections import map_eigenvalues, project_l1_ball, soft_threshold
from structgraph.step import GraphStep, PrecisionStep, Step
from structgraph.terms.base import Constraint, Term
from structgraph.terms.penalties import prox_of_minus_log


@dataclass(frozen=True)
class Block:
    """`prox(v, weight)` minimises ``g(z) + weight |z - v|^2 / 2``.

    `entries` says where the edge weights stand in z, if they do, so that zeros can be read off.
    """

    operator: sparse.csr_array
    prox: Callable[[Array, float], Array]
    entries: Array | None = None


class AffineForms(dict[tuple[int, tuple[int, ...]], tuple[Term, Affine | None]]):
    """The matrices taken from CVXPY so far, so that one solve asks only once per term."""

    def of(self, term: Term, step: Step) -> Affine | None:
        """The term's affine form, if it has one."""
        shape = step.space.shape(term.acts_on)
        if (id(term), shape) not in self:  # holding the term keeps its id from being reused
            self[id(term), shape] = term, affine_form(term, shape)
        return self[id(term), shape][1]


def check_methods(step: Step, forms: AffineForms) -> None:
    """Refuse a term that the splitting cannot take."""
    for term in step.general:
        is_set = isinstance(term, Constraint)
        method = "project" if is_set else "prox"
        if not hasattr(term, method) and not (is_set and forms.of(term, step)):
            why = ", since its cvx() is not affine" if is_set else ""
            raise UnsupportedError(
                f"The fast back end needs {type(term).__name__} to define {method}(){why}. "
                'Add it, or solve with backend="reference".'
            )


class Splitting:
    """A step's blocks, rescaled: the step's x is ``unit * x`` and its objective is ``size * f``."""

    def __init__(self, step: GraphStep | PrecisionStep, forms: AffineForms) -> None:
        self.step, space = step, step.space
        if isinstance(step, GraphStep):
            cost = step.cost
            typical = float(np.median(step.weight_scale(step.linear_cost())))
            typical = min(max(typical, step.low.max()), step.budget / len(step.low) or 1.0)
            self.unit = np.full(space.size, typical)
        elif step.covariance is None:
            assert step.target is not None
            cost, self.unit = (
                np.zeros(space.size),
                np.full(space.size, np.abs(step.target).max() or 1.0),
            )
        else:
            variances = step.covariance.diagonal()
            cost = space.operator("matrix").T @ step.covariance.ravel()
            self.unit = space.vector(np.outer(variances, variances) ** -0.5)
        self.typical = float(np.median(self.unit))
        self.cost = cost * self.unit
        self.size = 1.0
        if not step.log_det:
            quadratic = (step.closeness + step.ridge) * self.typical**2
            self.size = quadratic + float(np.median(np.abs(self.cost))) or 1.0
        self.cost /= self.size
        self.edges = sparse.eye_array(len(space.edges), space.size, format="csr")
        self.floor, self.ceiling = np.full((2, len(space.edges)), [[-np.inf], [np.inf]])
        general = [self._general(term, forms) for term in step.general]
        self.blocks = [self._entries()]
        if step.log_det or step.closeness:
            self.blocks.append(self._matrix())
        self.degree_block = None
        if isinstance(step, GraphStep) and (step.bounds_degrees or step.log_degree):
            self.degree_block = len(self.blocks)
            self.blocks.append(self._degrees(step))
        if step.budget < np.inf:
            radius = step.budget / 2 / self.typical
            ball = Block(self._natural(self.edges), lambda v, _: project_l1_ball(v, radius))
            self.blocks.append(Block(ball.operator, ball.prox, np.arange(len(space.edges))))
        self.blocks += [block for block in general if block.operator.shape[0]]

    def _natural(self, operator: sparse.csr_array) -> sparse.csr_array:
        """An operator whose image is in the caller's units, over one common factor."""
        return sparse.csr_array(operator @ sparse.diags_array(self.unit / self.typical))

    def _entries(self) -> Block:
        """Signs, bounds, the lasso and the ridge. This block's z is what is returned."""
        step, unit = self.step, self.step.space.weights(self.unit)
        ridge, m = 2 * step.ridge * unit**2 / self.size, len(unit)
        slopes = 2 * step.l1 * unit / self.size if isinstance(step, PrecisionStep) else None

        def prox(v: Array, weight: float) -> Array:
            w = np.maximum(v, 0.0) if slopes is None else soft_threshold(v, slopes / weight)
            if isinstance(step, PrecisionStep) and step.attractive:
                w = np.minimum(w, 0.0)
            w = w / (1 + ridge / weight) if step.ridge else w
            return np.asarray(np.clip(w, self.floor, self.ceiling)) if step.general else w

        return Block(self.edges, prox, np.arange(m))

    def _matrix(self) -> Block:
        """The log-det, the distance to the target, and a precision's cone."""
        step, p = self.step, len(self.step.space.nodes)
        self.shift = np.zeros((p, p))
        if isinstance(step, GraphStep) and step.log_det:
            edges = step.space.edges
            if step.anchor is None:
                same = edges.pieces[:, None] == edges.pieces
                self.shift = same / same.sum(axis=1)
            else:
                kept = np.arange(p) if edges.heads is None else np.flatnonzero(~edges.heads)
                self.shift[np.ix_(kept, kept)] = step.anchor @ step.anchor.T / self.typical
        pull = 2 * step.closeness * self.typical**2 / self.size
        target = 0.0 if step.target is None else step.target / self.typical

        def prox(v: Array, weight: float) -> Array:
            total = weight + pull
            V = (weight * v.reshape(p, p) + pull * target) / total + self.shift
            if step.log_det:
                V = map_eigenvalues(V, lambda values: prox_of_minus_log(values, 1 / total))
            elif isinstance(step, PrecisionStep):
                V = map_eigenvalues(V, lambda values: np.maximum(values, 0.0))
            return np.asarray((V - self.shift).ravel())

        return Block(step.space.operator("matrix"), prox)

    def _degrees(self, step: GraphStep) -> Block:
        low, high = step.low / self.typical, step.high / self.typical
        reward = step.log_degree / self.size

        def prox(v: Array, weight: float) -> Array:
            return np.asarray(np.clip(prox_of_minus_log(v, reward / weight), low, high))

        return Block(step.space.operator("degrees"), prox)

    def _take_bounds(self, rows: sparse.csr_array, low: Array, high: Array) -> Array:
        """Move the unit rows that bound one weight into the first block, and flag them."""
        single = np.flatnonzero(np.diff(rows.indptr) == 1)
        single = single[rows.indices[rows.indptr[single]] < len(self.floor)]
        edge, rising = rows.indices[rows.indptr[single]], rows.data[rows.indptr[single]] > 0
        np.maximum.at(self.floor, edge, np.where(rising, low[single], -high[single]))
        np.minimum.at(self.ceiling, edge, np.where(rising, high[single], -low[single]))
        floor = np.maximum(self.floor, 0) if isinstance(self.step, GraphStep) else self.floor
        ceiling = np.minimum(self.ceiling, 0 if getattr(self.step, "attractive", False) else np.inf)
        if (floor > ceiling + 1e-12).any():
            raise InfeasibleError("No matrix meets all the constraints together.")
        return np.isin(np.arange(len(low)), single)

    def _general(self, term: Any, forms: AffineForms) -> Block:
        space, typical = self.step.space, self.typical
        operator, shape = self._natural(space.operator(term.acts_on)), space.shape(term.acts_on)
        is_set = isinstance(term, Constraint)
        if is_set and not hasattr(term, "project"):
            form = forms.of(term, self.step)
            assert form is not None
            rows = form.matrix @ operator
            rows.eliminate_zeros()
            norms = np.sqrt(rows.multiply(rows).sum(axis=1))
            norms[norms == 0] = 1.0
            low, high = form.low / (typical * norms), form.high / (typical * norms)
            rows = sparse.csr_array(sparse.diags_array(1 / norms) @ rows)
            kept = ~self._take_bounds(rows, low, high)
            low, high = low[kept], high[kept]
            return Block(rows[kept], lambda v, _: np.clip(v, low, high))

        def prox(v: Array, weight: float) -> Array:
            seen = typical * v.reshape(shape)
            if term.acts_on == "matrix":
                seen = symmetrise(seen)
            given = (
                term.project(seen) if is_set else term.prox(seen, typical**2 / (self.size * weight))
            )
            z = np.asarray(given, dtype=float)
            if z.shape != shape or not np.isfinite(z).all():
                raise InputError(
                    f"{type(term).__name__}.{'project' if is_set else 'prox'}() must return "
                    f"finite values of shape {shape}, but it returned shape {z.shape}"
                    f"{'' if np.isfinite(z).all() else ' with NaN or infinity'}."
                )
            return np.asarray(z.ravel() / typical)

        edges = space.edges
        where = {"weights": edges.triangle_index(), "matrix": edges.head * shape[0] + edges.tail}
        return Block(operator, prox, where.get(term.acts_on))
