"""Check a solver, a projection or a prox against the reference or a proven bound."""

from structgraph.verification.certificate import Certificate, certify
from structgraph.verification.report import Report, VerificationError
from structgraph.verification.solvers import verify
from structgraph.verification.terms import verify_term

__all__ = ["Certificate", "Report", "VerificationError", "certify", "verify", "verify_term"]
