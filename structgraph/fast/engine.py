"""What every fast solver declares."""

from collections.abc import Callable
from dataclasses import dataclass

from structgraph._util.driver import Monitor
from structgraph.canonical.atoms import Atom
from structgraph.canonical.form import Form
from structgraph.canonical.maps import Map
from structgraph.modeling.solution import Solution


@dataclass(frozen=True)
class Engine:
    """A solver of canonical forms.

    Attributes
    ----------
    description
        The method and the reason for choosing it, for `Problem.explain`.
    spaces
        The classes of space that it knows, or None for any. A subclass is another kind of matrix.
    takes
        Each kind of atom that it handles, with its map. None stands for any atom with a prox.
    suits
        Any further condition on the form.
    hands_over
        Whether, after this solution, the next engine that accepts the form should try.
    """

    description: str
    solve: Callable[[Form, Solution | None, Monitor], Solution]
    spaces: tuple[type, ...] | None
    takes: frozenset[tuple[type[Atom], Map | type[Map]]] | None
    suits: Callable[[Form], bool] = lambda _: True
    hands_over: Callable[[Solution], bool] = lambda _: False

    def accepts(self, form: Form) -> bool:
        """Whether it can solve the form."""
        if self.spaces is not None and type(form.space) not in self.spaces:
            return False
        if self.takes is not None and (form.tail.size or not form.has_only(self.takes)):
            return False
        return self.suits(form)
