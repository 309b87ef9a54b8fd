"""The leaves of CVXPY expressions: a graph's own, and the substitution of one for another."""

from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp
from cvxpy.expressions.leaf import Leaf


class View(cp.Variable):  # type: ignore[misc]
    """A variable whose sign and symmetry are known to hold, so CVXPY adds no constraint for them.

    `acts_on` says which view of the graph `owner` it is, or is None for an auxiliary variable.
    """

    def __init__(
        self, shape: tuple[int, ...], name: str, known: Iterable[str], acts_on: str | None = None
    ) -> None:
        self.known, self.acts_on = frozenset(known), acts_on
        self.owner: object = None
        super().__init__(shape, name=name)

    @classmethod
    def of_graph(cls, acts_on: str, n_nodes: int, is_laplacian: bool) -> "View":
        """The weights, the degrees or the matrix."""
        if acts_on == "matrix":
            return cls((n_nodes, n_nodes), "G.matrix", ["symmetric", "psd"], acts_on)
        size = n_nodes if acts_on == "degrees" else n_nodes * (n_nodes - 1) // 2
        return cls((size,), f"G.{acts_on}", ["nonneg"] * is_laplacian, acts_on)

    @classmethod
    def like(cls, variable: Any) -> "View":
        """A stand-in for an auxiliary variable, without the constraints of its attributes."""
        known = [k for k in ("nonneg", "nonpos", "psd", "nsd") if getattr(variable, f"is_{k}")()]
        is_symmetric = variable.ndim == 2 and variable.is_symmetric()
        return cls(variable.shape, variable.name(), known + ["symmetric"] * is_symmetric)

    def is_nonneg(self) -> bool:
        return "nonneg" in self.known

    def is_nonpos(self) -> bool:
        return "nonpos" in self.known

    def is_symmetric(self) -> bool:
        return "symmetric" in self.known or self.is_scalar()

    def is_psd(self) -> bool:
        return "psd" in self.known

    def is_nsd(self) -> bool:
        return "nsd" in self.known


def substituted(part: Any, leaves: Mapping[int, Any]) -> Any:
    """An expression or a constraint with some leaves replaced. What does not change is shared."""
    if isinstance(part, Leaf):
        return leaves.get(getattr(part, "id", -1), part)
    arguments = [substituted(argument, leaves) for argument in part.args]
    is_same = all(new is old for new, old in zip(arguments, part.args, strict=True))
    return part if is_same else part.copy(arguments)


def auxiliaries(parts: Iterable[Any]) -> list[Any]:
    """The variables that are not a graph's, each once."""
    every = {variable.id: variable for part in parts for variable in part.variables()}
    return [variable for variable in every.values() if not getattr(variable, "acts_on", None)]
