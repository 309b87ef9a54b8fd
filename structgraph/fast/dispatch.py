"""Hand each canonical form to the first engine that accepts its atoms."""

from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import UnsupportedError
from structgraph.canonical.affine import AffineReader
from structgraph.canonical.atoms import UserAtom
from structgraph.canonical.form import Form
from structgraph.canonical.prox_checks import checked_prox
from structgraph.fast import dykstra
from structgraph.fast.admm import solver as admm
from structgraph.fast.engine import Engine
from structgraph.fast.gfa import factored, vectors
from structgraph.fast.glasso import budget, dual
from structgraph.fast.laplacian import interior, multipliers, newton
from structgraph.modeling.solution import Solution

ENGINES = tuple(
    module.ENGINE
    for module in (vectors, factored, interior, newton, multipliers, dual, budget, admm)
)


class Dispatcher:
    """The fast back end for one solve. With `bcd`, projections go by Dykstra's algorithm."""

    def __init__(self, bcd: bool) -> None:
        self.engines = (dykstra.ENGINE,) * bcd + ENGINES
        self.affine = AffineReader()

    def prepared(self, form: Form) -> Form:
        """Lower users' affine constraints to boxes, and refuse any other term that has no prox."""
        form = self.affine.lowered(form)
        for atom, _ in form.parts:
            if isinstance(atom, UserAtom) and not hasattr(atom.term, atom.method):
                why = ", since its cvx() is not affine" if atom.method == "project" else ""
                raise UnsupportedError(
                    f"The fast back end needs {type(atom.term).__name__} to define "
                    f'{atom.method}(){why}. Add it, or solve with backend="reference".'
                )
        return form

    def engine_for(self, form: Form) -> Engine | None:
        """The engine that starts on a form. GFA's whole problem may have none."""
        form = self.prepared(form)
        return next((engine for engine in self.engines if engine.accepts(form)), None)

    def solve(self, form: Form, start: Solution | None, monitor: Monitor) -> Solution:
        """Solve a form. If engines hand it over, return the best that any of them found."""
        form, found = self.prepared(form), list[Solution]()
        for engine in self.engines:
            if engine.accepts(form):
                found.append(engine.solve(form, start, monitor))
                if found[-1].status is not Status.STALLED or not engine.hands_over(found[-1]):
                    break
        best = min(
            reversed(found), key=lambda solution: (not solution.status.solved, solution.residual)
        )
        for atom, map_ in form.parts:
            if isinstance(atom, UserAtom) and map_.name in best.other_duals:
                checked_prox(atom, map_.apply(form.space, best.x), best.other_duals[map_.name])
        return best
