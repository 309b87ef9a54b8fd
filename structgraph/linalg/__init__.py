"""Edge lists, log-dets, projections, and the line search and accelerator that solvers share."""
