"""Hand each canonical form to the first engine that accepts its atoms."""

from dataclasses import replace
from typing import Any

from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import FALLS, UnboundedError, UnsupportedError
from structgraph._util.inputs import MAX_NODES
from structgraph.canonical.atoms import UserAtom
from structgraph.canonical.boundedness import check_bounded
from structgraph.canonical.form import Form
from structgraph.canonical.lowering import Lowered, Lowering
from structgraph.canonical.prox_checks import checked_prox
from structgraph.fast import dykstra
from structgraph.fast.admm import solver as admm
from structgraph.fast.engine import Engine
from structgraph.fast.gfa import factored, vectors
from structgraph.fast.glasso import budget, dual, latent, selected
from structgraph.fast.laplacian import interior, multipliers, newton
from structgraph.modeling.solution import Solution

ENGINES = tuple(
    module.ENGINE
    for module in (
        vectors,
        factored,
        interior,
        newton,
        multipliers,
        selected,
        dual,
        latent,
        budget,
        admm,
    )
)


class Dispatcher:
    """The fast back end for one solve. With `bcd`, projections go by Dykstra's algorithm."""

    def __init__(self, bcd: bool, apart: Any = None) -> None:
        self.engines = (dykstra.ENGINE,) * bcd + ENGINES
        self.lower = Lowering(apart)

    def prepared(self, form: Form) -> Lowered:
        """Lower users' terms to atoms, and refuse one that has neither `cvx` nor a prox."""
        for atom, _ in form.parts:
            if isinstance(atom, UserAtom) and not any(
                hasattr(atom.term, name) for name in (atom.method, "cvx")
            ):
                raise UnsupportedError(
                    f"The fast back end needs {type(atom.term).__name__} to define "
                    f"cvx() or {atom.method}()."
                )
        return self.lower(form)

    def engine_for(self, form: Form) -> Engine | None:
        """The engine that starts on a form. GFA's whole problem may have none."""
        form = self.prepared(form).form
        return next((engine for engine in self.engines if engine.accepts(form)), None)

    def solve(self, form: Form, start: Solution | None, monitor: Monitor) -> Solution:
        """Solve a form. If engines hand it over, return the best that any of them found."""
        if form.whole is not None and start is not None and newton.ENGINE.accepts(form.whole):
            whole = newton.iterate(form.whole, start, monitor)
            if whole.status is not Status.STALLED:
                return replace(whole, has_remainders=True)
        lowered, found = self.prepared(form), list[Solution]()
        form, start = lowered.form, start and lowered.extended(start)
        if lowered.replaced:
            try:
                check_bounded(form)
            except UnboundedError:
                raise UnboundedError(FALLS) from None
        for engine in self.engines:
            # The engines that follow are dense.
            if engine.accepts(form) and not (found and form.space.edges.width > MAX_NODES):
                found.append(engine.solve(form, start, monitor))
                if found[-1].status is not Status.STALLED or not engine.hands_over(found[-1]):
                    break
        best = min(
            reversed(found), key=lambda solution: (not solution.status.solved, solution.residual)
        )
        for atom, map_ in form.parts:
            if isinstance(atom, UserAtom) and map_.name in best.other_duals:
                checked_prox(atom, map_.apply(form.space, best.x), best.other_duals[map_.name])
        return lowered.shortened(best)
