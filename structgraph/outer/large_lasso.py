"""The name under which `api/proof.py` imports the widening of a screened model."""

from structgraph.outer.screening.widening import widened

__all__ = ["widened"]
