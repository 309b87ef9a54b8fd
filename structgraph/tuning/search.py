"""Choose each open parameter in turn, in the way that its kind calls for."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

from structgraph._util.driver import Ending, Monitor
from structgraph.tuning.bisection import bisect
from structgraph.tuning.descent import descend
from structgraph.tuning.learner import Learner, Values
from structgraph.tuning.parameters import (
    GridParameter,
    Ladder,
    Parameter,
    Relaxation,
    RuledParameter,
    Sparsity,
)
from structgraph.tuning.paths import Path
from structgraph.tuning.tuner import SearchSettings, Tuner
from structgraph.tuning.walk import choose_relaxation, walk

NO_RELAXATION = Relaxation(name="relax", value=1.0)
MAX_REVISITS = 10  # of each parameter; near ties could otherwise swap for ever


class Selection(NamedTuple):
    """Every parameter's value, the evidence for those that were chosen, and how solves ended."""

    values: Values
    paths: dict[str, Path]
    endings: list[Ending]


def search(
    learner: Learner,
    parameters: Sequence[Parameter],
    settings: SearchSettings,
    limits: Monitor,
    known: Values | None = None,
) -> Selection:
    """Choose the open parameters in their order. Any `known` values go to the learner too."""
    tuner = Tuner(learner, settings, limits)
    values = dict(known or {})
    for parameter in parameters:
        values[parameter.name] = parameter.first_value()
    paths: dict[str, Path] = {}
    for parameter in parameters:
        if not parameter.is_open or parameter.name in paths:  # as if chosen with an earlier one
            continue
        for path in _choose(tuner, parameter, parameters, values):
            paths[path.parameter] = path
            values[path.parameter] = path.chosen
    _revisit(tuner, parameters, values, paths)
    return Selection(values, paths, tuner.endings)


def _revisit(
    tuner: Tuner, parameters: Sequence[Parameter], values: Values, paths: dict[str, Path]
) -> None:
    """Update the values and paths, until each choice was made at the others' present values."""
    revisited = [p for p in parameters if p.is_open and p.is_revisited]
    n_settled = 1  # the last one that was chosen
    for parameter in islice(cycle(revisited), MAX_REVISITS * len(revisited)):
        if n_settled == len(revisited) or tuner.is_late():
            return
        (path,) = _choose(tuner, parameter, parameters, values)
        if tuner.is_late():  # a turn that was cut short may have missed the present value
            return
        n_settled = n_settled + 1 if path.chosen == values[parameter.name] else 1
        paths[parameter.name] = path
        values[parameter.name] = path.chosen


def _choose(
    tuner: Tuner, parameter: Parameter, parameters: Sequence[Parameter], values: Values
) -> list[Path]:
    """The path of a parameter, and of any that are chosen along with it."""
    relaxation = next((p for p in parameters if isinstance(p, Relaxation)), NO_RELAXATION)
    if isinstance(parameter, RuledParameter):
        path = parameter.rule(tuner.limits)
        tuner.is_late()  # the caller must hear if the rule was cut short
        return [path]
    if isinstance(parameter, Sparsity) and parameter.mean_degree is not None:
        return [bisect(tuner, parameter, values)]
    if isinstance(parameter, GridParameter):
        if relaxation.is_open and not parameter.takes_relaxation:
            relaxation = replace(relaxation, value=values[relaxation.name])
        return walk(tuner, parameter, relaxation, values)
    # What is left is a ladder or the relaxation, and all of those go together.
    ladders = [p for p in parameters if isinstance(p, Ladder)]
    if ladders:
        return descend(tuner, ladders, relaxation, values)
    return [choose_relaxation(tuner, relaxation, values)]
