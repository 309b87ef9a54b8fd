"""Hypothesis strategies that fuzz a solver, and shrink a failure to a small problem.

>>> import structgraph as sg
>>> from hypothesis import given, settings
>>> @settings(max_examples=3, deadline=None, database=None, derandomize=True)
... @given(problems("laplacian", "gaussian", terms=()))
... def test_my_solver(problem):
...     sg.verify(lambda problem: problem.solve(), problem).check()
>>> test_my_solver()
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from hypothesis import strategies as st

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_choice
from structgraph.api.problem import Problem, declare
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import (
    Attractive,
    Degree,
    DegreeRange,
    OffDiagonalBudget,
    Support,
)
from structgraph.modeling.losses import Gaussian, Nearest, Smoothness
from structgraph.modeling.penalties import L1, LogDegree, SquaredFrobenius
from structgraph.modeling.terms import DataLoss, Term
from structgraph.modeling.variables import Bipartite, Laplacian, Precision, Variable

SCALES = (1.0, 1e-2, 1e2, 1e-6)  # of a covariance; daily returns are near 1e-4
HOSTILITIES = ("ill_conditioned", "near_copy", "two_rows", "negative", "outlier", "ties", "scales")
LOSSES = {
    "laplacian": ("gaussian", "nearest", "smoothness"),
    "bipartite": ("gaussian", "nearest", "smoothness"),
    "precision": ("gaussian", "nearest"),
}
GRAPH_TERMS = (L1, SquaredFrobenius, LogDegree, Degree, DegreeRange, Support, OffDiagonalBudget)
PRECISION_TERMS = (L1, SquaredFrobenius, Support, Attractive, OffDiagonalBudget)

_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def _standardised(X: Array) -> Array:
    return np.asarray((X - X.mean(axis=0)) / X.std(axis=0))


@st.composite
def samples(
    draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10, *, singular: bool = True
) -> Array:
    """Standardised samples from a factor model. If `singular`, some have fewer rows than nodes."""
    p, rng = draw(st.integers(min_nodes, max_nodes)), draw(_generators)
    n = max(4, p - 2) if singular and draw(st.booleans()) else 4 * p + 4
    loadings = rng.normal(0.4, 0.6, (draw(st.integers(0, 3)), p))
    return _standardised(
        rng.standard_normal((n, len(loadings))) @ loadings + rng.normal(size=(n, p))
    )


@st.composite
def covariances(draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10) -> Array:
    """Sample covariances at several scales, some of them singular."""
    X = draw(samples(min_nodes, max_nodes))
    return np.asarray(draw(st.sampled_from(SCALES)) * X.T @ X / len(X))


@st.composite
def hostile_samples(draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10) -> Array:
    """Legal samples that are hard on a solver, each in one of the `HOSTILITIES`."""
    X, rng = draw(samples(min_nodes, max_nodes, singular=False)), draw(_generators)
    (n, p), kind = X.shape, draw(st.sampled_from(HOSTILITIES))
    if kind == "ill_conditioned":
        spectrum = np.geomspace(1, 10.0 ** -draw(st.integers(2, 6)), p)
        left, _, right = np.linalg.svd(X, full_matrices=False)
        return _standardised(left * spectrum @ np.linalg.qr(rng.normal(size=(p, p)) + right)[0])
    if kind == "near_copy":
        X[:, 1] = X[:, 0] + np.sqrt(2 * 10.0 ** -draw(st.integers(4, 10))) * rng.normal(size=n)
    elif kind == "two_rows":
        return X[:2]
    elif kind == "negative":
        X = X + 3 * np.outer(rng.normal(size=n), (-1) ** np.arange(p))
    elif kind == "outlier":
        X[rng.integers(n, size=2), rng.integers(p, size=2)] = 50.0
        return X
    elif kind == "ties":
        return np.asarray(np.r_[np.eye(p), -np.eye(p)] if draw(st.booleans()) else np.sign(X))
    else:
        return np.asarray(X * 10.0 ** rng.uniform(-2, 2, p))
    return _standardised(X)


def _mask(rng: np.random.Generator, left: Array | None, p: int) -> Array:
    """Random edges around a backbone on which any of the drawn degrees can be met."""
    mask = np.triu(rng.random((p, p)) < 0.6, 1)
    if left is None:
        mask[np.arange(p), np.arange(1, p + 1) % p] = True
    else:
        mask[left.argmax()] = mask[(~left).argmax()] = True
    return mask | mask.T


def _loss(name: str, X: Array, scale: float, rng: np.random.Generator, signed: bool) -> DataLoss:
    p = X.shape[1]
    if name == "nearest":
        edges = Edges.complete(p)
        noise = rng.normal(0, 0.3, (p, p))
        weights = rng.uniform(0.1, 1, len(edges)) * np.r_[True, rng.random(len(edges) - 1) < 0.6]
        target = edges.laplacian(weights) + (noise + noise.T if signed else np.diag(noise[0]))
        return Nearest((target - signed * target.trace() / p * np.eye(p)) / scale)
    return Gaussian(scale * X.T @ X / len(X)) if name == "gaussian" else Smoothness(X * scale**0.5)


@st.composite
def problems(
    draw: st.DrawFn,
    variable: str | None = None,
    loss: str | None = None,
    *,
    terms: Collection[type] | None = None,
    required: Collection[type] = (),
    min_nodes: int = 2,
    max_nodes: int = 10,
) -> Problem:
    """Convex problems that have a solution, at several scales and with active constraints.

    Parameters
    ----------
    draw
        Supplied by Hypothesis.
    variable
        ``"laplacian"``, ``"bipartite"`` or ``"precision"``; None draws one.
    loss
        ``"gaussian"``, ``"nearest"`` or ``"smoothness"``; None draws one. Smoothness always
        comes with a term that keeps the graph from being empty.
    terms
        The classes of built-in convex terms that may appear; None allows all.
    required
        The classes that always appear.
    min_nodes, max_nodes
        The range of p.
    """
    check_choice(variable, "variable", (None, *LOSSES))
    variable = variable or draw(st.sampled_from([v for v in LOSSES if loss in (None, *LOSSES[v])]))
    check_choice(loss, f"For a {variable}, loss", (None, *LOSSES[variable]))
    loss, signed = loss or draw(st.sampled_from(LOSSES[variable])), variable == "precision"
    known: tuple[type, ...] = PRECISION_TERMS if signed else GRAPH_TERMS
    for kind in required:
        check_choice(kind, f"For a {variable}, each required term", known)
    offered = [kind for kind in known if terms is None or kind in terms]
    kinds = {*required, *(draw(st.lists(st.sampled_from(offered), max_size=3)) if offered else ())}
    if loss == "smoothness" and not kinds & {Degree, DegreeRange}:
        kinds.add(LogDegree)
    X = draw(samples(min_nodes, max_nodes, singular=not signed or L1 in kinds))
    p, rng, scale = X.shape[1], draw(_generators), draw(st.sampled_from(SCALES))
    left = rng.permutation(p) < draw(st.integers(1, p - 1)) if variable == "bipartite" else None
    unit = scale**-2 if loss == "nearest" else 1.0  # the size of the objective
    strength = draw(st.sampled_from((0.1, 0.02, 0.5)))
    makers: dict[type, Callable[[], Any]] = {
        L1: lambda: L1(strength * unit * scale),
        SquaredFrobenius: lambda: SquaredFrobenius(strength * unit * scale**2),
        LogDegree: lambda: LogDegree(5 * strength * unit),
        Degree: lambda: Degree(1 / scale),
        DegreeRange: lambda: DegreeRange(0.9 / scale, 1.1 / scale),
        Support: lambda: Support(_mask(rng, left, p)),
        Attractive: Attractive,
        OffDiagonalBudget: lambda: OffDiagonalBudget((strength if signed else 2.0) * p / scale),
    }
    chosen: list[Term] = [makers[kind]() for kind in known if kind in kinds]
    built: Variable = Precision() if signed else Laplacian() if left is None else Bipartite(left)
    return declare(built, _loss(loss, X, scale, rng, signed), chosen)
