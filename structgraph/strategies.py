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
from structgraph.variables.base import Variable
from structgraph.variables.laplacian import Bipartite, Laplacian
from structgraph.variables.precision import Precision

SCALES = (1.0, 1e-2, 1e2, 1e-6)  # of a covariance; daily returns are near 1e-4
HOSTILITIES = ("ill_conditioned", "near_copy", "two_rows", "negative", "outlier", "ties", "scales")
LOSSES = {
    "laplacian": ("gaussian", "nearest", "smoothness"),
    "bipartite": ("gaussian", "nearest", "smoothness"),
    "precision": ("gaussian", "nearest"),
}
GRAPH_TERMS = (L1, SquaredFrobenius, LogDegree, Degree, DegreeRange, Support, OffDiagonalBudget)
PRECISION_TERMS = (L1, SquaredFrobenius, Support, Attractive, OffDiagonalBudget)
STRENGTHS = (0.1, 0.02, 0.5)  # of a penalty, relative to the loss; a failure shrinks to the first

# These shape the random data, and no answer depends on them.
MOST_FACTORS = 3
LOADING_MEAN = 0.4  # so that most correlations are positive, as a Laplacian's are
LOADING_SPREAD = 0.6
DENSITY = 0.6  # of a mask, or of the graph that a target is near
TARGET_WEIGHTS = (0.1, 1.0)
TARGET_NOISE = 0.3  # so that the target is not itself the answer
OUTLIER = 50.0  # standard deviations
DEGREE_RANGE = (0.9, 1.1)  # narrow enough to be active

_generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def _standardised(X: Array) -> Array:
    return np.asarray((X - X.mean(axis=0)) / X.std(axis=0))


@st.composite
def samples(
    draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10, *, singular: bool = True
) -> Array:
    """Standardised samples from a factor model. If `singular`, some have fewer rows than nodes."""
    p = draw(st.integers(min_nodes, max_nodes))
    rng = draw(_generators)
    is_short = singular and draw(st.booleans())
    n = max(4, p - 2) if is_short else 4 * p + 4
    n_factors = draw(st.integers(0, MOST_FACTORS))
    loadings = rng.normal(LOADING_MEAN, LOADING_SPREAD, (n_factors, p))
    factors = rng.standard_normal((n, n_factors))
    return _standardised(factors @ loadings + rng.normal(size=(n, p)))


@st.composite
def covariances(draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10) -> Array:
    """Sample covariances at several scales, some of them singular."""
    X = draw(samples(min_nodes, max_nodes))
    return np.asarray(draw(st.sampled_from(SCALES)) * X.T @ X / len(X))


@st.composite
def hostile_samples(draw: st.DrawFn, min_nodes: int = 2, max_nodes: int = 10) -> Array:
    """Legal samples that are hard on a solver, each in one of the `HOSTILITIES`."""
    X = draw(samples(min_nodes, max_nodes, singular=False))
    rng = draw(_generators)
    kind = draw(st.sampled_from(HOSTILITIES))
    n, p = X.shape
    if kind == "ill_conditioned":
        spectrum = np.geomspace(1, 10.0 ** -draw(st.integers(2, 6)), p)
        left, _, right = np.linalg.svd(X, full_matrices=False)
        rotation, _ = np.linalg.qr(rng.normal(size=(p, p)) + right)
        return _standardised(left * spectrum @ rotation)
    if kind == "near_copy":
        lost_correlation = 10.0 ** -draw(st.integers(4, 10))
        X[:, 1] = X[:, 0] + np.sqrt(2 * lost_correlation) * rng.normal(size=n)
        return _standardised(X)
    if kind == "two_rows":
        return X[:2]
    if kind == "negative":
        signs = (-1) ** np.arange(p)
        return _standardised(X + 3 * np.outer(rng.normal(size=n), signs))
    if kind == "outlier":
        X[rng.integers(n, size=2), rng.integers(p, size=2)] = OUTLIER
        return X
    if kind == "ties":
        return np.vstack([np.eye(p), -np.eye(p)]) if draw(st.booleans()) else np.sign(X)
    return np.asarray(X * 10.0 ** rng.uniform(-2, 2, p))


def _mask(rng: np.random.Generator, left: Array | None, p: int) -> Array:
    """Random edges around a backbone on which any of the drawn degrees can be met."""
    mask = np.triu(rng.random((p, p)) < DENSITY, 1)
    if left is None:  # a ring
        mask[np.arange(p), np.arange(1, p + 1) % p] = True
    else:  # a hub on each side
        mask[left.argmax()] = True
        mask[(~left).argmax()] = True
    return mask | mask.T


def _target(p: int, rng: np.random.Generator, is_precision: bool) -> Array:
    """A Laplacian with noise. For a precision, it is also shifted until it is indefinite."""
    edges = Edges.complete(p)
    noise = rng.normal(0, TARGET_NOISE, (p, p))
    weights = rng.uniform(*TARGET_WEIGHTS, len(edges))
    weights[1:] *= rng.random(len(edges) - 1) < DENSITY  # the first stays, so that there is one
    if not is_precision:
        return np.asarray(edges.laplacian(weights) + np.diag(noise[0]))
    target = edges.laplacian(weights) + (noise + noise.T)
    return np.asarray(target - target.trace() / p * np.eye(p))


def _loss(
    name: str, X: Array, scale: float, rng: np.random.Generator, is_precision: bool
) -> DataLoss:
    if name == "gaussian":
        return Gaussian(scale * X.T @ X / len(X))
    if name == "smoothness":
        return Smoothness(X * scale**0.5)
    return Nearest(_target(X.shape[1], rng, is_precision) / scale)


def _variable(is_precision: bool, left: Array | None) -> Variable:
    if is_precision:
        return Precision()
    return Laplacian() if left is None else Bipartite(left)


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
    if variable is None:
        suitable = [name for name in LOSSES if loss is None or loss in LOSSES[name]]
        variable = draw(st.sampled_from(suitable))
    check_choice(loss, f"For a {variable}, loss", (None, *LOSSES[variable]))
    if loss is None:
        loss = draw(st.sampled_from(LOSSES[variable]))
    is_precision = variable == "precision"

    known: tuple[type, ...] = PRECISION_TERMS if is_precision else GRAPH_TERMS
    for kind in required:
        check_choice(kind, f"For a {variable}, each required term", known)
    kinds = set(required)
    offered = [kind for kind in known if terms is None or kind in terms]
    if offered:
        kinds.update(draw(st.lists(st.sampled_from(offered), max_size=3)))
    if loss == "smoothness" and not kinds & {Degree, DegreeRange}:
        kinds.add(LogDegree)

    # A precision has no solution on a singular covariance, unless it has a penalty.
    X = draw(samples(min_nodes, max_nodes, singular=not is_precision or L1 in kinds))
    p = X.shape[1]
    rng = draw(_generators)
    scale = draw(st.sampled_from(SCALES))
    left = None
    if variable == "bipartite":
        left = rng.permutation(p) < draw(st.integers(1, p - 1))

    unit = scale**-2 if loss == "nearest" else 1.0  # the size of the objective
    strength = draw(st.sampled_from(STRENGTHS))
    budget_per_node = strength if is_precision else 2.0  # a Laplacian's must allow its degrees
    makers: dict[type, Callable[[], Term]] = {
        L1: lambda: L1(strength * unit * scale),
        SquaredFrobenius: lambda: SquaredFrobenius(strength * unit * scale**2),
        LogDegree: lambda: LogDegree(5 * strength * unit),
        Degree: lambda: Degree(1 / scale),
        DegreeRange: lambda: DegreeRange(DEGREE_RANGE[0] / scale, DEGREE_RANGE[1] / scale),
        Support: lambda: Support(_mask(rng, left, p)),
        Attractive: Attractive,
        OffDiagonalBudget: lambda: OffDiagonalBudget(budget_per_node * p / scale),
    }
    chosen = [makers[kind]() for kind in known if kind in kinds]
    return declare(_variable(is_precision, left), _loss(loss, X, scale, rng, is_precision), chosen)
