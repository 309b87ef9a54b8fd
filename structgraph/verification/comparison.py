"""Race several solvers on one problem."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice, check_count
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.verification.certificate import certify
from structgraph.verification.solvers import Judge


class Comparison(pd.DataFrame):
    """A DataFrame with a row for each solver, and the columns seconds, objective, gap and verdict.

    `curves` holds the seconds and the gap at each iteration of the solvers that return a `Result`.
    """

    _metadata = ["curves"]  # noqa: RUF012
    curves: dict[Any, tuple[Any, Any]]

    def plot(self, ax: Any = None) -> Any:
        """Draw each solver's gap against seconds, and return the axes."""
        from structgraph import plot

        return plot.comparison(self, ax=ax)


def _callable(solver: Any, problem: Problem, name: Any) -> Callable[[Problem], Any]:
    if callable(solver):
        return solver  # type: ignore[no-any-return]
    check_choice(solver, f"Solver {name!r}, unless it is a function,", ("fast", "bcd", "reference"))
    backend, method = ("fast", "bcd") if solver == "bcd" else (solver, "auto")
    problem.solve_quietly(backend, method, max_iter=1)  # imports and compiling are not timed
    return partial(Problem.solve_quietly, backend=backend, method=method)


def compare(solvers: Mapping[Any, Any], problem: Problem, *, repeats: int = 1) -> Comparison:
    """Time solvers on a problem, prove each one's gap, and give each the verdict of `verify`.

    Parameters
    ----------
    solvers
        By name, each a function as `verify` takes, or ``"fast"``, ``"bcd"`` or ``"reference"``.
    problem
        A problem of up to 10,000 nodes. If it is not convex, each gap is that of the solver's own
        ``convex_step``, so compare the objectives too.
    repeats
        The number of runs of each solver. The median of their seconds is reported.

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
    runs = {name: _callable(solver, problem, name) for name, solver in solvers.items()}
    judge, rows, curves = Judge(problem), [], {}
    for name, run in runs.items():
        seconds = []
        for _ in range(repeats):
            began = time.perf_counter()
            answer = run(problem)
            seconds.append(time.perf_counter() - began)
        report, objective, gap = judge(answer), np.nan, np.inf
        if report.violations:  # otherwise the answer is malformed
            proof = certify(problem, answer)
            objective, gap = problem.evaluate(answer), proof.gap
            if isinstance(answer, Result) and problem.is_convex and np.isfinite(gap):
                curves[name] = answer.time_history, answer.history - proof.lower_bound
        rows.append((float(np.median(seconds)), objective, gap, report.verdict))
    index = pd.Index(list(runs), name="solver", tupleize_cols=False)
    table = Comparison(rows, index, ["seconds", "objective", "gap", "verdict"])
    table.curves = curves
    return table
