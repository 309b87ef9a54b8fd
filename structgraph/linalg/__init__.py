"""Edge lists, dense and sparse factorisations, projections, and the steps that solvers share."""
