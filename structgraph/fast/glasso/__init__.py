"""The graphical lasso and its relatives."""
