"""ADMM with a block per atom, for any mix of atoms that have a prox, on any space."""

from collections.abc import Iterator
from copy import copy
from itertools import islice
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending, Monitor, Progress, Status
from structgraph.canonical.atoms import Atom, SemidefiniteCone, UserAtom
from structgraph.canonical.form import Form
from structgraph.canonical.maps import LOW_RANK, on_graph
from structgraph.fast import units
from structgraph.fast.admm import newton
from structgraph.fast.admm.blocks import Blocks
from structgraph.fast.admm.iteration import BaseIteration, Iteration
from structgraph.fast.admm.lifting import lifted
from structgraph.fast.admm.polish import polished
from structgraph.fast.engine import Engine
from structgraph.modeling.solution import RunawayError, Solution

MAX_ITER = 20_000
ROUGH = 1e-2  # a solve to a looser tolerance only steers a search, and gets a tenth of those
UNFINISHED = Ending(Status.MAX_ITER, np.inf)


class _Memory(NamedTuple):
    """What a later solve of a like form starts with, beside the point and the duals."""

    units: units.Units
    weights: Array


class _Iterate(NamedTuple):
    residual: float
    blocks: Blocks
    iteration: BaseIteration


class _Solve:
    """One solve, which begins again from its iterate whenever the units change."""

    iteration: BaseIteration

    def __init__(self, form: Form, start: Solution | None, tol: float) -> None:
        self.form = lifted(form)
        self.tol = tol
        self.far: Solution | None = None
        self.guessed = guessed = units.guessed(self.form, units.size_of_rows(form))
        self.limit = units.RUNAWAY * guessed.of_x
        memory = start.memory if start is not None else None
        if not (isinstance(memory, _Memory) and len(memory.units.of_x) == len(guessed.of_x)):
            self._begin(guessed, start, None)
        else:
            self._begin(memory.units if form.has_user_terms else guessed, start, memory.weights)
        self.best = _Iterate(np.inf, self.blocks, self.iteration)

    def _begin(self, new: units.Units, start: Solution | None, weights: Array | None) -> None:
        self.blocks = Blocks(self.form, new)
        if start is None:
            self.iteration = Iteration(self.blocks, None, None, None)
            return
        x = self.form.tail.appended(start.x, start.auxiliaries)
        multipliers = self.blocks.multipliers(x, start.duals)
        self.iteration = Iteration(self.blocks, x / new.of_x, multipliers, weights)

    def _solution(self, x: Array, ending: Ending) -> Solution:
        """x is in the form's units."""
        state = self.iteration.state
        duals = self.blocks.duals(x, self.iteration.of_others(state.multipliers))
        memory = _Memory(self.blocks.units, state.weights)
        return Solution(x[: self.form.space.size], *ending, duals, memory, self.form.tail.values(x))

    def _x(self) -> Array:
        """The iterate, in the form's units."""
        return np.asarray(self.iteration.point() * self.blocks.units.of_x)

    def _has_run_away(self) -> bool:
        return not (np.abs(self._x()) <= self.limit).all()

    def _objective_error(self) -> float:
        """How far the atoms at x lie above their tangents at their own points, for each node.

        A steep term can make that large, although the two points are all but the same.
        """
        iteration = self.iteration
        points = iteration.of_others(iteration.state.z)
        multipliers = iteration.of_others(iteration.state.multipliers)
        error = 0.0
        for block, z, y in zip(self.blocks.others, points, multipliers, strict=True):
            image = block.operator @ iteration.point()
            if isinstance(block.parts[0].atom, UserAtom):  # its value may take a solve of its own
                continue
            rise = sum(atom.value(image) - atom.value(z) for atom in block.atoms)
            error += abs(rise - y @ (image - z))
        error = float(np.nan_to_num(error, nan=np.inf))
        return min(error / len(self.form.space.nodes), 1.0)

    def _watched(self, iterations: Iterator[Progress]) -> Iterator[Progress]:
        """Keep the best iterate, and end if one runs away."""
        for progress in iterations:
            if progress.residual <= self.tol and self.form.has_user_terms:
                progress = Progress(max(progress.residual, self._objective_error()))
            if progress.residual < self.best.residual:
                self.best = _Iterate(progress.residual, self.blocks, copy(self.iteration))
            yield progress
            if self.iteration.is_at_check and self._has_run_away():
                self.far = self._solution(self._x(), UNFINISHED)
                return

    def _has_rescaled(self, residual: float) -> bool:
        """Begin again in the iterate's units, if they are far from these.

        Without a log-det, an iterate may pass near zero on its way, or be bound for it. So there
        the units fall only once it has settled, and only so far.
        """
        old = self.blocks.units
        new = units.at_iterate(self.form, self._x(), old)
        if new is old or self._has_run_away():
            return False
        falls = new.of_x[0] < old.of_x[0] and not self.form.members[0].log_det
        if falls and (residual > ROUGH or new.of_x[0] < self.limit[0] / units.RUNAWAY**2):
            return False
        self._begin(new, self._solution(self._x(), UNFINISHED), None)
        return True

    def _admm(self) -> Iterator[Progress]:
        while True:
            for progress in self.iteration.iterations():
                is_due = self.iteration.is_at_check or progress.residual <= self.tol
                if is_due and self.form.has_user_terms and self._has_rescaled(progress.residual):
                    break
                yield progress

    def iterations(self) -> Iterator[Progress]:
        """ADMM. Once that has cost as much as Newton's method would, that has a try."""
        admm = self._watched(self._admm())
        yield from islice(admm, newton.cost_in_iterations(self.blocks))
        if newton.suits(self.blocks):
            paused = (self.blocks, self.iteration)
            self.blocks = Blocks(self.form, self.guessed)  # ADMM may have strayed
            self.iteration = newton.NewtonIteration(self.blocks, self.tol)
            yield from self._watched(self.iteration.iterations())
            self.blocks, self.iteration = paused  # ADMM can tell whether the problem is infeasible
        if self.far is None:
            yield from admm

    def _take_low_ranks(self, x: Array) -> None:
        """Only the cone's own point has a low rank. Its rows are single entries of x."""
        points = self.iteration.of_others(self.iteration.state.z)
        for block, z in zip(self.blocks.others, points, strict=True):
            if (
                isinstance(block.parts[0].atom, SemidefiniteCone)
                and on_graph(block.map)[0] is LOW_RANK
            ):
                x[block.operator.indices] = z / block.operator.data

    def answer(self, ending: Ending) -> Solution:
        """The best iterate, made a valid matrix."""
        form = self.form
        residual, self.blocks, self.iteration = self.best
        ending = Ending(ending.status, residual)
        x = polished(
            self.blocks, self.iteration, ending.residual if ending.status.solved else np.inf
        )
        self._take_low_ranks(x)
        x *= self.blocks.units.of_x
        for member, graph in enumerate(form.members):
            columns = form.space.columns(member)
            x[columns] = graph.space.clipped(x[columns])
        form.scale_into_budgets(x)
        for member, graph in enumerate(form.members):
            columns = form.space.columns(member)
            if graph.log_det is not None:
                inside = graph.space.definite(x[columns], self.blocks.units.of_x[columns])
                if ending.status.solved and not np.array_equal(inside, x[columns]):
                    ending = Ending(Status.STALLED, ending.residual)
                x[columns] = inside
        return self._solution(x, ending)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Constraints hold to that tolerance too."""
    state = _Solve(form, start, monitor.tol)
    max_iter = MAX_ITER if monitor.tol < ROUGH else MAX_ITER // 10
    found = state.answer(monitor.run(state.iterations(), max_iter))
    if state.far is not None and not found.status.solved:
        raise RunawayError(state.far, found)
    return found


ENGINE = Engine(
    "ADMM with a block per term, adaptive weights and Anderson acceleration. "
    "No specialised solver takes this mix of terms.",
    solve,
    spaces=None,
    takes=None,
    suits=lambda form: all(type(atom).prox is not Atom.prox for atom, _ in form.parts),
)
