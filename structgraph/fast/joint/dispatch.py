"""Hand a convex problem over several graphs to the solver that suits it."""

from structgraph._util.driver import Monitor, Status
from structgraph.canonical.joint import JointLowering
from structgraph.fast.joint import columns, stacked
from structgraph.modeling.joint import JointModel
from structgraph.modeling.solution import Solution


class JointDispatcher:
    """The fast back end for one joint solve."""

    def __init__(self) -> None:
        self.lower = JointLowering()

    def describe(self, model: JointModel) -> str:
        """Name the solver and say why."""
        return columns.DESCRIPTION if columns.suits(self.lower(model)) else stacked.DESCRIPTION

    def solve(self, model: JointModel, start: Solution | None, monitor: Monitor) -> Solution:
        """Columns that nearly copy each other hold coordinate descent back, but not ADMM."""
        form = self.lower(model)
        if columns.suits(form):
            start = columns.solve(form, start, monitor)
            if start.status is not Status.STALLED:
                return start
        return stacked.solve(form, start, monitor)
