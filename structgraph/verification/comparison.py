"""Race several solvers on one problem."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice, check_count
from structgraph.api.base import BaseProblem
from structgraph.api.result import BaseResult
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


def _callable(solver: Any, problem: BaseProblem[Any], name: Any) -> Callable[[Any], Any]:
    if callable(solver):
        return solver  # type: ignore[no-any-return]
    check_choice(solver, f"Solver {name!r}, unless it is a function,", ("fast", "bcd", "reference"))
    backend = "fast" if solver == "bcd" else solver
    method = "bcd" if solver == "bcd" else "auto"
    problem.solve_quietly(backend, method, max_iter=1)  # imports and compiling are not timed
    return partial(BaseProblem.solve_quietly, backend=backend, method=method)


def compare(
    solvers: Mapping[Any, Any], problem: BaseProblem[Any], *, repeats: int = 1
) -> Comparison:
    """Time solvers on a problem, prove each one's gap, and give each the verdict of `verify`.

    Parameters
    ----------
    solvers
        By name, each a function as `verify` takes, or ``"fast"``, ``"bcd"`` or ``"reference"``.
    problem
        A `Problem` or a `Joint` of up to 10,000 nodes. If it is not convex, the table has a
        column step_gap, for each solver's own ``convex_step``, so compare the objectives too.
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
    judge = Judge(problem)
    rows = []
    curves = {}
    for name, run in runs.items():
        seconds = []
        for _ in range(repeats):
            began = time.perf_counter()
            answer = run(problem)
            seconds.append(time.perf_counter() - began)
        report = judge(answer)
        row = {"seconds": float(np.median(seconds)), "objective": np.nan}
        row |= {"gap": np.inf, "step_gap": np.inf}
        if report.violations:  # otherwise the answer is malformed
            proof = certify(problem, answer)
            row |= {"objective": proof.objective, "gap": proof.gap, "step_gap": proof.step_gap}
            if isinstance(answer, BaseResult) and problem.is_convex and np.isfinite(proof.gap):
                curves[name] = (answer.time_history, answer.history - proof.lower_bound)
        rows.append({**row, "verdict": report.verdict})
    table = Comparison(rows, pd.Index(list(runs), name="solver", tupleize_cols=False))
    if problem.is_convex:
        del table["step_gap"]
    table.curves = curves
    return table
