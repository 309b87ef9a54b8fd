"""Walk along a parameter's grid until the score has turned, and choose the relaxation with it."""

from contextlib import closing

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import progress_bar
from structgraph._util.errors import InputError
from structgraph._util.inputs import listing
from structgraph.tuning.candidates import GridCandidate, lowest
from structgraph.tuning.criteria import Criterion, Verdict, criterion_for
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import FEW_EDGES_PER_NODE, GridParameter, Relaxation
from structgraph.tuning.paths import Path, tabulate
from structgraph.tuning.tuner import Tuner


def walk(
    tuner: Tuner, parameter: GridParameter, relaxation: Relaxation, values: Values
) -> list[Path]:
    """Choose a value from the parameter's grid, and a relaxation if that is open."""
    criterion = criterion_for(tuner, parameter, values)
    grid = parameter.search_grid(tuner.settings.criterion, values)
    coarse = grid[np.unique([*range(0, len(grid), parameter.stride), len(grid) - 1])]
    verdicts = _judge_until_turned(criterion, parameter, coarse, relaxation, values)
    if not verdicts:
        raise _no_solution(criterion)
    if len(coarse) < len(grid):
        verdicts = _with_neighbours(criterion, grid.tolist(), relaxation, values, verdicts)

    candidates = [verdict.best for verdict in verdicts]
    position = parameter.choice(candidates)
    chosen = candidates[position]
    is_on_edge = chosen.value in (grid[0], grid[-1]) and not parameter.is_simplest_possible(chosen)
    path = Path(
        parameter.name,
        tabulate(parameter.name, {c.value: _row(c, criterion, relaxation) for c in candidates}),
        results=tuple(candidate.result for candidate in candidates),
        chosen=chosen.value,
        on_edge=is_on_edge,
        caution=parameter.caution(chosen) or _left_out(tuner, parameter, grid, candidates),
    )
    if not relaxation.is_open:
        return [path]
    return [path, _relaxation_path(criterion, relaxation, verdicts[position])]


def choose_relaxation(tuner: Tuner, relaxation: Relaxation, values: Values) -> Path:
    """Choose the relaxation of a penalty that is already known."""
    criterion = criterion_for(tuner, relaxation, values)
    verdict = criterion.judge(values, relaxation.options)
    tuner.is_late()  # there is only one verdict, but the caller must hear if it was cut short
    if verdict is None:
        raise _no_solution(criterion)
    return _relaxation_path(criterion, relaxation, verdict)


def _no_solution(criterion: Criterion) -> Exception:
    name = criterion.parameter.name
    return criterion.refusal or InputError(
        f"The problem has no solution at any {name} that was tried."
    )


# When to stop


def _judge_until_turned(
    criterion: Criterion,
    parameter: GridParameter,
    grid: Array,
    relaxation: Relaxation,
    values: Values,
) -> list[Verdict]:
    tuner = criterion.tuner
    relaxations = relaxation.to_try()
    if not criterion.has_held_out_rows:
        relaxations = relaxations[-1:]  # on the fit's own rows, the least shrinkage is always best
    verdicts: list[Verdict] = []
    bar = progress_bar(tuner.settings.progress, total=len(grid), desc=parameter.name)
    with closing(bar):
        for value in grid.tolist():
            if relaxation.is_open and criterion.has_held_out_rows:
                relaxations = _still_worth_trying(relaxation, verdicts, len(parameter.data.nodes))
            verdict = criterion.judge(values | {parameter.name: value}, relaxations)
            is_late = tuner.is_late()
            if is_late and verdicts:  # a late verdict's fits were cut short
                break
            if verdict is None:
                if parameter.is_ordered or is_late:
                    break
                continue
            verdicts.append(verdict)
            if is_late:
                break
            may_stop = parameter.may_stop_at(value, tuner.settings.criterion)
            if may_stop and _has_turned(parameter, verdicts):
                break
            bar.update()
    return verdicts


def _with_neighbours(
    criterion: Criterion,
    grid: list[float],
    relaxation: Relaxation,
    values: Values,
    verdicts: list[Verdict],
) -> list[Verdict]:
    """Add the values on either side of the best, which a coarse walk has stepped over."""
    judged = {grid.index(verdict.best.value): verdict for verdict in verdicts}
    best = verdicts[lowest([verdict.best for verdict in verdicts])].best
    relaxations = relaxation.to_try()
    if relaxation.is_open:
        relaxations = relaxation.around(best.relax)
    centre = grid.index(best.value)
    for position in centre + 1, centre - 1:
        if position in judged or not 0 < position < len(grid) or criterion.tuner.is_late():
            continue
        verdict = criterion.judge(values | {criterion.parameter.name: grid[position]}, relaxations)
        if verdict is not None and not criterion.tuner.is_late():
            judged[position] = verdict
    return [judged[position] for position in sorted(judged)]


def _has_turned(parameter: GridParameter, verdicts: list[Verdict]) -> bool:
    return parameter.has_turned([verdict.best for verdict in verdicts])


# The relaxed lasso


def _still_worth_trying(
    relaxation: Relaxation, verdicts: list[Verdict], n_nodes: int
) -> tuple[float, ...]:
    """The plain fit, the last best relaxation, and the next that shrinks more.

    More edges only need more shrinkage, so a walk begins with the least and does not turn back.
    """
    few_edges = FEW_EDGES_PER_NODE * n_nodes  # too few to tell the relaxations apart
    bests = [verdict.best for verdict in verdicts]
    recent = [best.relax for best in bests if best.summary.n_edges > few_edges][-2:]
    if recent == [1, 1]:
        return (1.0,)
    return relaxation.around(recent[-1] if recent else relaxation.options[-1])


# The evidence


def _left_out(
    tuner: Tuner, parameter: GridParameter, grid: Array, candidates: list[GridCandidate]
) -> str | None:
    """Name any values that could not be judged, if every one should have been."""
    judged = {candidate.value for candidate in candidates if np.isfinite(candidate.score)}
    left_out = [value for value in grid.tolist() if value not in judged]
    if parameter.is_ordered or not left_out or tuner.limits.seconds_left <= 0:
        return None
    return (
        f"The search left out {parameter.name} = {listing(left_out)}, at which a fit had no "
        "solution, or a matrix that is not positive definite. See selection_."
    )


def _row(
    candidate: GridCandidate, criterion: Criterion, relaxation: Relaxation
) -> dict[str, float]:
    row = candidate.summary.row()
    if criterion.has_held_out_rows:
        row[criterion.column] = candidate.loss
    if relaxation.is_open:
        row[relaxation.name] = candidate.relax
    return row


def _relaxation_path(criterion: Criterion, relaxation: Relaxation, verdict: Verdict) -> Path:
    rows = {relax: {criterion.column: score} for relax, score in verdict.scores.items()}
    return Path(relaxation.name, tabulate(relaxation.name, rows), chosen=verdict.best.relax)
