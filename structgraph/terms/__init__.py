"""What can be declared: maths and data, with no algorithms."""
