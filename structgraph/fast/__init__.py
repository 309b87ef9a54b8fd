"""The fast back end: a few specialised solvers, and one general splitting for all the rest."""

from structgraph.fast.dispatch import FastBackend

__all__ = ["FastBackend"]
