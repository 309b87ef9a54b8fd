"""Find the value of a sparsity parameter that gives a mean degree."""

import numpy as np

from structgraph._util.inputs import check_number
from structgraph.api.result import Result
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import Sparsity
from structgraph.tuning.paths import Path, Summary, summarise, tabulate
from structgraph.tuning.tuner import Tuner

BISECTIONS = 14  # narrow four decades to under a thousandth
DEGREE_SLACK = 0.02  # relative; on a large graph an exact count would take every bisection


def bisect(tuner: Tuner, parameter: Sparsity, values: Values) -> Path:
    """Bisect on a log scale. Each fit is cold, so that a fit at the chosen value repeats it."""
    target = parameter.mean_degree
    check_number(target, "mean_degree", strict=True)
    assert target is not None
    half_an_edge = 1 / len(parameter.data.nodes)
    slack = max(DEGREE_SLACK * target, half_an_edge)
    low, high = np.log(parameter.bracket(values))
    summaries: dict[float, Summary] = {}
    results: dict[float, Result] = {}
    surpluses: dict[float, float] = {}
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        value = float(np.exp(middle))
        (fit,) = tuner.learner.fit(values | {parameter.name: value}, tuner.limits).members
        tuner.endings.extend(fit.endings)
        n_free = parameter.count_free(fit)
        summaries[value] = summarise(fit, parameter.data, n_free, tuner.settings.ebic_gamma)
        results[value] = fit.compact_result()
        surpluses[value] = summaries[value].mean_degree - target
        if abs(surpluses[value]) <= slack or tuner.is_late():
            break
        is_too_dense = surpluses[value] > 0
        if is_too_dense == parameter.larger_is_sparser:
            low = middle
        else:
            high = middle

    tried = sorted(summaries)
    sides = {surplus > 0 for surplus in surpluses.values()}
    return Path(
        parameter.name,
        tabulate(parameter.name, {value: summaries[value].row() for value in tried}),
        results=tuple(results[value] for value in tried),
        chosen=min(surpluses, key=lambda value: abs(surpluses[value])),
        on_edge=len(sides) == 1 and len(tried) == BISECTIONS,
    )
