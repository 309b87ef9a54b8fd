"""Race several solvers on one problem."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from structgraph._util.errors import InputError, SearchError
from structgraph._util.inputs import check_choice, check_count, check_number
from structgraph.api.answers import objective_at, read_answer
from structgraph.api.base import BaseProblem
from structgraph.api.declaration import Declaration
from structgraph.api.result import BaseResult
from structgraph.modeling.point import FEASIBLE, Point
from structgraph.verification.certificate import certify
from structgraph.verification.feasibility import feasibility
from structgraph.verification.runs import OwnSolver, Timed, run_function
from structgraph.verification.solvers import Judge

Solver = OwnSolver | Callable[[Any], Any]
OWN_SOLVERS = {"fast": ("fast", "auto"), "bcd": ("fast", "bcd"), "reference": ("reference", "auto")}


class Comparison(pd.DataFrame):
    """A DataFrame with a row for each solver, and the columns seconds, objective, gap and verdict.

    Attributes
    ----------
    curves
        For each solver, a DataFrame with a row for each iterate that was judged, the last of which
        is its answer. The columns are seconds, objective, feasible and distance, which is how far
        the objective lies from `target`.
    target, is_proven
        The best bound that any answer proves. If there is none, as where the problem is not convex,
        it is the best feasible objective that any solver met, and is not proven.
    """

    _metadata = ["curves", "target", "is_proven"]  # noqa: RUF012
    curves: dict[Any, pd.DataFrame]
    target: float
    is_proven: bool

    def plot(self, ax: Any = None) -> Any:
        """Draw each solver's curve against seconds, and return the axes."""
        from structgraph import plot

        return plot.comparison(self, ax=ax)


class _Iterate(NamedTuple):
    """One point of a curve. A malformed iterate's objective is NaN."""

    seconds: float
    objective: float
    feasible: bool


def _judged(declared: Declaration, timed: Timed) -> _Iterate:
    try:
        read = read_answer(declared, timed.answer)
    except InputError:
        return _Iterate(timed.seconds, np.nan, False)
    with np.errstate(all="ignore"):  # an iterate may be anything
        point = Point(read.declared.model, read.solution.x, read.solution.auxiliaries)
        objective = objective_at(read, point.auxiliaries)
        is_feasible = np.isfinite(objective) and not feasibility(read, point, FEASIBLE).broken
    return _Iterate(timed.seconds, declared.sign * objective, bool(is_feasible))


def _solver(given: Any, name: Any, problem: BaseProblem[Any], time_limit: float | None) -> Solver:
    if callable(given):
        return given  # type: ignore[no-any-return]
    if isinstance(given, Iterator):
        raise InputError(
            f"Solver {name!r} has been called already. Give the generator's function, which "
            "takes the problem."
        )
    check_choice(given, f"Solver {name!r}, unless it is a function,", tuple(OWN_SOLVERS))
    solver = OwnSolver(*OWN_SOLVERS[given], time_limit)
    with suppress(SearchError):
        solver.run(problem, max_iter=1)  # imports and compiling are not timed
    return solver


def _race(
    solver: Solver, problem: BaseProblem[Any], repeats: int, time_limit: float | None
) -> tuple[Timed, list[_Iterate]]:
    """The last run's answer with the median seconds, and the curve that leads to it."""
    declared = problem._in_full()
    curve: list[_Iterate] = []

    def watch(timed: Timed) -> None:
        curve.append(_judged(declared, timed))

    if isinstance(solver, OwnSolver):
        runs = [solver.run(problem) for _ in range(repeats)]
        for cut in solver.early_stops(problem, runs[-1]):
            watch(cut)
    else:
        runs = [run_function(solver, problem, time_limit) for _ in range(repeats - 1)]
        runs.append(run_function(solver, problem, time_limit, watch))
    last = runs[-1]
    end = _judged(declared, last)
    if not curve and isinstance(last.answer, BaseResult) and not isinstance(solver, OwnSolver):
        history = zip(last.answer.time_history[:-1], last.answer.history[:-1], strict=True)
        curve += [_Iterate(seconds, objective, end.feasible) for seconds, objective in history]
    if curve and (curve[-1].objective, curve[-1].feasible) == (end.objective, end.feasible):
        curve.pop()
    return Timed(float(np.median([run.seconds for run in runs])), last.answer), [*curve, end]


def _add_curves(
    table: Comparison, curves: dict[Any, list[_Iterate]], bounds: list[float], sign: float
) -> None:
    """Measure every curve from one number, so that their heights can be compared."""
    proven = [sign * bound for bound in bounds if np.isfinite(bound)]
    met = [sign * point.objective for curve in curves.values() for point in curve if point.feasible]
    table.is_proven = bool(proven)
    table.target = sign * (max(proven) if proven else min(met, default=np.nan))
    frames = {}
    for name, curve in curves.items():
        frame = pd.DataFrame(curve)
        # A shorter solve does a part of a longer one's work, so if it took longer, that was noise.
        frame["seconds"] = frame.seconds[::-1].cummin()
        frame["distance"] = (frame.objective - table.target).abs()
        frames[name] = frame
    table.curves = frames


def compare(
    solvers: Mapping[Any, Any],
    problem: BaseProblem[Any],
    *,
    repeats: int = 1,
    time_limit: float | None = None,
) -> Comparison:
    """Time solvers on a problem, prove each one's gap, and give each the verdict of `verify`.

    Parameters
    ----------
    solvers
        By name, each a function as `verify` takes, or ``"fast"``, ``"bcd"`` or ``"reference"``.
        A function that yields its iterates gets a curve, and is not charged for their judging.
        The three names get one from further solves, which stop at a growing `max_iter`.
    problem
        A `Problem` or a `Joint` of up to 10,000 nodes. If it is not convex, the table has a
        column step_gap, for each solver's own ``convex_step``, so compare the objectives too.
    repeats
        The number of runs of each solver. The median of their seconds is reported.
    time_limit
        Seconds for each run of a generator, or of one of the three names. Without it, a generator
        is stopped after a minute, with a warning. A plain function cannot be stopped.

    Examples
    --------
    >>> import structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> sg.compare({"guess": lambda _: np.eye(2), "ours": "fast"}, problem).verdict.tolist()
    ['disagree', 'agree']
    """
    if not isinstance(solvers, Mapping) or not solvers:
        raise InputError('solvers must be a dict like {"mine": my_solver, "fast": "fast"}.')
    check_count(repeats, "repeats")
    if time_limit is not None:
        check_number(time_limit, "time_limit")
    entrants = {name: _solver(given, name, problem, time_limit) for name, given in solvers.items()}
    sign = problem._in_full().sign
    judge = Judge(problem)
    rows = []
    curves = {}
    bounds = []
    for name, solver in entrants.items():
        (seconds, answer), curves[name] = _race(solver, problem, repeats, time_limit)
        report = judge(answer)
        row = {"seconds": seconds, "objective": np.nan, "gap": np.inf, "step_gap": np.inf}
        if report.violations:  # otherwise the answer is malformed
            proof = certify(problem, answer)
            row |= {"objective": proof.objective, "gap": proof.gap, "step_gap": proof.step_gap}
            bounds.append(proof.lower_bound if sign > 0 else proof.upper_bound)
        rows.append({**row, "verdict": report.verdict})
    table = Comparison(rows, pd.Index(list(entrants), name="solver", tupleize_cols=False))
    if problem.is_convex:
        del table["step_gap"]
    _add_curves(table, curves, bounds, sign)
    return table
