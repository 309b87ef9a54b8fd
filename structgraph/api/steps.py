"""The convex steps of a problem, for users who check or solve them on their own."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_choice
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.modeling.majorize import FactorBlocks, majorize
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import FactorSpace, Space, coupled_eigenvalues
from structgraph.modeling.terms import DataLoss, Term
from structgraph.modeling.variables import Bipartite, Laplacian, LowRankBlock, Variable, VectorBlock


@dataclass(frozen=True, eq=False)
class Step:
    """The data of a convex problem, as plain arrays. What the problem lacks is None.

    Attributes
    ----------
    covariance
        The S of a likelihood.
    target
        The matrix that `Nearest` projects, which is Omega in GFA's step (5).
    budget
        The bound on the off-diagonal sum, which is infinite if there is none.
    b, tau
        The data of GFA's step (7).
    gamma
        The matrix of GFA's step (9).
    """

    covariance: Array | None
    target: Array | None
    budget: float
    b: Array | None
    tau: float | None
    gamma: Array | None

    @classmethod
    def of(cls, model: Model) -> "Step":
        """Read the data from the declared terms."""
        loss, budgets = model.loss, [t.rho for t in model.terms if isinstance(t, OffDiagonalBudget)]
        target, b, tau, gamma = (getattr(loss, name, None) for name in ("L0", "b", "tau", "gamma"))
        covariance = loss.S if loss.is_likelihood else None
        return cls(covariance, target, min(budgets, default=np.inf), b, tau, gamma)


def convex_step(
    variable: Variable, model: Model, x: Array, block: str | None
) -> tuple[Variable, DataLoss, list[Term]]:
    """The variable, loss and terms of the convex step at x."""
    convex = majorize(model, x)
    if isinstance(model.space, FactorSpace):
        check_choice(block, "For a FactorPrecision, block", FactorBlocks.NAMES)
        blocks, M = FactorBlocks(convex, x), model.space.matrix(x)
        if block == "low_rank":
            variable, convex = LowRankBlock(), blocks.low_rank()
        else:
            variable = VectorBlock()
            convex = blocks.eigenvalues(M) if block == "eigenvalues" else blocks.diagonal(M)
    elif block is not None:
        raise InputError("Only a FactorPrecision has blocks: leave block as None.")
    elif isinstance(variable, Bipartite) and variable.left is None:
        variable = Laplacian()
    supports = [part for term in model.discrete for part in term.majorize(model, x)]
    return variable, convex.loss, [*convex.terms, *supports]


def step_point(space: Space, x: Array, block: str | None, target: Space) -> Array:
    """A point as the convex step at it sees it, in that step's space."""
    if not isinstance(space, FactorSpace):
        return target.transfer(space, x)
    if block == "low_rank":
        return target.transfer(space.low_rank_space, space.low_rank(x))
    if block == "diagonal":
        return space.scales(x)
    return coupled_eigenvalues(np.linalg.eigvalsh(space.matrix(x))[::-1][: space.rank], space.tau)
