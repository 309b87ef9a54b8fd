"""Hand each canonical form to the first engine that accepts its space and its atoms."""

from dataclasses import replace

from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import SizeError
from structgraph.canonical.atoms import UserAtom
from structgraph.canonical.form import Form, JointForm
from structgraph.canonical.prox_checks import checked_prox
from structgraph.fast import dykstra, linear
from structgraph.fast.admm import solver as admm
from structgraph.fast.engine import Engine
from structgraph.fast.gfa import factored, vectors
from structgraph.fast.glasso import budget, dual, latent, selected
from structgraph.fast.joint import columns
from structgraph.fast.lagrangian import solver as lagrangian
from structgraph.fast.laplacian import interior, multipliers, newton
from structgraph.linalg import storage
from structgraph.linalg.edges import FILLS_IN
from structgraph.modeling.solution import Solution

ENGINES = (
    vectors.ENGINE,
    factored.ENGINE,
    interior.ENGINE,
    newton.ENGINE,
    multipliers.ENGINE,
    selected.ENGINE,
    dual.ENGINE,
    latent.ENGINE,
    budget.ENGINE,
    columns.ENGINE,
    linear.ENGINE,
    lagrangian.ENGINE,
    admm.ENGINE,
)


def _check_rows(form: Form) -> None:
    """ADMM factors a matrix with the graph's pattern, even where there is no log-det."""
    for graph in form.space.members:
        if not (storage.fits_densely(graph.width) or graph.edges.is_sparse):
            raise SizeError(f"These terms need ADMM, which factors a matrix. {FILLS_IN}")


class Dispatcher:
    """The fast back end. With `bcd`, projections go by Dykstra's algorithm."""

    def __init__(self, bcd: bool) -> None:
        self.engines = (dykstra.ENGINE, *ENGINES) if bcd else ENGINES

    def engine_for(self, form: Form) -> Engine | None:
        """The engine that starts on a form. GFA's whole problem may have none."""
        return next((engine for engine in self.engines if engine.accepts(form)), None)

    def _attempts(self, form: Form, start: Solution | None, monitor: Monitor) -> list[Solution]:
        attempts = []
        for engine in self.engines:
            if not engine.accepts(form):
                continue
            if engine is admm.ENGINE:
                _check_rows(form)
            found = engine.solve(form, start, monitor)
            attempts.append(found)
            is_too_large = not storage.fits_densely(form.space.width)  # later engines are dense
            if found.status is not Status.STALLED or not engine.hands_over(found) or is_too_large:
                break
        return attempts

    def solve(self, form: Form, start: Solution | None, monitor: Monitor) -> Solution:
        """Solve a form. If engines hand it over, return the best that any of them found."""
        if form.whole is not None and start is not None and newton.ENGINE.accepts(form.whole):
            found = newton.iterate(form.whole, start, monitor)
            if found.status is not Status.STALLED:
                return replace(found, has_remainders=True)
        attempts = self._attempts(form, start, monitor)
        best = min(reversed(attempts), key=lambda found: (not found.status.solved, found.residual))
        for atom, map_ in form.parts:
            if isinstance(atom, UserAtom) and map_.name in best.duals:
                checked_prox(atom, map_.apply(form.space, best.x), best.duals[map_.name])
        if isinstance(form, JointForm):
            return replace(best, x=form.space.with_ties(best.x))
        return best
