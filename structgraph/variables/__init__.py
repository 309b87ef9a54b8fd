"""The kinds of matrix that a problem can solve for. Each file has a variable and its space."""
