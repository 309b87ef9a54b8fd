"""Read any solver's answer as a point of a declared problem, and evaluate the objective there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError
from structgraph.api.declaration import Declaration
from structgraph.api.result import BaseResult, Result
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import Components, used_edges
from structgraph.modeling.domain import MinusLogDet
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Auxiliaries


class Answer(NamedTuple):
    """The matrix that each graph's terms see, as it was given, and the nearest point of the space.

    The point has whatever duals and auxiliary variables came with it. `declared` has a number for
    every nu and every parameter.
    """

    declared: Declaration
    matrices: list[Array]
    solution: Solution


def one_for_each(answer: Any, count: int) -> Sequence[Any]:
    """Each graph's own part of an answer."""
    if count == 1:
        return [answer]
    if not hasattr(answer, "__len__") or len(answer) != count:
        raise InputError(f"Give one result or matrix for each of the {count} problems.")
    return list(answer)


def with_nus_of(declared: Declaration, answer: Any) -> Declaration:
    """The declaration with the nu that each result holds, where that was left to estimate."""
    graphs = declared.model.members
    if not any(graph.estimates_nu for graph in graphs):
        return declared
    nus = [getattr(part, "nu", None) for part in one_for_each(answer, len(graphs))]
    if any(graph.estimates_nu and nu is None for graph, nu in zip(graphs, nus, strict=True)):
        raise InputError('With nu="auto", give a Result, which holds the estimate of nu.')
    return declared.with_nus(nus)


def _read_graph(answer: Any, space: Space) -> tuple[Array, Array]:
    inputs.check_size(len(space.nodes), advice="A result's own gap is computed at any size.")
    if not isinstance(answer, Result):
        return space.read(answer)
    if answer.nodes != space.nodes:
        raise InputError("The answer is a result over other nodes.")
    if type(answer._space) is not type(space):
        return space.read(answer.matrix)
    return answer._space.matrix(answer._solution.x), space.transfer(
        answer._space, answer._solution.x
    )


def read_answer(declared: Declaration, answer: Any) -> Answer:
    """Read an answer to a declaration as it stands. Raises `InputError` if it is malformed."""
    declared = with_nus_of(declared, answer)
    spaces = declared.model.space.members
    pairs = list(map(_read_graph, one_for_each(answer, len(spaces)), spaces))
    solution = Solution(np.concatenate([x for _, x in pairs]))
    # Another problem's auxiliary variables, or an unfinished solve's, need not be the best here.
    proof = answer._proof if isinstance(answer, BaseResult) else None
    if proof is not None and declared.is_same(proof.declared):
        auxiliaries = proof.solution.auxiliaries if answer.status.solved else {}
        solution = replace(solution, duals=proof.solution.duals, auxiliaries=auxiliaries)
    return Answer(declared, [matrix for matrix, _ in pairs], solution)


def _with_forbidden_edges(space: Space, matrix: Array, x: Array) -> tuple[Space, Array]:
    """A space that holds every entry of the matrix, and x there."""
    symmetric = symmetrise(matrix)
    if np.count_nonzero(np.triu(symmetric, 1)) == np.count_nonzero(space.weights(x)):
        return space, x
    wide = replace(space, edges=Edges.complete(len(matrix)))
    return wide, np.append(wide.weights(wide.vector(symmetric)), x[len(space.edges) :])


def _log_gdet(model: Model, space: Space, x: Array) -> float:
    """The log-det at any x, with as many zero eigenvalues as the model declares."""
    if not space.counts_components:
        return space.log_gdet(x)
    k = max([model.space.nullity, *(t.k for t in model.terms if isinstance(t, Components))])
    used = used_edges(space, x)
    if used.n_components == k:
        pieces, index = space.restrict(space.edges.joins(used.components))
        return pieces.log_gdet(x[index])
    eigenvalues = np.linalg.eigvalsh(space.matrix(x))[k:]
    if used.n_components > k or eigenvalues.min(initial=1.0) <= 0:
        return -np.inf
    return float(np.log(eigenvalues).sum())


def objective_at(answer: Answer, auxiliaries: Auxiliaries | None = None) -> float:
    """The declared objective, in which forbidden edges count too."""
    model: BaseModel = answer.declared.model
    parts = model.space.split(answer.solution.x)
    pairs = list(map(_with_forbidden_edges, model.space.members, answer.matrices, parts))
    graphs = [
        graph if space is graph.space else replace(graph, space=space)
        for graph, (space, _) in zip(model.members, pairs, strict=True)
    ]
    wide = model.on(graphs)
    x = np.concatenate([part for _, part in pairs])
    auxiliaries = wide.best_auxiliaries(x, auxiliaries or answer.solution.auxiliaries)
    total = 0.0
    for placed in wide.placed:
        if isinstance(placed.term, MinusLogDet):
            graph = model.members[placed.member or 0]
            total -= placed.weight * _log_gdet(graph, placed.space, x[placed.columns])
        else:
            total += placed.value(x, auxiliaries)
    return answer.declared.weight * total


def _graph_start(given: Any, space: Space, what: str) -> Solution:
    if not isinstance(given, Result):
        return Solution(space.start_from(inputs.aligned_matrix(given, space.nodes, what)))
    source = given._space
    solution = given._solution
    if type(source) is not type(space):
        raise InputError(f"{what} is a result for {given._variable!r}, another kind of matrix.")
    if source.nodes != space.nodes:
        source, index = source.reordered(inputs.positions(source.nodes, space.nodes, what))
        return Solution(space.transfer(source, solution.x[index]))
    if not _same_edges(source, space):
        return replace(solution, x=space.transfer(source, solution.x), memory=None)
    same_rank = getattr(source, "rank", 0) == getattr(space, "rank", 0)
    return solution if same_rank else replace(solution, memory=None)


def _same_edges(first: Space, second: Space) -> bool:
    same_heads = np.array_equal(first.edges.head, second.edges.head)
    return same_heads and np.array_equal(first.edges.tail, second.edges.tail)


def as_start(given: Any, model: BaseModel, what: str) -> Solution:
    """Align results or matrices to a model by node name. Edges that it forbids are dropped."""
    spaces = model.space.members
    parts = one_for_each(given, len(spaces))
    starts = [_graph_start(part, space, what) for part, space in zip(parts, spaces, strict=True)]
    if len(starts) == 1:
        return starts[0]
    x = np.concatenate([start.x for start in starts])
    if isinstance(given, BaseResult) and given._proof and len(given._proof.solution.x) == len(x):
        return replace(given._proof.solution, x=x)
    return Solution(x)
