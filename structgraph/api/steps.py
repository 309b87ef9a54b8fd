"""A convex problem's data, for users who check or solve it on their own."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.modeling.model import Model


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
        loss = model.loss
        budgets = [term.rho for term in model.terms if isinstance(term, OffDiagonalBudget)]
        return cls(
            covariance=getattr(loss, "S", None) if model.is_likelihood else None,
            target=getattr(loss, "L0", None),
            budget=min(budgets, default=np.inf),
            b=getattr(loss, "b", None),
            tau=getattr(loss, "tau", None),
            gamma=getattr(loss, "gamma", None),
        )
