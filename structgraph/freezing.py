"""Freeze a problem's non-convex parts at a point, as the declaration of a convex problem."""

from structgraph.arrays import Array, read_only
from structgraph.errors import InputError
from structgraph.inputs import check_choice
from structgraph.model import Model
from structgraph.outer.factor import Blocks
from structgraph.spaces import FactorSpace
from structgraph.step import GraphStep, PrecisionStep
from structgraph.terms.base import Loss, Penalty, Term, build
from structgraph.terms.losses import BlockLoss, Gaussian, Nearest
from structgraph.variables import Bipartite, Laplacian, LowRankBlock, Variable, VectorBlock

BLOCKS = ("low_rank", "eigenvalues", "diagonal")


def _nearest(model: Model, target: Array, weight: float) -> Loss:
    fields = {"L0": read_only(target), "nodes": model.space.nodes, "weight": weight}
    return build(Nearest, derived=True, **fields)  # type: ignore[no-any-return]


def _spectral_loss(model: Model, loss: Loss, x: Array) -> Loss:
    """Completing the square joins the loss and Spectral's pull in one distance."""
    assert model.spectral is not None
    weight = model.spectral.beta / 2
    step = Model(model.space, loss, model.terms).fixed_step
    assert isinstance(step, GraphStep)
    target = model.spectral.target(step, x)
    if isinstance(loss, Nearest):
        total = weight + loss.weight
        return _nearest(model, (weight * target + loss.weight * loss.L0) / total, total)
    S = loss.S if isinstance(loss, Gaussian) else build(Gaussian, X=loss.X).S
    return _nearest(model, target - S / (2 * weight), weight)


def freeze(
    variable: Variable, model: Model, x: Array, block: str | None
) -> tuple[Variable, Loss, list[Term]]:
    """The variable, loss and terms of the convex step at x."""
    space = model.space
    (loss,) = model.loss.freeze(space, x)
    assert isinstance(loss, Loss)
    terms = [part for t in model.terms if t is not model.spectral for part in t.freeze(space, x)]
    if not isinstance(space, FactorSpace):
        if block is not None:
            raise InputError("Only a FactorPrecision has blocks: leave block as None.")
        if isinstance(variable, Bipartite) and variable.left is None:
            variable = Laplacian()
        return variable, _spectral_loss(model, loss, x) if model.spectral else loss, terms

    check_choice(block, "For a FactorPrecision, block", BLOCKS)
    step = model.step(x)
    assert isinstance(step, PrecisionStep)
    blocks, M = Blocks(step, x), space.matrix(x)
    if block == "low_rank":  # the factor tau/2 matters only beside a penalty
        weight = space.tau / 2 if any(isinstance(term, Penalty) for term in terms) else 1.0
        return LowRankBlock(), _nearest(model, blocks.omega(), weight), terms
    small = blocks.eigenvalue_step(M) if block == "eigenvalues" else blocks.diagonal_step(M)
    return VectorBlock(), build(BlockLoss, step=small, nodes=small.space.nodes), []
