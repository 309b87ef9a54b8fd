"""Lower bounds on a convex problem's optimum, by weak duality. No solver's word is taken."""
