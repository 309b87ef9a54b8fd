"""The convex problems that a stationary point of a model solves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.solution import Solution
from structgraph.outer.factor import factor_steps, low_rank_step


class ConvexStep(NamedTuple):
    """A convex model, the point in its space, and what its objective is multiplied by."""

    model: BaseModel
    solution: Solution
    weight: float = 1.0


def _on_support(model: Model, convex: Model, x: Array) -> tuple[Model, Array]:
    """A surrogate with the supports that the model's discrete constraints take at x."""
    supports = [part for term in model.discrete for part in term.majorize(model.space, x)]
    if not supports:
        return convex, x
    allowed = np.logical_and.reduce([model.space.edges.entries(s.mask) != 0 for s in supports])
    restricted, index = convex.restrict(allowed)
    bound = tuple(support.bind(model.space.nodes) for support in supports)
    return replace(restricted, terms=(*convex.terms, *bound)), x[index]


def convex_steps(model: BaseModel, solution: Solution) -> list[ConvexStep]:
    """The steps at a point whose nodes are as declared. The first has every graph and constraint.

    GFA's graphs add their two steps over vectors.
    """
    if model.is_convex and not model.discrete:
        return [ConvexStep(model, solution)]
    surrogate = majorize(model, solution.x)
    pairs = list(map(_on_support, model.members, surrogate.members, model.space.split(solution.x)))
    convex = surrogate.on([graph for graph, _ in pairs])
    x = np.concatenate([part for _, part in pairs])
    steps = factor_steps(convex, x)
    first, point = low_rank_step(convex, steps, x) if steps else (convex, x)
    found = [ConvexStep(first, replace(solution, x=point, memory=None))]
    for k, own in steps.items():
        M = own.space.matrix(pairs[k][1])
        found.append(ConvexStep(own.eigenvalues(M), Solution(own.lambdas), model.weight_of(k)))
        found.append(ConvexStep(own.diagonal(M), Solution(own.alpha), model.weight_of(k)))
    return found
