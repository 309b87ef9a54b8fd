"""The searches that choose which edges may exist, under a discrete constraint."""
