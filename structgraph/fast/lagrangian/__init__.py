"""Newton's method for users' terms, within the method of multipliers."""
