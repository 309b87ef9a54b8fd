"""Majorize a model: declare a convex one that lies above it, and touches it at a point."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.discrete import Discrete
from structgraph.modeling.domain import Likelihood
from structgraph.modeling.losses import Nearest, Trace
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.product import AnySpace
from structgraph.modeling.terms import Loss, Term, likelihood_weight, unweighted, weighted

AnyModel = TypeVar("AnyModel", bound=BaseModel)


def as_it_stands(given: Term, space: AnySpace) -> list[Term]:
    """What stands for a term in one solve. No later change to a parameter reaches it."""
    term = unweighted(given)[0]
    if term.has_atoms or type(term).majorize is not Term.majorize:  # it holds only numbers
        return [given]
    from structgraph.modeling.cvx_terms import fixed_terms

    return fixed_terms(given, space)


def _without_log_det(given: Term) -> Term:
    term, weight = unweighted(given)
    if isinstance(term, Loss) and term.is_likelihood:
        return weighted(term.without_log_det(), weight)
    return given


def _surrogate(term: Term, model: Model, at: Array | None) -> list[Term]:
    """A non-convex term's surrogate, which brings the same log-det as the term."""
    if at is None:
        variances = model.from_losses(lambda loss: loss.node_variances())
        parts = term.first_surrogate(model.space, variances if model.is_likelihood else None)
    else:
        parts = term.majorize(model.space, at)
    parts = [fixed for part in parts for fixed in as_it_stands(part, model.space)]
    weight = likelihood_weight([term])
    if likelihood_weight(parts) == weight:
        return parts
    parts = [_without_log_det(part) for part in parts]
    return [*parts, Likelihood().scaled(weight)] if weight else parts


def _with_spectral(model: Model, convex: Model, at: Array) -> tuple[Term, ...]:
    """Add ``beta/2 |L - U Lambda U'|^2``, which takes the place of any log-det."""
    spectral = model.spectral
    assert spectral is not None
    nodes = model.space.nodes
    weight = spectral.beta / 2
    loss = convex.loss
    terms = [_without_log_det(term) for term in convex.terms if term is not loss]
    linear = np.zeros((len(nodes), len(nodes)))
    # Completing the square joins a built-in loss and that term in one distance.
    if isinstance(loss, Nearest):
        linear = -2 * loss.weight * loss.L0
        weight += loss.weight
    elif isinstance(loss, Trace):
        linear = loss.S
    elif loss is not None:
        terms.append(_without_log_det(loss))
    target = spectral.target(model.space, at, linear)
    nearest = Nearest.derived_from((spectral.beta * target - linear) / (2 * weight), nodes, weight)
    return (nearest, *terms)


def _majorize_graph(model: Model, at: Array | None) -> Model:
    if not (model.majorized or model.discrete):
        return model
    terms = []
    for term in model.terms:
        if term.is_convex:
            terms.append(term)
        elif not isinstance(term, Discrete):
            terms += _surrogate(term, model, at)
    convex = replace(model, terms=tuple(terms))
    if model.spectral is not None and at is not None:
        convex = replace(convex, terms=_with_spectral(model, convex, at))
    vars(convex)["memo"] = model.memo  # the terms that stay need not be worked out again
    return convex


def majorize(model: AnyModel, at: Array | None) -> AnyModel:
    """Put each non-convex term's surrogate in its place. With no point, give a first guess.

    The discrete constraints are left out, since the space holds what they have chosen.
    """
    points = [None] * len(model.members) if at is None else model.space.split(at)
    return cast(AnyModel, model.on(list(map(_majorize_graph, model.members, points))))
