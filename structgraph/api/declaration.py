"""What a caller has declared, as one value that problems, results and checks all share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self
from uuid import uuid4

import numpy as np

from structgraph._util.inputs import check_size
from structgraph.modeling.majorize import as_it_stands
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.terms import Term
from structgraph.variables.base import Variable


class Given(NamedTuple):
    """A built-in constraint or a class, as the caller gave it and as it is bound to the nodes."""

    original: Term
    bound: Term
    member: int = 0


@dataclass(frozen=True, eq=False)
class Declaration:
    """A model, whose objective is the declared one over `weight`, and each graph's variable.

    A `sign` of -1 says that the caller maximises the negative of that, and is told values so.
    """

    variables: tuple[Variable, ...]
    model: BaseModel
    weight: float
    given: tuple[Given, ...]
    identity: str = field(default_factory=lambda: uuid4().hex)
    sign: float = 1.0

    def _on(self, model: BaseModel) -> Self:
        return self if model is self.model else replace(self, model=model)

    def as_it_stands(self) -> Self:
        """The declaration at its parameters' present values. No later change reaches it."""
        return self._on(self.model.with_terms(as_it_stands))

    def with_nus(self, nus: Sequence[float | None]) -> Self:
        """The declaration with a number for each graph's nu, where that was left to estimate."""
        pairs = zip(self.model.members, nus, strict=True)
        graphs = [graph if nu is None else graph.with_nu(nu) for graph, nu in pairs]
        return self._on(self.model.on(graphs))

    def on_every_edge(self) -> Self:
        """The declaration with no pair left out by the screening of a large problem."""
        model = self.model
        if not (isinstance(model, Model) and model.is_screened):
            return self
        nodes = model.space.nodes
        check_size(len(nodes), advice="Only solve() and its result work on a problem this large.")
        return self._on(
            replace(model, space=self.variables[0].space(nodes, None), is_screened=False)
        )

    @property
    def statements(self) -> list[Any]:
        """Every statement in CVXPY."""
        return [
            statement for placed in self.model.placed for statement in placed.term.cvx_statements
        ]

    def is_same(self, other: "Declaration") -> bool:
        """Whether two declarations are of one problem, at the same values of its parameters."""
        mine = [value for statement in self.statements for _, value in statement.settings]
        theirs = [value for statement in other.statements for _, value in statement.settings]
        are_equal = len(mine) == len(theirs) and all(map(np.array_equal, mine, theirs))
        return self.identity == other.identity and are_equal
