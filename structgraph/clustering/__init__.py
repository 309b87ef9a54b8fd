"""Find the clusters of a similarity graph, and how many there are."""
