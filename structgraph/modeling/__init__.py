"""What can be declared: variables, losses, penalties and constraints, with no solver."""
