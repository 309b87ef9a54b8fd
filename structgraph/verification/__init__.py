"""Check a solver, a projection or a prox against the reference."""

from structgraph.verification.report import Report, VerificationError
from structgraph.verification.solvers import verify
from structgraph.verification.terms import verify_term

__all__ = ["Report", "VerificationError", "verify", "verify_term"]
