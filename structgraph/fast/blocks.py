"""Write a step as ``cost'x + sum_k g_k(A_k x)``, with each g_k known by its prox."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from structgraph.arrays import Array, symmetrise
from structgraph.errors import InfeasibleError, InputError, UnsupportedError
from structgraph.fast.affine import CONFLICT, AffineForms, check_ordered, weight_bounds
from structgraph.projections import map_eigenvalues, soft_threshold
from structgraph.step import GraphStep, PrecisionStep, Step
from structgraph.terms.base import Constraint
from structgraph.terms.penalties import prox_of_minus_log


@dataclass(frozen=True)
class Block:
    """`prox(v, weight)` minimises ``g(z) + weight |z - v|^2 / 2``.

    `entries` says where the edge weights stand in z, if they do, so that zeros can be read off.
    """

    operator: sparse.csr_array
    prox: Callable[[Array, Any], Array]
    entries: Array | None = None


def check_methods(step: Step, forms: AffineForms) -> None:
    """Refuse a term that the splitting cannot take."""
    for term in step.general:
        is_set = isinstance(term, Constraint)
        method = "project" if is_set else "prox"
        if not hasattr(term, method) and not forms.of(term, step):
            why = ", since its cvx() is not affine" if is_set else ""
            raise UnsupportedError(
                f"The fast back end needs {type(term).__name__} to define {method}(){why}. "
                'Add it, or solve with backend="reference".'
            )


def _clearing_price(
    spent: Callable[[float], float], budget: float, guess: float, dearest: float
) -> float:
    """The least price up to `dearest` at which the budget holds."""
    from scipy.optimize import brentq  # slow to import

    excess, low = cache(lambda price: spent(price) - budget), None
    for high in 0.98 * guess, 1.02 * guess, 2 * guess, dearest:
        if excess(high) <= 0:
            if low is None and excess(low := 0.0) <= 0:
                return 0.0
            return float(brentq(excess, low, high, xtol=1e-14 * dearest))
        low = high
    if excess(dearest) > 1e-9 * budget:
        raise InfeasibleError(CONFLICT)
    return dearest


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
            cost = space.own_operator("matrix").T @ step.covariance.ravel()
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
        self.price = 0.0  # of the budget, at the last prox
        general = [self._general(term, forms) for term in step.general]
        self.blocks = [self._entries()]
        if step.log_det or step.closeness:
            self.blocks.append(self._matrix())
        self.degree_block = None
        if isinstance(step, GraphStep) and (step.bounds_degrees or step.log_degree):
            self.degree_block = len(self.blocks)
            self.blocks.append(self._degrees(step))
        self.blocks += [block for block in general if block.operator.shape[0]]

    def _natural(self, operator: sparse.csr_array) -> sparse.csr_array:
        """An operator whose image is in the caller's units, over one common factor."""
        return sparse.csr_array(operator @ sparse.diags_array(self.unit / self.typical))

    def _entries(self) -> Block:
        """Signs, bounds, the lasso, the ridge and the budget. Its z is what is returned."""
        step, unit = self.step, self.step.space.weights(self.unit)
        ridge, m = 2 * step.ridge * unit**2 / self.size, len(unit)
        slopes = 2 * step.l1 * unit / self.size if isinstance(step, PrecisionStep) else None

        def shrink(v: Array, weight: Any) -> Array:
            w = np.maximum(v, 0.0) if slopes is None else soft_threshold(v, slopes / weight)
            if isinstance(step, PrecisionStep) and step.attractive:
                w = np.minimum(w, 0.0)
            w = w / (1 + ridge / weight) if step.ridge else w
            return np.asarray(np.clip(w, self.floor, self.ceiling)) if step.general else w

        def within_budget(v: Array, weight: Any) -> Array:
            def at(price: float) -> Array:
                return shrink(soft_threshold(v, price * unit / weight), weight)

            dearest = 2 * float((np.abs(v) * weight / unit).max(initial=0))
            self.price = _clearing_price(
                lambda price: 2 * float(np.abs(at(price)) @ unit), step.budget, self.price, dearest
            )
            return at(self.price)

        return Block(self.edges, shrink if step.budget == np.inf else within_budget, np.arange(m))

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

        return Block(step.space.own_operator("matrix"), prox)

    def _degrees(self, step: GraphStep) -> Block:
        low, high = step.low / self.typical, step.high / self.typical
        reward = step.log_degree / self.size

        def prox(v: Array, weight: float) -> Array:
            return np.asarray(np.clip(prox_of_minus_log(v, reward / weight), low, high))

        return Block(step.space.own_operator("degrees"), prox)

    def _general(self, term: Any, forms: AffineForms) -> Block:
        space, typical = self.step.space, self.typical
        operator, shape = self._natural(space.operator(term.acts_on)), space.shape(term.acts_on)
        is_set = isinstance(term, Constraint)
        if is_set and not hasattr(term, "project"):
            form = forms.on_space(term, self.step)
            floor, ceiling, single = weight_bounds(form, self.step)
            self.floor = np.maximum(self.floor, floor / space.weights(self.unit))
            self.ceiling = np.minimum(self.ceiling, ceiling / space.weights(self.unit))
            check_ordered(self.floor, self.ceiling)
            rows = self._natural(form.matrix[~single])
            norms = np.sqrt(rows.multiply(rows).sum(axis=1))
            norms[norms == 0] = 1.0
            low, high = (bound[~single] / (typical * norms) for bound in (form.low, form.high))
            rows = sparse.csr_array(sparse.diags_array(1 / norms) @ rows)
            return Block(rows, lambda v, _: np.clip(v, low, high))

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

        edges = space.declared_edges
        where = {"weights": edges.triangle_index(), "matrix": edges.head * shape[0] + edges.tail}
        return Block(operator, prox, where.get(term.acts_on))
