"""Measure how far an answer is from each constraint, in a way that no rescaling can hide."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph.api.answers import Answer
from structgraph.linalg.edges import Edges
from structgraph.modeling.model import Model
from structgraph.modeling.point import Point, entry_sizes, node_sizes


class Feasibility(NamedTuple):
    """Each constraint's violation in the caller's units, and the names of those that are broken.

    `worst` is the largest relative violation.
    """

    violations: dict[str, float]
    broken: list[str]
    worst: float


def matrix_sizes(model: Model, x: Array) -> Array:
    """What each entry of the matrix is measured against."""
    sizes = node_sizes(model, x)
    return model.space.pair_sizes(sizes[:, None], sizes)


def _with_bridges(model: Model, x: Array) -> Array:
    """`matrix_sizes`, with the smaller ones that `entry_sizes` gives some of the edges."""
    sizes = matrix_sizes(model, x)
    edges = model.space.edges
    on_edges = model.space.weights(entry_sizes(model, x))
    sizes[edges.head, edges.tail] = sizes[edges.tail, edges.head] = on_edges
    return sizes


def _of_structure(model: Model, matrix: Array, x: Array) -> Iterator[tuple[str, Array]]:
    """The errors of a matrix that its x does not show."""
    space = model.space
    is_allowed = space.edges.symmetric(np.ones(len(space.edges)), 1.0) > 0
    yield "symmetry", np.abs(matrix - matrix.T)
    yield "forbidden edges", np.abs(matrix) * ~is_allowed
    if not space.entries_per_node:
        wide = replace(space, edges=Edges.complete(len(matrix)))
        implied = wide.diagonal(wide.vector(symmetrise(matrix)))
        yield space.diagonal_rule, np.diag(np.abs(matrix.diagonal() - implied))


def feasibility(answer: Answer, point: Point, tol: float) -> Feasibility:
    """Check each variable's structure and every constraint, each to a relative tolerance."""
    model = point.model
    absolute: dict[str, float] = {}
    relative: dict[str, float] = {}
    parts = zip(model.members, answer.matrices, model.space.split(point.x), strict=True)
    for k, (graph, matrix, x) in enumerate(parts):
        suffix = f" of graph {k}" if len(model.members) > 1 else ""
        for name, errors in _of_structure(graph, matrix, x):
            absolute[name + suffix] = float(errors.max())
            miss = (errors / _with_bridges(graph, x)).max() if errors.any() else 0.0
            relative[name + suffix] = float(miss)
    for violation in point.violations(tol):
        name = model.label(violation.constraint)
        absolute[name] = max(absolute.get(name, 0.0), violation.absolute)
        relative[name] = max(relative.get(name, 0.0), violation.relative)
    broken = [name for name, miss in relative.items() if not miss <= tol]
    return Feasibility(absolute, broken, max(relative.values()))
