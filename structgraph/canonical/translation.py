"""A model's convex terms as atoms, term by term, before anything is merged.

This is what a proof rests on, once each translation has been checked against its declared terms.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.form import Part, Tail
from structgraph.modeling.model import Placed
from structgraph.modeling.product import AnySpace
from structgraph.modeling.terms import Auxiliaries


class Cost(NamedTuple):
    """A linear cost on the entries of x from `start` on."""

    start: int
    slopes: Array

    @property
    def columns(self) -> slice:
        """The entries that it is on."""
        return slice(self.start, self.start + len(self.slopes))


@dataclass(frozen=True, eq=False)
class Translation:
    """Parts, costs and a constant that stand for some terms.

    Attributes
    ----------
    sources
        The terms. The sum of their values is that of the translation, and so is their `violation`.
    rest
        Terms that it leaves to another translation, and that count as its own in those sums.
    violation
        How the broken conditions of the sources add up to one number, as do those of the parts.
    read_duals
        Gives the dual of each source that is a constraint, from the slope of each part.
    is_conic
        Whether it is CVXPY's conic form. That equals its sources only at its own best variables.
    notes
        Says what each expression became.
    """

    sources: tuple[Placed, ...]
    parts: tuple[Part, ...] = ()
    costs: tuple[Cost, ...] = ()
    constant: float = 0.0
    rest: tuple[Placed, ...] = ()
    violation: Callable[[Array], Any] = np.sum
    read_duals: Callable[[Sequence[Array]], list[Any]] | None = None
    is_conic: bool = False
    notes: Callable[[], list[str]] = list

    @property
    def name(self) -> str:
        """What messages call it."""
        terms = (placed.term for placed in self.sources)
        return ", ".join(
            term.formula() if term.cvx_statements else term.display_name for term in terms
        )


@dataclass(frozen=True, eq=False)
class Expansion:
    """The translations of all of a model's convex terms.

    `define` gives the caller's auxiliary variables again, with those that stand for an expression.
    """

    space: AnySpace
    translations: tuple[Translation, ...]
    tail: Tail = field(default_factory=Tail)
    define: Callable[[AnySpace, Array, Auxiliaries], dict[Hashable, Array]] | None = None

    @property
    def length(self) -> int:
        """The length of x with its tail."""
        return self.space.size + self.tail.size

    @cached_property
    def parts(self) -> list[Part]:
        """Every translation's parts, in turn."""
        return [part for translation in self.translations for part in translation.parts]

    @property
    def constant(self) -> float:
        """The sum of the constants."""
        return sum(translation.constant for translation in self.translations)

    def cost(self) -> Array:
        """The sum of the costs, as a new array."""
        total = np.zeros(self.length)
        for translation in self.translations:
            for cost in translation.costs:
                total[cost.columns] += cost.slopes
        return total

    def by_translation(self, slopes: Sequence[Array]) -> list[tuple[Translation, Sequence[Array]]]:
        """Each translation with the slopes of its own parts."""
        pairs = []
        start = 0
        for translation in self.translations:
            pairs.append((translation, slopes[start : start + len(translation.parts)]))
            start += len(translation.parts)
        return pairs

    def defined(self, x: Array, auxiliaries: Auxiliaries) -> Auxiliaries:
        """The auxiliary variables, with each that stands for an expression at its value."""
        return auxiliaries if self.define is None else self.define(self.space, x, auxiliaries)
