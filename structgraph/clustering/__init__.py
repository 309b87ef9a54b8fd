"""Find the clusters of a connected similarity graph, and how many there are."""
