"""GFA's start, and its Algorithm 2: block coordinate descent over M, lambda, Psi and U."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Status
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.modeling.losses import Gaussian
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import BaseModel, JointModel, Model
from structgraph.modeling.product import AnySpace
from structgraph.modeling.solution import Solution
from structgraph.modeling.terms import Term, build, unweighted, weighted
from structgraph.outer.majorize import Majorization
from structgraph.outer.subproblem import Solve, Subproblem
from structgraph.variables.factor import FactorSpace
from structgraph.variables.factor_steps import FactorSteps, diagonal_step

FIRST_ROUNDS = 20  # before extrapolation begins, since they decide the basin
START_RIDGE = 0.05  # keeps the first M finite for a singular S
WEAKEST_FACTOR = 0.1  # an eigenvalue of the first M, since one at zero would stay there
LEAST_BUDGET = 1e-2  # for the same reason, the first M is scaled into at least this budget
LEAD = 0.1  # each step is solved this much better than the whole
MEMORY = 10


def leading_loadings(C: Array, rank: int) -> Array:
    """B such that ``B B' + I`` is the largest part of the regularised inverse of a correlation."""
    negated, vectors = leading_eigenpairs(-C, rank)
    sizes = np.maximum(1 / (np.maximum(-negated, 0) + START_RIDGE) - 1, WEAKEST_FACTOR)
    return np.asarray(vectors * np.sqrt(sizes))


def _graph_start(model: Model, given: Solution | None) -> Solution:
    """The start of every method: the leading loadings, scaled into the budget.

    Of a given start, keep M, but not a Psi that is worse than none, as one in other units would be.
    """
    space = model.space
    if not isinstance(space, FactorSpace):
        return Solution(space.inward()) if given is None else given
    S = model.losses[0].S
    alpha = 1 / np.sqrt(S.diagonal())
    if given is not None:
        value = diagonal_step(space.nodes, S, space.matrix(given.x)).objective
        if value(space.scales(given.x)) <= value(alpha):
            return given
        return replace(given, x=np.append(space.low_rank(given.x), alpha))
    B = leading_loadings(correlation(S)[0], space.rank)
    x = space.pack(B @ B.T, alpha)
    budget = min((t.rho for t in model.terms if isinstance(t, OffDiagonalBudget)), default=np.inf)
    spent = 2 * np.abs(space.weights(x)).sum()
    allowed = max(budget, LEAST_BUDGET)
    share = allowed / spent if spent > allowed else 1.0
    space.low_rank(x)[:] *= share
    return Solution(x, memory=B * np.sqrt(share))


def factor_start(model: BaseModel, given: Solution | None) -> Solution:
    """A start for a model in which some graph is GFA's.

    For several graphs, its memory has each one's weight and its own start.
    """
    if isinstance(model, Model):
        return _graph_start(model, given)
    points: list[Solution | None] = [None] * len(model.members)
    if given is not None:
        memories = given.memory if isinstance(given.memory, list) else [None] * len(points)
        pairs = zip(model.space.split(given.x), memories, strict=True)
        points = [Solution(x, memory=memory) for x, memory in pairs]
    starts = list(map(_graph_start, model.members, points))
    x = np.concatenate([start.x for start in starts])
    memory = tuple((model.weight_of(k), start) for k, start in enumerate(starts))
    return replace(given or Solution(x), x=x, memory=memory)


def _with_correlation(model: Model, C: Array) -> Model:
    """The model with C in place of its data's correlation. It keeps the variances."""

    def replaced(given: Term, _: AnySpace) -> list[Term]:
        term, weight = unweighted(given)
        if not isinstance(term, Gaussian):
            return [given]
        scale = np.sqrt(term.S.diagonal())
        loss = build(Gaussian, _covariance=C * np.outer(scale, scale), nodes=term.nodes)
        return [weighted(loss, weight)]

    return model.with_terms(replaced)


def pooled_graphs(model: JointModel) -> list[Model]:
    """Each of GFA's graphs, with every pair's mean correlation in the graphs that hold it."""
    graphs = majorize(model, None).graphs
    blocks = [np.ix_(numbers, numbers) for numbers in model.space.numbers]
    sums, weights = np.zeros((2, len(model.nodes), len(model.nodes)))
    for graph, weight, block in zip(graphs, model.weights, blocks, strict=True):
        sums[block] += weight * correlation(graph.losses[0].S)[0]
        weights[block] += weight
    pooled = [sums[block] / weights[block] for block in blocks]
    return list(map(_with_correlation, graphs, pooled))


def low_rank_step(
    model: BaseModel, steps: Mapping[int, FactorSteps], x: Array
) -> tuple[BaseModel, Array]:
    """Step (5) of each of GFA's graphs, beside any other graphs as they are; and x in its space."""
    members = list(model.members)
    points = model.space.split(x)
    for k, own in steps.items():
        members[k] = own.low_rank(coupled=len(members) > 1)
        points[k] = own.space.low_rank(points[k])
    return model.on(members), np.concatenate(points)


def factor_steps(model: BaseModel, x: Array) -> dict[int, FactorSteps]:
    """The steps at x of each member that is GFA's, by its position."""
    pairs = enumerate(zip(model.members, model.space.split(x), strict=True))
    return {k: FactorSteps(graph, part) for k, (graph, part) in pairs if not graph.space.is_linear}


class BlockDescent(Majorization):
    """Algorithm 2. Its step in M is a projected gradient step, whose length is the residual."""

    max_rounds = 20_000

    def __init__(
        self, model: BaseModel, solve: Solve, start: Solution, monitor: Monitor, bcd: bool
    ) -> None:
        super().__init__(model, start, monitor, Anderson(MEMORY))
        self.solve = solve
        self.bcd = bcd
        self.low_rank: Solution | None = None
        self.lambdas: dict[int, Array] = {}
        self.units = np.ones(len(start.x))
        for k, graph in enumerate(model.members):
            if isinstance(graph.space, FactorSpace):
                scales = graph.space.scales(self.units[model.space.columns(k)])
                scales[:] = graph.losses[0].S.diagonal() ** -0.5

    @property
    def is_plain(self) -> bool:
        """Whether this round is the paper's, with nothing added."""
        return self.bcd or len(self.monitor.history) < FIRST_ROUNDS

    def _step(self, model: BaseModel, start: Solution | None) -> Solution:
        return self.solve(Subproblem.of(model), start, self.monitor.inner(LEAD * self.monitor.tol))

    def minimise(self, at: Array) -> Solution:
        steps = factor_steps(self.model, at)
        if self.is_plain:  # the paper's order leaves lambda as the old U made it
            for k, old in self.lambdas.items():
                steps[k].lambdas = old
        convex, point = low_rank_step(self.model, steps, at)
        self.low_rank = self._step(
            convex, self.low_rank or replace(self.current, x=point, memory=None)
        )
        solved = [self.low_rank]
        points = convex.space.split(self.low_rank.x)
        for k, own in steps.items():
            M = own.space.low_rank_space.matrix(points[k])
            if not self.low_rank.status.solved:
                M -= min(np.linalg.eigvalsh(M)[0], 0.0) * np.eye(len(M))
            lambdas = self._step(own.eigenvalues(M), None)
            old_alpha = own.space.scales(self.current.x[self.model.space.columns(k)])
            alpha = self._step(own.diagonal(M), Solution(old_alpha))
            self.lambdas[k] = lambdas.x
            points[k] = own.space.pack(M, alpha.x)
            solved += [lambdas, alpha]
        x = np.concatenate(points)
        residual = max(self.model.space.movement(at, x), *(step.residual for step in solved))
        status = next((step.status for step in solved if not step.status.solved), Status.OPTIMAL)
        return replace(self.low_rank, x=x, status=status, residual=residual, memory=None)

    def next_point(self, at: Array, previous: Solution) -> Array:
        if self.is_plain:
            return self.current.x
        proposal = self.anderson.propose(at / self.units, self.current.x / self.units)
        return self.admitted(self.units * proposal)
