"""A problem in words: its maths, its loops, and the solver of each step."""

import re
from collections.abc import Iterator

import numpy as np

from structgraph._util.errors import InputError, UnsupportedError
from structgraph.api.backends import Backend
from structgraph.modeling.concave import Concave
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree, TwoSides
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import StudentT
from structgraph.modeling.majorize import FactorBlocks
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import L1
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace
from structgraph.modeling.spectral import KyFan, Spectral
from structgraph.modeling.terms import Constraint, Term
from structgraph.modeling.variables import Variable
from structgraph.outer.subproblem import Subproblem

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


def _summands(model: Model) -> Iterator[str]:
    factors = isinstance(model.space, FactorSpace | LatentSpace)
    yield re.sub(r"\bA\b", "Theta", model.loss.formula()) if factors else model.loss.formula()
    if isinstance(model.space, FactorSpace):
        yield "-log det Psi - sum_i log(1 + lambda_i)"
        yield f"{model.space.tau:g}/2 |A - U Lambda U'|_F^2"
    elif isinstance(model.space, LatentSpace):
        beta = model.space.beta
        yield from ("-log det Theta", "tr(B Z)" if np.ndim(beta) else f"{beta:g} tr Z")
    elif model.has_log_det:
        yield "-log gdet A" if isinstance(model.space, LaplacianSpace) else "-log det A"
    elif model.loss.is_likelihood:
        yield "-sum_i log lambda_i"
    yield from (term.formula() for term in model.terms if not isinstance(term, Constraint))


def _surrogate(term: Term, bcd: bool) -> str:
    text = next(
        (text for kind, text in SURROGATES.items() if isinstance(term, kind)), "its surrogate()"
    )
    if isinstance(term, Components | TwoSides) and not bcd:
        text += ", then improved by local moves under a likelihood"
    return f"  {type(term).__name__} becomes {text}."


def _steps(model: Model, solver: Backend) -> Iterator[str]:
    space = model.space
    at = np.ones(space.size)
    if not isinstance(space, LaplacianSpace):
        at = space.inward() if isinstance(space, LatentSpace) else at
        space.weights(at)[:] = 0.0
    convex = Subproblem.majorizing(model, at if model.majorized else None)
    try:
        solver.check(convex.declare())
    except (InputError, UnsupportedError) as error:
        yield f"Solver: none. {error}"
        return
    if solver.fast is not None:
        yield from (f"  {note}" for note in solver.fast.prepared(convex.form).notes)
    if (description := solver.describe(convex)) is not None:
        yield f"Solver: {description}"
        return
    blocks, M = FactorBlocks(convex.declare(), at), space.matrix(at)
    yield "Block coordinate descent (Algorithm 2), with U the leading eigenvectors of M:"
    yield f"  (5) M nearest to Omega: {solver.describe(Subproblem.of(blocks.low_rank()))}"
    yield f"  (7) lambda: {solver.describe(Subproblem.of(blocks.eigenvalues(M)))}"
    yield f"  (9) Psi: {solver.describe(Subproblem.of(blocks.diagonal(M)))}"


def _in_symbols(lines: list[str], variable: Variable) -> str:
    return re.sub(r"\bA(?=\b|_|0)", variable.symbol, "\n".join(lines))


def formulation(variable: Variable, model: Model) -> str:
    """The problem's maths."""
    first, *rest = _summands(model)
    lines = [f"minimise    {first}"]
    lines += [
        f"          - {text[1:]}" if text[0] == "-" else f"          + {text}" for text in rest
    ]
    lines.append(f"subject to  {variable.formula()}")
    lines += [f"            {t.formula()}" for t in model.terms if isinstance(t, Constraint)]
    lines.append(
        f"with p = {len(model.space.nodes)} nodes and {len(model.space.edges)} possible edges."
    )
    return _in_symbols([*lines, ""], variable)


def explain(variable: Variable, model: Model, solver: Backend) -> str:
    """Write the explanation."""
    lines = [formulation(variable, model)]
    if model.majorized or model.discrete:
        lines.append("Not convex. An outer loop solves convex steps, in which:")
        lines += [_surrogate(term, solver.bcd) for term in (*model.majorized, *model.discrete)]
    else:
        factors = isinstance(model.space, FactorSpace)
        lines.append("Not convex: the result is stationary." if factors else "Convex: one step.")
    if isinstance(model.loss, StudentT) and model.loss.nu == "auto":
        lines.append("  nu is estimated by maximum likelihood between fits.")
        model = Model(model.space, model.loss.evolve(nu=5.0), model.terms)
    lines += _steps(model, solver)
    constant_l1 = any(isinstance(term, L1) and np.ndim(term.alpha) == 0 for term in model.terms)
    if constant_l1 and isinstance(model.space, LaplacianSpace):
        lines.append(
            "Note: on a Laplacian, L1 adds a multiple of the identity to S. That makes the graph "
            "denser, and does nothing under fixed degrees. "
            "For sparsity use LogPenalty, MCP or SCAD."
        )
    return _in_symbols(lines, variable)
