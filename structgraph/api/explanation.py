"""A problem in words: its maths, its loops, and the solver of each step."""

import re
from collections.abc import Iterator

import numpy as np

from structgraph._util.errors import InputError, UnsupportedError
from structgraph.api.backends import Backend
from structgraph.api.declaration import Declaration
from structgraph.canonical.canonicalize import expand
from structgraph.modeling.concave import Concave
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree, TwoSides
from structgraph.modeling.losses import StudentT
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import BaseModel, JointModel, Model
from structgraph.modeling.penalties import L1
from structgraph.modeling.spectral import KyFan, Spectral
from structgraph.modeling.terms import Constraint, Term, losses_in, unweighted
from structgraph.outer.factor import factor_steps, low_rank_step
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.tails import FIRST_NU
from structgraph.variables.base import Variable

SURROGATES: dict[type, str] = {
    StudentT: "Gaussian, with each sample weighted by (p - k + nu) / (nu + its energy)",
    Concave: "L1, with its slope at the current entries as weights",
    KyFan: "gamma tr(F' A F), with F the k lowest eigenvectors",
    Spectral: "the distance to the current U Lambda U'",
    Components: "the Support of a partition, found by doubling gamma on tr(F' A F)",
    Tree: "the Support of the minimum spanning tree of the edge costs",
    MaxNeighbors: "the Support of the unrestricted fit's heaviest edges",
    TwoSides: "the Support between two sides, found from the spectrum",
}


def _summands(variable: Variable, model: Model) -> Iterator[str]:
    implied = variable.implied_summands(model.space)
    for term in model.terms:
        if losses_in([term]):
            yield term.formula() if implied is None else re.sub(r"\bA\b", "Theta", term.formula())
    if implied is not None:
        yield from implied
    elif model.has_log_det:
        yield "-log gdet A" if model.space.counts_components else "-log det A"
    elif model.is_likelihood:
        yield "-sum_i log lambda_i"
    for term in model.terms:
        if not (isinstance(term, Constraint) or losses_in([term])):
            yield term.formula()


def _surrogate(given: Term, bcd: bool) -> str:
    term = unweighted(given)[0]
    texts = (text for kind, text in SURROGATES.items() if isinstance(term, kind))
    text = next(texts, "its surrogate()")
    if isinstance(term, Components | TwoSides) and not bcd:
        text += ", then improved by local moves under a likelihood"
    return f"  {term.display_name} becomes {text}."


def _solvers(declared: Declaration, backend: Backend) -> Iterator[str]:
    """What takes the convex step at a typical point."""
    at = np.concatenate([space.inward() for space in declared.model.space.members])
    try:
        convex = majorize(declared.as_it_stands().model, at)
        backend.check(convex)
        translations = () if backend.fast is None else expand(convex).translations
    except (InputError, UnsupportedError) as error:
        yield f"Solver: none. {error}"
        return
    yield from (f"  {note}" for translation in translations for note in translation.notes())
    if (description := backend.describe(Subproblem.of(convex))) is not None:
        yield f"Solver: {description}"
        return

    def solver(step: BaseModel) -> str | None:
        return backend.describe(Subproblem.of(step))

    steps = factor_steps(convex, at)
    first = next(iter(steps.values()))
    M = np.eye(len(first.alpha))
    yield "Block coordinate descent (Algorithm 2), with U the leading eigenvectors of M:"
    yield f"  (5) M nearest to Omega: {solver(low_rank_step(convex, steps, at)[0])}"
    yield f"  (7) lambda: {solver(first.eigenvalues(M))}"
    yield f"  (9) Psi: {solver(first.diagonal(M))}"


def _in_symbols(lines: list[str], variable: Variable) -> str:
    return re.sub(r"\bA(?=\b|_|0)", variable.symbol, "\n".join(lines))


def _formulation(variable: Variable, model: Model) -> str:
    """One graph's maths."""
    first, *rest = _summands(variable, model)
    lines = [f"minimise    {first}"]
    for text in rest:
        lines.append(f"          - {text[1:]}" if text[0] == "-" else f"          + {text}")
    lines.append(f"subject to  {variable.formula()}")
    lines += [f"            {t.formula()}" for t in model.terms if isinstance(t, Constraint)]
    space = model.space
    p = len(space.nodes)
    n_edges = p * (p - 1) // 2 if model.is_screened else len(space.edges)
    lines.append(f"with p = {p} nodes and {n_edges} possible edges.")
    if model.is_screened:
        lines.append(
            f"It is solved on {len(space.edges)} likely edges, and on any other pair that is then "
            "found to break optimality."
        )
    return _in_symbols([*lines, ""], variable)


def _loops(model: BaseModel, bcd: bool) -> Iterator[str]:
    if model.majorized or model.discrete:
        yield "Not convex. An outer loop solves convex steps, in which:"
        yield from dict.fromkeys(_surrogate(t, bcd) for t in (*model.majorized, *model.discrete))
    else:
        yield "Convex: one step." if model.is_convex else "Not convex: the result is stationary."
    if any(graph.estimates_nu for graph in model.members):
        yield "  nu is estimated by maximum likelihood between fits."


def _has_plain_lasso_on_laplacian(graph: Model) -> bool:
    has_lasso = any(isinstance(term, L1) and np.ndim(term.alpha) == 0 for term in graph.terms)
    return has_lasso and graph.space.counts_components


def explain(declared: Declaration, backend: Backend) -> str:
    """Write the explanation."""
    model = declared.model
    formulations = list(dict.fromkeys(map(_formulation, declared.variables, model.members)))
    if isinstance(model, JointModel):
        forms = "this form" if len(formulations) == 1 else "one of these forms"
        heading = f"The sum of {len(model.members)} problems, each of {forms}:"
        ties = [f"tied by     {tie.formula()}" for tie in model.ties]
        formulations = [heading, "", *formulations, *ties, ""]
    if declared.sign < 0:
        formulations.insert(0, "The program maximises the negative of this objective.")
    lines = list(_loops(model, backend.bcd))
    lines += _solvers(declared.with_nus([FIRST_NU] * len(model.members)), backend)
    if any(map(_has_plain_lasso_on_laplacian, model.members)):
        lines.append(
            "Note: on a Laplacian, L1 adds a multiple of the identity to S. That makes the graph "
            "denser, and does nothing under fixed degrees. "
            "For sparsity use LogPenalty, MCP or SCAD."
        )
    return "\n".join([*formulations, _in_symbols(lines, declared.variables[0])])
