"""GFA's problem (4) in factored form, with no p x p eigendecomposition in the loop.

Writing ``M = B B'`` keeps M semidefinite. The terms on M's entries (the budget, the lasso, a ridge
and signs) are put on a sparse copy V instead, and the method of multipliers enforces ``V = M``:

1. L-BFGS lowers the augmented Lagrangian over B and log alpha. V has a closed form.
2. Once the gradient is small beside ``|M - V|``, the multipliers take a step.
3. At a stationary point, B gains columns if a higher rank would lower the objective.

The primal residual is the distance from M to V, and the dual residual is the gradient. Several
graphs under a coupling go through the same loop, with the function of `coupled`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.errors import UnboundedError
from structgraph._util.threads import single_threaded
from structgraph.canonical.atoms import Box, FactorLikelihood, L1Ball, Norm1, Quadratic
from structgraph.canonical.boundedness import NO_PRECISION
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form, JointForm
from structgraph.canonical.maps import EDGES, MATRIX, OnMember, Table
from structgraph.fast.engine import Engine
from structgraph.fast.gfa.ascent import DualAscent
from structgraph.fast.gfa.coupled import CoupledLagrangian
from structgraph.fast.gfa.lagrangian import SPARE_COLUMNS, Lagrangian, padded
from structgraph.fast.gfa.lbfgs import QuasiNewton
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.solution import Solution
from structgraph.variables.factor import FactorSpace

MAX_ITER = 300_000
FIRST_SIGMA = 0.1  # a weak penalty on M - V at first leads to lower local optima
# A warm start with this residual gets no stronger a penalty than this.
FAR = 1e-2
FAR_SIGMA = 2.0
# Columns start away from zero, where they would be stuck.
LEAST_EIGENVALUE = 1e-4
SPARE_LENGTH = 0.03
FEWEST_NUMBERS = 200_000  # that L-BFGS may hold; on a large graph it holds two matrices' worth
ZERO_ROW = 1e-6  # a row of M that is shorter than this and the tolerance is on its way to zero
ZERO_COLUMN = 1e-10  # the squared length of a column of B that only slows a warm start down
RANK_CHECK = 200  # the fewest iterations between two looks at whether B is too narrow
LOOSE_RANK_CHECK = 3000  # the first look of a loose solve, since spare columns speed only the end
SETTLED = 1e-4  # the primal residual from which the spare columns tell
RANK_SLACK = 300.0  # the multipliers, which the test for a higher rank rests on, lag the residual
# The residuals are sums over all the entries, so among few they understate the error in one.
FEW_NODES = 50
MARGIN = 0.3
RUNAWAY = 1e11  # for the precision's diagonal; M alone may grow while psi shrinks
RUNAWAY_CHECK = 10  # steps between two looks at that
INDEFINITE = 1e-2  # a distance from M to V at which V may be far from semidefinite

ON_A_GRAPH = {(FactorLikelihood, MATRIX), *((k, EDGES) for k in (Norm1, Quadratic, Box, L1Ball))}
ON_A_PRODUCT = {(FactorLikelihood, OnMember), (L1Ball, OnMember), (Coupled, Table)}


class _Memory(NamedTuple):
    """The factor, the multipliers and the penalty parameter; and a coupling's multipliers."""

    B: Array
    Y: Array
    sigma: float
    coupling_Y: Array | float = 0.0


def _first_memory(form: Form, space: FactorSpace, start: Solution) -> _Memory:
    """A start's memory is that of an earlier solve, a factor alone, or nothing."""
    memory = start.memory
    p = len(space.nodes)
    if isinstance(memory, _Memory) and memory.B.any():  # B = 0 would stay, whatever the problem
        # Drop the columns that have vanished, and fit into the budget.
        squares, rotation = np.linalg.eigh(memory.B.T @ memory.B)
        kept = rotation[:, -max(space.rank, int((squares > ZERO_COLUMN).sum())) :]
        excess = 2 * float(np.abs(space.weights(start.x)).sum()) / (form.budget or np.inf)
        return memory._replace(B=memory.B @ kept / max(excess, 1.0) ** 0.5)
    if isinstance(memory, np.ndarray):
        B = memory
    else:
        values, vectors = leading_eigenpairs(space.matrix(start.x), space.rank)
        B = vectors * np.sqrt(np.maximum(values, LEAST_EIGENVALUE))
    B = padded(B, min(SPARE_COLUMNS, p - space.rank), SPARE_LENGTH)
    return _Memory(B, np.zeros((p, p)), FIRST_SIGMA)


class _Graph:
    """One graph's function on the scale of correlations, and the way back to its own scale."""

    def __init__(self, form: Form, start: Solution) -> None:
        likelihood = form.find(FactorLikelihood, MATRIX)
        assert isinstance(form.space, FactorSpace) and likelihood is not None
        self.form = form
        self.space = form.space
        C, self.scale = correlation(likelihood.S)
        self.constant = 2 * float(np.log(self.scale).sum())
        B, Y, sigma, self.coupling_Y = _first_memory(form, self.space, start)
        logs = np.log(self.space.scales(start.x) * self.scale)
        if form.budget == 0 or not len(self.space.edges):
            # The best diagonal M is 0, which the multipliers would circle for thousands of steps.
            B = np.zeros_like(B)
            Y = np.diag(C.diagonal()) - C
            logs = np.zeros_like(logs)
        self.f = Lagrangian(form, C, B, Y, sigma)
        self.first = np.c_[logs, B]

    def point(self, V: Array, tol: float, may_be_indefinite: bool) -> Array:
        """The x of a sparse copy V, whose zeros are exact and which meets the budget."""
        f = self.f
        space = self.space
        vanished = np.linalg.norm(V, axis=1) <= min(tol, ZERO_ROW)
        V[vanished] = V[:, vanished] = 0.0
        x = space.pack(V, f.alpha / self.scale)
        ball = self.form.find(L1Ball, EDGES)
        if ball is not None:
            space.weights(x)[:] = ball.prox(space.weights(x), 1.0)
        if may_be_indefinite:
            # Raise V's diagonal until it is semidefinite, but keep that of the precision.
            before = 1 + space.diagonal(x)
            space.diagonal(x)[:] -= min(np.linalg.eigvalsh(space.matrix(x))[0], 0.0)
            space.scales(x)[:] *= np.sqrt(before / (1 + space.diagonal(x)))
        return x


class _Solver:
    """The state of one solve. `f` is the function of all the graphs together."""

    def __init__(
        self, f: Lagrangian | CoupledLagrangian, graphs: Sequence[_Graph], tol: float
    ) -> None:
        self.f = f
        self.graphs = [graph.f for graph in graphs]
        self.tol = tol
        self.margin = MARGIN if any(len(graph.C) < FEW_NODES for graph in self.graphs) else 1.0
        self._restart([graph.first for graph in graphs])
        if f.sigma > FAR_SIGMA and max(f.residuals(f.gradient)) > FAR:
            f.set_sigma(FAR_SIGMA)
            self.descent.refresh()
        self.ascent = DualAscent(f, tol * self.margin)

    def _restart(self, tables: Sequence[Array]) -> None:
        """Start L-BFGS afresh from each graph's ``[log alpha | B]``."""
        for graph, table in zip(self.graphs, tables, strict=True):
            graph.B = table[:, 1:]  # its width tells where the graph's part of x ends
        numbers = max(sum(2 * len(table) ** 2 for table in tables), FEWEST_NUMBERS)
        self.descent = QuasiNewton(self.f, np.concatenate(tables, axis=None), numbers)

    def _descend(self, steps: int) -> None:
        self.descent.advance()
        if steps % RUNAWAY_CHECK == 0:
            for graph in self.graphs:
                diagonal = graph.alpha**2 * (1 + graph.M.diagonal())
                if diagonal.max() > RUNAWAY:
                    raise UnboundedError(NO_PRECISION)

    def _has_collapsed(self) -> bool:
        """Whether M = 0 is as good as the last point, although that one may break the constraints.

        No multipliers make M = 0 stationary under a strong penalty, so their ascent only circles
        it.
        """
        n_nodes = sum(len(graph.C) for graph in self.graphs if graph.is_collapsing)
        return n_nodes > 0 and 0 <= self.f.rise_at_zero() <= min(self.tol, ZERO_ROW) * n_nodes

    def _update_multipliers(self, primal: float) -> None:
        f = self.f
        if self._has_collapsed():  # go straight to M = 0
            f.Y = f.multipliers()
            f.proximal = 0.0
            tables = [(graph.x.reshape(len(graph.C), -1), graph) for graph in self.graphs]
            self._restart([np.zeros_like(x) if graph.is_collapsing else x for x, graph in tables])
        else:
            self.ascent.step(primal)
            self.descent.refresh()

    def _widened(self, widen: Callable[[Lagrangian], Array | None]) -> list[Array] | None:
        """A point to restart from, if any graph's B gains columns."""
        wider = [widen(graph) for graph in self.graphs]
        if all(B is None for B in wider):
            return None
        pairs = zip(self.graphs, wider, strict=True)
        return [np.c_[np.log(graph.alpha), graph.B if B is None else B] for graph, B in pairs]

    def _descending(self, graph: Lagrangian) -> Array | None:
        return graph.with_descending_columns(RANK_SLACK * self.tol * (1 + graph.mu[-1]))

    def iterations(self, constant: float, unit: float = 1.0) -> Iterator[Progress]:
        """An iteration is a step of L-BFGS, a step of the multipliers, or a widening of B.

        The declared objective is ``unit * f + constant``.
        """
        f = self.f
        next_rank_check = RANK_CHECK if self.tol < SETTLED else LOOSE_RANK_CHECK
        count = 0
        steps = 0  # of L-BFGS, since the multipliers last moved
        while True:
            primal, dual = f.residuals(self.descent.gradient)
            # The proximal term is no part of the problem, so its gradient does not count.
            true_dual = f.residuals(f.gradient)[1] if f.proximal else dual
            residual = max(primal, true_dual) / self.margin
            wider = None
            if residual <= self.tol:
                wider = self._widened(self._descending)
                if wider is not None:
                    residual = 2 * self.tol
            elif count >= next_rank_check and (primal < SETTLED or count >= 4 * next_rank_check):
                wider = self._widened(Lagrangian.with_more_spare_columns)
                next_rank_check = count + max(RANK_CHECK, count // 2)
            yield Progress(residual, unit * self.descent.value + constant, counted=count > 0)
            count += 1
            if wider is not None:
                self._restart(wider)
            elif self.ascent.is_due(primal, dual, steps):
                self._update_multipliers(primal)
                steps = 0
            else:
                steps += 1
                self._descend(steps)


def _solve_graph(form: Form, start: Solution, monitor: Monitor) -> Solution:
    graph = _Graph(form, start)
    f = graph.f
    solver = _Solver(f, [graph], monitor.tol)
    status, residual = monitor.run(solver.iterations(graph.constant), MAX_ITER)
    is_far = f.residuals(f.gradient)[0] * (1 + f.mu[-1]) > INDEFINITE
    x = graph.point(f.sparse_copy(), monitor.tol, is_far or not status.solved)
    return Solution(x, status, residual, memory=_Memory(f.B, f.Y, f.sigma))


def _solve_joint(form: JointForm, start: Solution, monitor: Monitor) -> Solution:
    """The start's memory has each graph's weight, and its own start."""
    space = form.space
    coupled, table = next((atom, map_) for atom, map_ in form.parts if isinstance(atom, Coupled))
    weights = np.array([weight for weight, _ in start.memory])
    graphs = [
        _Graph(member.without(Norm1).without(Quadratic).without(Box), own)  # `coupled` has those
        for member, (_, own) in zip(form.members, start.memory, strict=True)
    ]
    table_Y = space.table([graph.coupling_Y for graph in graphs])
    f = CoupledLagrangian(space, [graph.f for graph in graphs], weights, coupled, table_Y)
    constant = float(weights @ [graph.constant for graph in graphs])
    solver = _Solver(f, graphs, monitor.tol)
    status, residual = monitor.run(solver.iterations(constant, f.unit), MAX_ITER)

    copies, dual = f.sparse_copies()
    pairs = zip(graphs, copies, strict=True)  # no residual has measured these copies
    points = [graph.point(V, monitor.tol, may_be_indefinite=True) for graph, V in pairs]
    memories = [
        _Memory(graph.B, graph.Y, graph.sigma, f.table_Y[space.rows[k], k])
        for k, graph in enumerate(f.graphs)
    ]
    return Solution(np.concatenate(points), status, residual, {table.name: dual.ravel()}, memories)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Go from a start to a stationary point."""
    assert start is not None
    with single_threaded():  # NumPy's and SciPy's pools take turns, and the idle one would spin
        if isinstance(form, JointForm):
            return _solve_joint(form, start, monitor)
        return _solve_graph(form, start, monitor)


def _suits_graph(form: Form) -> bool:
    """The function has no place for a linear cost, or for bounds that differ between edges."""
    is_factored = type(form.space) is FactorSpace and form.has_only(ON_A_GRAPH)
    return is_factored and not form.cost.any() and not np.ndim(form.edge_bounds.high)


def _suits(form: Form) -> bool:
    """Of several graphs, each must suit it alone, and a single coupling must tie them."""
    if isinstance(form, JointForm):
        is_coupled = any(isinstance(atom, Coupled) for atom, _ in form.parts)
        if not (is_coupled and form.has_only(ON_A_PRODUCT)):
            return False
    return not form.tail.size and all(map(_suits_graph, form.members))


ENGINE = Engine(
    "L-BFGS on M = B B', with an accelerated augmented Lagrangian for the sparsity. "
    "Every term on M is built in.",
    solve,
    (FactorSpace, ProductSpace),
    takes=None,
    suits=_suits,
)
